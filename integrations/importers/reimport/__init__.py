"""Keeps a turn one stored turn, however often and in whatever state it is imported."""
