"""A terminal's colour codes, which `grep` and `jq` put between a key and its value."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Iterator
from itertools import accumulate
from typing import Final

from .shapes import Span

COLOUR_START: Final = r"(?:\x1b|\\+u001[bB])\["
"""For hints."""
_COLOUR: Final = re.compile(r"(\x1b\[[0-9;]*[mK])")


def through_colours(text: str, find: Callable[[str], Iterable[Span]]) -> Iterator[Span]:
    """What `find` finds in a coloured text as it is shown, by its place in `text`."""
    pieces = _COLOUR.split(text)
    shown, codes = pieces[::2], pieces[1::2]
    if not codes:
        return
    code_places = [*accumulate(map(len, shown))]
    shifts = [*accumulate(map(len, codes), initial=0)]
    for start, end in find("".join(shown)):
        before, within = bisect_right(code_places, start), bisect_left(code_places, end)
        yield start + shifts[before], end + shifts[within]
