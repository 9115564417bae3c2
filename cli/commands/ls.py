"""`turnscope ls`: the recorded turns, newest first."""

import sys
from collections import Counter
from dataclasses import replace
from typing import Annotated, Any, Final

from cyclopts import Parameter
from msgspec import structs

from ...model.text import format_duration
from ...model.wording import count, format_time, short_id, shorten
from ...storage import Sort, Store, TurnSummary
from ...storage.query.filters import as_datetime
from ..columns import print_columns
from ..options import NO_FILTERS, Filters, JsonOption, StoreOption
from ..output import print_json

_SCREENFUL: Final = 50
_TOOLS_NAMED: Final = 3
_HEADER: Final = (
    "TURN",
    "STARTED (UTC)",
    "RESPONSE",
    "POLICY",
    "TIME",
    "OUTCOMES",
    "TOOLS",
    "FINDINGS",
)


def run(
    prefix: Annotated[str | None, Parameter(name="ID")] = None,
    /,
    *,
    limit: Annotated[int | None, Parameter(alias="-n")] = None,
    offset: int = 0,
    sort: Sort = "time",
    reverse: bool = False,
    policy: Annotated[str | None, Parameter(group="Filters")] = None,
    filters: Filters = NO_FILTERS,
    store: StoreOption = None,
    json: JsonOption = False,
) -> None:
    """List turns, newest first.

    Parameters
    ----------
    prefix
        Only turns with a turn, response, call or trace ID that starts so.
    limit
        How many to list; 0 lists all. Default: 50, or all with --json.
    offset
        How many to pass over first.
    sort
        What to sort by, greatest first.
    reverse
        Least first.
    policy
        Short for --recorded-policy.
    """
    opened = Store(store)
    wanted = filters.to_filter()
    wanted = replace(wanted, id=prefix, policy=policy or wanted.policy)
    if limit is None and not json:
        limit = _SCREENFUL
    turns = opened.turns(
        wanted, limit=limit or None, offset=offset, sort=sort, descending=not reverse
    )
    if json:
        print_json([_as_data(turn) for turn in turns])
    elif not turns:
        print("No turns match.", file=sys.stderr)
    else:
        print_columns(_HEADER, map(_as_line, turns))
        if len(turns) == limit and (total := opened.count(wanted)) > offset + len(turns):
            print(f"{limit:,} of {count(total, 'turn')}; --limit 0 lists all.", file=sys.stderr)


def _as_data(turn: TurnSummary) -> dict[str, Any]:
    data = structs.asdict(turn)
    data["conversation_id"] = data.pop("conversation")
    data["duration_us"] = data.pop("duration")
    data["started_at"] = None if turn.started_at is None else as_datetime(turn.started_at)
    data["parent"] = turn.parent and structs.asdict(turn.parent)
    return data


def _as_line(turn: TurnSummary) -> tuple[str, ...]:
    outcomes = Counter(outcome or "pending" for outcome in turn.outcomes)
    tools = Counter(turn.tools)
    named = [shorten(tool, 24) + (f" x{n}" if n > 1 else "") for tool, n in tools.items()]
    if len(named) > _TOOLS_NAMED:
        named[_TOOLS_NAMED:] = [f"+{len(named) - _TOOLS_NAMED}"]
    ending = ", ".join(f"{n} {outcome}" for outcome, n in outcomes.items()) or "no calls"
    return (
        short_id(turn.turn_id),
        "-" if turn.started_at is None else format_time(turn.started_at).removesuffix(" UTC"),
        shorten(turn.response_id or "-", 72),
        turn.policy or "observed",
        "-" if turn.duration is None else format_duration(turn.duration),
        ending if turn.status == "complete" else f"{ending} ({turn.status})",
        ", ".join(named),
        ", ".join(turn.findings),
    )
