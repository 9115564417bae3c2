"""Calls as lanes on one time axis."""

from .lane import Lane, lanes_of
from .widget import Timeline

__all__ = ["Lane", "Timeline", "lanes_of"]
