"""Whether a target's answers are of the kind that its calibration speaks for."""
