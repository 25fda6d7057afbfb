"""Losses, splits and trainers for reward models."""
