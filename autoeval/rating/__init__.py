"""Scores and intervals from votes, as pure functions on arrays."""
