"""Small charts of the listed turns, each of which leads back to its turns."""

from .figures import tally
from .screen import OverviewScreen

__all__ = ["OverviewScreen", "tally"]
