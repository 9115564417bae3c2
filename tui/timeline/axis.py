"""The stretch of time that is shown, and its ruler."""

from math import floor, log10
from typing import Final, NamedTuple

from ...model.text import format_duration

_SHORTEST: Final = 10
_TICK_SPACING: Final = 9


class Window(NamedTuple):
    """The visible part of the time from 0 to `whole`, in microseconds."""

    start: float
    length: float
    whole: float

    @classmethod
    def over(cls, whole: float) -> "Window":
        whole = max(whole, _SHORTEST)
        return cls(0, whole, whole)

    @property
    def zoomed(self) -> bool:
        return self.length < self.whole

    def showing(self, start: float, length: float) -> "Window":
        length = min(max(length, _SHORTEST), self.whole)
        return Window(min(max(start, 0), self.whole - length), length, self.whole)

    def zoom(self, factor: float, about: float) -> "Window":
        length = max(self.length / factor, _SHORTEST)
        if not self.start <= about <= self.start + self.length:
            return self.showing(about - length / 2, length)
        return self.showing(about - (about - self.start) * length / self.length, length)

    def pan(self, share: float) -> "Window":
        return self.showing(self.start + share * self.length, self.length)

    def column(self, at: float, width: int) -> int:
        """The column of a time. It may lie outside the track, on either side."""
        return round((at - self.start) / self.length * (width - 1))

    def time(self, column: int, width: int) -> float:
        return self.start + column / max(width - 1, 1) * self.length

    def ticks(self, width: int) -> list[tuple[int, str]]:
        """Columns and labels, at round times. Far into a zoom, labels count from the first."""
        least = max(self.length * _TICK_SPACING / max(width, 1), 1)
        decade = 10 ** floor(log10(least))
        step = next(decade * n for n in (1, 2, 5, 10) if decade * n >= least)
        first = int(-(-self.start // step) * step)
        times = range(first, int(self.start + self.length) + 1, step)
        relative = first > 90 * step
        return [
            (self.column(at, width), f"+{_label(at - first)}" if relative and n else _label(at))
            for n, at in enumerate(times)
        ]


def _label(at: int) -> str:
    if at == 0:
        return "0"
    # Past a minute, round ticks are still round only in seconds.
    return f"{at / 1e6:,.6g} s" if at >= 6e7 else format_duration(at)
