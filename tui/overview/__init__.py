"""Small charts of the listed turns, each of which leads back to its turns."""
