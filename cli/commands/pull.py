"""`turnscope pull`: a fleet's turns from Jaeger or ClickHouse into the store."""

import os
from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Final

from cyclopts import Parameter
from msgspec import Struct, structs

from ...integrations.backends.clickhouse import TABLE, ClickHouse
from ...model import Event, TurnClosed, TurnOpened, TurnscopeError
from ...model.wording import count, short_id
from ...storage import Store, TurnFilter
from ...tracer.spans import Span, turns_from_spans
from ...tracer.spans.otlp.destination import parse_headers
from ..options import NO_FILTERS, Filters, JsonOption, StoreOption, UsageError
from ..output import print_json
from ..pasting import pasteable

_DEFAULT_LIMIT: Final = 10_000


class _Pulled(Struct):
    turns: list[str] = []
    incomplete: list[str] = []
    more: bool = False
    """Whether more turns matched than the limit."""


def run(
    identifier: Annotated[str | None, Parameter(name="ID")] = None,
    /,
    *,
    jaeger: str | None = None,
    clickhouse: str | None = None,
    service: str | None = None,
    header: Annotated[list[str] | None, Parameter(consume_multiple=False)] = None,
    table: str = TABLE,
    limit: Annotated[int, Parameter(alias="-n")] = _DEFAULT_LIMIT,
    filters: Filters = NO_FILTERS,
    store: StoreOption = None,
    json: JsonOption = False,
) -> int:
    """Fetch turns from a trace back end, to show and replay here.

    Parameters
    ----------
    identifier
        A trace, turn, response or call ID. ClickHouse also takes a prefix, or filters alone.
    jaeger
        The URL of Jaeger's UI. Default: $TURNSCOPE_JAEGER.
    clickhouse
        Like https://user:password@host:8443/database. Default: $TURNSCOPE_CLICKHOUSE.
    service
        Jaeger: search this service only.
    header
        Jaeger: a request header, as NAME=VALUE. May be repeated.
    table
        ClickHouse: the table of spans.
    limit
        ClickHouse: take only the newest turns; 0 takes all.
    """
    if not (jaeger or clickhouse):
        clickhouse = os.environ.get("TURNSCOPE_CLICKHOUSE")
        jaeger = None if clickhouse else os.environ.get("TURNSCOPE_JAEGER")
    turns, pulled = filters.to_filter(), _Pulled()
    if jaeger and not clickhouse:
        batches = [_from_jaeger(jaeger, identifier, turns, service, header or [])]
    elif clickhouse and not jaeger:
        batches = _from_clickhouse(clickhouse, table, replace(turns, id=identifier), limit, pulled)
    else:
        raise UsageError("name one back end: --jaeger URL or --clickhouse URL")
    added = Store.create(store).add(_logs(batches, pulled))
    if identifier and not pulled.turns:
        hint = "; a search goes back 7 days unless --since says more" if jaeger else ""
        raise TurnscopeError(f"no spans of a turn have the ID {identifier[:80]!r}{hint}")
    if json:
        counts = {"added": added.added, "replaced": added.replaced, "unchanged": added.unchanged}
        print_json(structs.asdict(pulled) | counts)
    else:
        print("\n".join(_lines(pulled, added.unchanged, store)))
    return 0


def _from_jaeger(
    url: str, identifier: str | None, turns: TurnFilter, service: str | None, headers: list[str]
) -> list[Span]:
    from ...integrations.backends.jaeger import Jaeger

    if not identifier or replace(turns, since=None, until=None) != TurnFilter():
        raise UsageError("Jaeger takes an ID, and of the filters only --since and --until")
    return Jaeger(url, parse_headers(headers)).spans(identifier.strip(), turns, service)


def _from_clickhouse(
    url: str, table: str, turns: TurnFilter, limit: int, pulled: _Pulled
) -> Iterator[list[Span]]:
    if limit < 0:
        raise UsageError("a limit cannot be negative")
    with closing(ClickHouse.connect(url, table)) as backend:
        found = backend.find(turns, limit and limit + 1)
        pulled.more = 0 < limit < len(found)
        yield from backend.spans(found[: limit or None])


def _logs(batches: Iterable[list[Span]], pulled: _Pulled) -> Iterator[list[Event]]:
    for spans in batches:
        for log in turns_from_spans(spans):
            opened = log[0]
            assert isinstance(opened, TurnOpened)
            pulled.turns.append(opened.turn_id)
            if isinstance(log[-1], TurnClosed) and log[-1].incomplete:
                pulled.incomplete.append(opened.turn_id)
            yield log


def _lines(pulled: _Pulled, known: int, store: Path | None) -> Iterator[str]:
    if not pulled.turns:
        yield "No turns match."
        return
    note = f" ({known:,} already here)" if known else ""
    yield f"Pulled {count(len(pulled.turns), 'turn')}{note}."
    if pulled.incomplete:
        yield (
            f"Spans are missing from {count(len(pulled.incomplete), 'turn')}, which cannot replay. "
            "If some are still on their way, pull again."
        )
    if pulled.more:
        yield "These are the newest of more that match; --limit 0 takes all."
    words = ("show", short_id(pulled.turns[0])) if len(pulled.turns) == 1 else ("ls",)
    yield f"Next: {pasteable(*words, store=store)}"
