"""The list of turns."""
