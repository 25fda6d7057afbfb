"""The light reward model: a linear head on fixed features."""
