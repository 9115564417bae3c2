"""The list of turns."""

from .screen import BrowserScreen

__all__ = ["BrowserScreen"]
