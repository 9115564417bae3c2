"""The conversations or turns that fit a search. Only the pages near the screen are held."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Final, Literal, NamedTuple, Self

from ...storage import Sort, Store, TurnFilter, TurnSummary
from ...storage.query.conversations import ConversationSummary

Kind = Literal["conversation", "turn"]
Summary = ConversationSummary | TurnSummary

PAGE: Final = 100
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
NEWEST: Final = next(iter(ORDERS))


class Query(NamedTuple):
    kind: Kind = "conversation"
    filter: TurnFilter = TurnFilter()
    order: str = NEWEST


@dataclass
class Listing:
    query: Query = field(default_factory=Query)
    count: int = 0
    by_id: bool = False
    """Whether the search was for an ID. That lists turns, and reads all pages at once."""
    pages: dict[int, Sequence[Summary]] = field(default_factory=dict[int, Sequence[Summary]])
    dated: bool = False
    """Whether some row seen so far needs a date beside its time."""

    @classmethod
    def load(cls, store: Store, query: Query) -> Self:
        """With its first page."""
        turns = query.filter
        wanted = turns.id or (turns.text if len(turns.text or "") >= _SHORTEST_ID else None)
        if wanted and turns in (TurnFilter(id=wanted), TurnFilter(text=wanted)):
            found = store.find(wanted, limit=_MOST_BY_ID + 1)
            if 0 < len(found) <= _MOST_BY_ID:
                pages = {at // PAGE: found[at : at + PAGE] for at in range(0, len(found), PAGE)}
                return cls(query, len(found), True, {**pages}, _not_all_today(found))
        first = cls(query).read_page(store, 0)
        if len(first) < PAGE:
            count = len(first)
        elif query.kind == "turn":
            count = store.count(turns)
        else:
            count = store.count_conversations(turns, lone_turns=True)
        return cls(query, count, False, {0: first}, _not_all_today(first))

    @property
    def kind(self) -> Kind:
        return "turn" if self.by_id else self.query.kind

    def read_page(self, store: Store, number: int) -> Sequence[Summary]:
        kind, turns, order = self.query
        sort, descending = ORDERS[order]
        read = store.turns if kind == "turn" else partial(store.conversations, lone_turns=True)
        return read(turns, limit=PAGE, offset=number * PAGE, sort=sort, descending=descending)

    def keep(self, number: int, page: Sequence[Summary]) -> None:
        self.pages[number] = page
        self.dated = self.dated or _not_all_today(page)
        if len(self.pages) > _PAGES_HELD:
            del self.pages[max(self.pages, key=lambda held: abs(held - number))]

    def missing(self, first: int, last: int) -> list[int]:
        """The pages to read for these rows."""
        numbers = range(max(first, 0) // PAGE, min(last, self.count - 1) // PAGE + 1)
        return [number for number in numbers if number not in self.pages]

    def at(self, index: int) -> Summary | None:
        """`None` until its page is read."""
        page, row = self.pages.get(index // PAGE), index % PAGE
        return page[row] if page and 0 <= row < len(page) else None

    def index_of(self, wanted: Summary) -> int | None:
        for number, page in self.pages.items():
            for row, summary in enumerate(page):
                if id_of(summary) == id_of(wanted):
                    return number * PAGE + row
        return None


def id_of(summary: Summary) -> str:
    return summary.turn_id if isinstance(summary, TurnSummary) else summary.conversation_id


def _not_all_today(rows: Sequence[Summary]) -> bool:
    today = time.time_ns() // 1000 // _DAY
    return any(row.started_at and row.started_at // _DAY != today for row in rows)
