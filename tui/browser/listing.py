"""The turns that fit a search, of which only the pages near the screen are held."""

import time
from dataclasses import dataclass, field, replace
from typing import Final, NamedTuple, Self

from ...storage import Sort, Store, TurnFilter, TurnSummary

PAGE: Final = 200
_PAGES_HELD: Final = 12
_DAY: Final = 86_400_000_000
_MOST_BY_ID: Final = 1000
_SHORTEST_ID: Final = 6
"""Shorter text is more likely a word than the start of an ID."""


class Order(NamedTuple):
    sort: Sort
    descending: bool


ORDERS: Final = {
    "newest first": Order("time", True),
    "oldest first": Order("time", False),
    "slowest first": Order("duration", True),
    "most calls first": Order("calls", True),
    "most findings first": Order("findings", True),
    "by conversation": Order("conversation", False),
}
NEWEST, *_, GROUPED = ORDERS


@dataclass
class Listing:
    filter: TurnFilter = field(default_factory=TurnFilter)
    order: str = NEWEST
    count: int = 0
    by_id: bool = False
    """Whether the search was for an ID. Then all pages are read at once."""
    pages: dict[int, list[TurnSummary]] = field(default_factory=dict[int, list[TurnSummary]])
    dated: bool = False
    """Whether some turn seen so far needs a date beside its time."""

    @classmethod
    def load(cls, store: Store, turns: TurnFilter, order: str) -> Self:
        """With its first page."""
        wanted = turns.id or (turns.text if len(turns.text or "") >= _SHORTEST_ID else None)
        if wanted and turns in (TurnFilter(id=wanted), TurnFilter(text=wanted)):
            found = store.find(wanted, limit=_MOST_BY_ID + 1)
            if 0 < len(found) <= _MOST_BY_ID:
                pages = {at // PAGE: found[at : at + PAGE] for at in range(0, len(found), PAGE)}
                return cls(turns, order, len(found), True, pages, _not_all_today(found))
        listing = cls(turns, order)
        first = listing.read_page(store, 0)
        count = len(first) if len(first) < PAGE else store.count(turns)
        return replace(listing, count=count, pages={0: first}, dated=_not_all_today(first))

    def read_page(self, store: Store, number: int) -> list[TurnSummary]:
        sort, descending = ORDERS[self.order]
        offset = number * PAGE
        return store.turns(self.filter, limit=PAGE, offset=offset, sort=sort, descending=descending)

    def keep(self, number: int, page: list[TurnSummary]) -> None:
        self.pages[number] = page
        self.dated = self.dated or _not_all_today(page)
        if len(self.pages) > _PAGES_HELD:
            del self.pages[max(self.pages, key=lambda held: abs(held - number))]

    def missing(self, first: int, last: int) -> list[int]:
        """The pages to read for these rows."""
        numbers = range(max(first, 0) // PAGE, min(last, self.count - 1) // PAGE + 1)
        return [number for number in numbers if number not in self.pages]

    def at(self, index: int) -> TurnSummary | None:
        """`None` until its page is read."""
        page, row = self.pages.get(index // PAGE), index % PAGE
        return page[row] if page and 0 <= row < len(page) else None

    def index_of(self, turn_id: str) -> int | None:
        for number, page in self.pages.items():
            for row, turn in enumerate(page):
                if turn.turn_id == turn_id:
                    return number * PAGE + row
        return None


def _not_all_today(turns: list[TurnSummary]) -> bool:
    today = time.time_ns() // 1000 // _DAY
    return any(turn.started_at and turn.started_at // _DAY != today for turn in turns)
