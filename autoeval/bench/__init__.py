"""Measuring judges against answers that are known to be better."""
