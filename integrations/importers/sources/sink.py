"""Where the readers of one file put what they find."""

from collections.abc import Callable
from typing import NamedTuple

from ..observed import ObservedHistory, ObservedTurn


class Sink(NamedTuple):
    turn: Callable[[ObservedTurn], None]
    """Takes a turn that already has its ID and conversation."""
    history: Callable[[ObservedHistory], None]
    problem: Callable[[int, str], None]
    """Takes the number of a line that is left out, and the cause."""
