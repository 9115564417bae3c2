"""`turnscope pull`: a fleet's turns from Jaeger or ClickHouse into the store."""

import os
import sys
from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Final

from cyclopts import Parameter
from msgspec import Struct, structs

from ...integrations.backends.clickhouse import TABLE, ClickHouse
from ...model import TurnscopeError
from ...model.text import printable
from ...model.wording import count, short_id
from ...storage import TurnFilter
from ...tracer.spans import Span
from ...tracer.spans.otlp.destination import parse_headers
from ..import_options import NO_IMPORT_OPTIONS, ImportOptions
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
    *identifiers: Annotated[str, Parameter(name="ID")],
    jaeger: str | None = None,
    clickhouse: str | None = None,
    service: str | None = None,
    header: Annotated[list[str] | None, Parameter(consume_multiple=False)] = None,
    table: str = TABLE,
    limit: Annotated[int, Parameter(alias="-n")] = _DEFAULT_LIMIT,
    tools: ImportOptions = NO_IMPORT_OPTIONS,
    filters: Filters = NO_FILTERS,
    store: StoreOption = None,
    json: JsonOption = False,
) -> int:
    """Fetch turns from a trace back end, to show and replay here.

    Parameters
    ----------
    identifiers
        Trace, turn, response, call or conversation IDs. ClickHouse also takes prefixes, or none.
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
    if bool(jaeger) == bool(clickhouse):
        raise UsageError("name one back end: --jaeger URL or --clickhouse URL")
    complete: dict[str, bool] = {}
    importer = tools.importer(store, on_turn=complete.__setitem__)
    missing: list[str] = []
    for identifier in [text.strip() for text in identifiers] or [None]:
        if jaeger:
            batches = _from_jaeger(jaeger, identifier, turns, service, header or [])
        else:
            wanted = replace(turns, id=identifier)
            batches = _from_clickhouse(clickhouse or "", table, wanted, limit, pulled)
        found = False
        for spans in filter(None, batches):
            importer.add_spans(spans)
            found = True
        if identifier and not found:
            missing.append(identifier)
    added = importer.finish()
    pulled.turns, pulled.incomplete = [*complete], [id_ for id_ in complete if not complete[id_]]
    for problem in added.problems:
        print(f"turnscope: {printable(problem.message)}", file=sys.stderr)
    if missing := missing or ([] if pulled.turns else [*identifiers]):
        hint = "; a search goes back 7 days unless --since says more" if jaeger else ""
        raise TurnscopeError(f"no spans of a turn have the ID {missing[0][:80]!r}{hint}")
    if json:
        counts = {"added": added.added, "replaced": added.updated, "unchanged": added.unchanged}
        print_json(structs.asdict(pulled) | counts)
    else:
        print("\n".join(_lines(pulled, added.unchanged, store)))
    return 1 if added.problems else 0


def _from_jaeger(
    url: str, identifier: str | None, turns: TurnFilter, service: str | None, headers: list[str]
) -> Iterator[list[Span]]:
    from ...integrations.backends.jaeger import Jaeger

    if not identifier or replace(turns, since=None, until=None) != TurnFilter():
        raise UsageError("Jaeger takes an ID, and of the filters only --since and --until")
    yield Jaeger(url, parse_headers(headers)).spans(identifier, turns, service)


def _from_clickhouse(
    url: str, table: str, turns: TurnFilter, limit: int, pulled: _Pulled
) -> Iterator[list[Span]]:
    if limit < 0:
        raise UsageError("a limit cannot be negative")
    with closing(ClickHouse.connect(url, table)) as backend:
        found = backend.find(turns, limit and limit + 1)
        pulled.more = 0 < limit < len(found)
        yield from backend.spans(found[: limit or None])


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
