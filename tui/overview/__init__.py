"""Small charts of the listed turns, each of which leads back to its turns."""

from .screen import OverviewScreen

__all__ = ["OverviewScreen"]
