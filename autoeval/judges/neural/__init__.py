"""Reward models that are neural networks from end to end."""
