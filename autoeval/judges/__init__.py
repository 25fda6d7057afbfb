"""Judges turn pairs of responses into votes."""
