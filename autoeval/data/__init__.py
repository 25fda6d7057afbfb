"""Battles and conversations, and reading them from users' files."""
