"""Boards as tables: the human one, the judge's, and a published one."""
