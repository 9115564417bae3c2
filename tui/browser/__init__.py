"""The list of conversations, or of turns."""
