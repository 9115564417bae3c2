"""Turns, failures, tokens and estimated cost, by model or by any attribute."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from typing import Final, NamedTuple, TypeVar

from ...model.turn import FAILED
from ..db.schema import Row
from ..store import Store
from .filters import Conditions, TurnFilter, as_datetime, attribute_text

GROUPINGS: Final = {
    "model": "model",
    "host": "host",
    "policy": "policy",
    "origin": "origin",
    "conversation": "conversation_id",
    "day": "strftime(make_timestamp(listed_at), '%Y-%m-%d')",
}
"""What turns can be grouped by, besides their attributes."""

Number = TypeVar("Number", int, float)

_DAY: Final = 86_400 * 10**6
_TIER_STEP: Final = 4000
"""Vendors charge more for the whole of a long request, from a round number of tokens on."""


class GroupStats(NamedTuple):
    """A count of tokens is over the turns that give one, and `None` if none does."""

    group: str | None
    turns: int
    calls: int
    failed_calls: int
    bad_turns: int
    """With a finding of severity `error`."""
    input_tokens: int | None
    cached_tokens: int | None
    output_tokens: int | None
    cached_share: float | None
    """Of the input tokens of the turns that give both counts."""
    cost: float | None
    """An estimate in US dollars at list prices, for the turns that have a price."""
    unpriced_turns: int
    """Those whose tokens, or whose model's prices, are unknown."""

    @property
    def cost_text(self) -> str:
        if self.cost is None:
            return "unknown"
        digits = 4 if 0 < self.cost < 0.1 else 2
        return f"{'≥ ' if self.unpriced_turns else ''}${self.cost:,.{digits}f}"


class _Slice(NamedTuple):
    """The turns of one group that are charged at the same rates."""

    group: str | None
    model: str | None
    format: str | None
    time: int
    turns: int
    calls: int
    failed_calls: int
    bad_turns: int
    input_tokens: int | None
    cached_tokens: int | None
    output_tokens: int | None
    cache_write_tokens: int | None


def group_stats(
    store: Store, turns: TurnFilter | None = None, by: str = "model"
) -> list[GroupStats]:
    """By the attribute of this name, else by one of `GROUPINGS`. The largest group first."""
    where = Conditions(turns)
    query = f"""
        SELECT coalesce({attribute_text(by, where.bind)}, {GROUPINGS.get(by, "NULL")}) AS name,
            model, format, min(listed_at), count(*), sum(call_count), coalesce(sum(failed), 0),
            count(*) FILTER (seq IN (SELECT seq FROM data.findings WHERE severity = 'error')),
            sum(input_tokens), sum(cached_tokens), sum(output_tokens), sum(cache_write_tokens)
        FROM (FROM data.turns WHERE {where}) LEFT JOIN (
            SELECT seq, count(*) AS failed FROM data.calls
            WHERE outcome IN {(*sorted(FAILED),)} GROUP BY seq
        ) USING (seq)
        GROUP BY name, model, format, listed_at // {_DAY}, (input_tokens - 1) // {_TIER_STEP},
            cached_tokens IS NULL, output_tokens IS NULL
    """
    rows: list[Row] = store.sql(query, where.parameters)[1]
    groups: defaultdict[str | None, list[_Slice]] = defaultdict(list)
    for part in map(_Slice._make, rows):
        groups[part.group].append(part)
    summed = (_summed(name, parts) for name, parts in groups.items())
    return sorted(summed, key=lambda group: (-group.turns, group.group or ""))


def format_tokens(tokens: int | None) -> str:
    if tokens is None:
        return "-"
    return f"{tokens / 10**6:,.1f}M" if tokens >= 10**6 else f"{tokens:,}"


def _summed(name: str | None, parts: list[_Slice]) -> GroupStats:
    costs = [_cost(part) for part in parts]
    both = [(p.cached_tokens, p.input_tokens) for p in parts if p.cached_tokens is not None]
    both = [(cached, given) for cached, given in both if given]
    return GroupStats(
        name,
        sum(part.turns for part in parts),
        sum(part.calls for part in parts),
        sum(part.failed_calls for part in parts),
        sum(part.bad_turns for part in parts),
        _known_sum([part.input_tokens for part in parts]),
        _known_sum([part.cached_tokens for part in parts]),
        _known_sum([part.output_tokens for part in parts]),
        sum(cached for cached, _ in both) / sum(given for _, given in both) if both else None,
        _known_sum(costs),
        sum(part.turns for part, cost in zip(parts, costs, strict=True) if cost is None),
    )


def _known_sum(values: Sequence[Number | None]) -> Number | None:
    known = [value for value in values if value is not None]
    return sum(known[1:], known[0]) if known else None


def _cost(part: _Slice) -> float | None:
    """Prices are linear within a slice, so it costs as much as so many of its average turn."""
    if part.model is None or part.input_tokens is None or part.output_tokens is None:
        return None
    from genai_prices import Usage, calc_price  # its table of prices takes a while to load

    average = Usage(
        input_tokens=part.input_tokens / part.turns,
        output_tokens=part.output_tokens / part.turns,
        cache_read_tokens=(part.cached_tokens or 0) / part.turns,
        cache_write_tokens=(part.cache_write_tokens or 0) / part.turns,
    )
    # A name such as `openai/gpt-4o` or `models/gemini-2.5-pro` ends with the vendor's own.
    model, provider = part.model.rpartition("/")[2], "aws" if part.format == "bedrock" else None
    with suppress(LookupError, ValueError):  # an unknown model, or counts that cannot be right
        price = calc_price(
            average, model, provider_id=provider, genai_request_timestamp=as_datetime(part.time)
        )
        return float(price.total_price) * part.turns
    return None
