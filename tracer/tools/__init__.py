"""Declaring tools, and checking a model's calls against them."""
