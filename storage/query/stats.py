"""Aggregates by tool, by model and by finding. Times are microseconds."""

from typing import Final, NamedTuple

from ...model.findings import RULES, SEVERITIES
from ..store import Store
from .filters import Conditions, TurnFilter

ALL_TURNS: Final = "all turns"
# A user's rule is not among `RULES`, and comes first within its severity.
_WORST_FIRST: Final = f"""
    min(list_position({[*SEVERITIES]}, severity)) NULLS FIRST,
    list_position({[*RULES]}, rule) NULLS FIRST
"""


class ToolStats(NamedTuple):
    tool: str
    calls: int
    errors: int
    """Calls that ended as `error`, `timeout` or `cancelled`."""
    skips: int
    lost: int
    latency_p50: int | None
    latency_p95: int | None
    latency_p99: int | None
    queue_p50: int | None
    """From arrival to start, of the calls that started."""
    queue_p95: int | None


class ModelStats(NamedTuple):
    """Counts of turns, apart from `calls`. Turns with no calls are left out."""

    model: str | None
    turns: int
    calls: int
    several_calls: int
    mixed: int
    """With both reads and writes."""
    several_writes: int
    unknown_modes: int
    """With a call that may be a read or a write, and so is counted as neither."""
    bad: int
    """With a finding of severity `error`."""


class Trend(NamedTuple):
    """Counts of turns over equal periods, which reach from the first turn to the last."""

    start: int
    period: int
    series: dict[str, list[int]]
    """`ALL_TURNS`, then the turns with each finding, the worst first."""


def tool_stats(store: Store, turns: TurnFilter | None = None) -> list[ToolStats]:
    """The busiest tool first. With a filter, every call of the turns that it matches counts."""
    where = Conditions(turns)
    query = f"""
        SELECT tool, count(*),
            count(*) FILTER (outcome IN ('error', 'timeout', 'cancelled')),
            count(*) FILTER (outcome = 'skipped'),
            count(*) FILTER (outcome = 'lost'),
            quantile_disc(ended_us - started_us, [0.5, 0.95, 0.99]),
            quantile_disc(started_us - arrived_us, [0.5, 0.95])
        FROM data.all_calls WHERE seq IN (SELECT seq FROM data.turns WHERE {where})
        GROUP BY tool ORDER BY count(*) DESC, tool
    """
    return [
        ToolStats._make((*counts, *(latency or [None] * 3), *(queue or [None] * 2)))
        for *counts, latency, queue in store.sql(query, where.parameters)[1]
    ]


def model_stats(store: Store, turns: TurnFilter | None = None) -> list[ModelStats]:
    """The busiest model first."""
    where = Conditions(turns)
    query = f"""
        SELECT model, count(*), sum(calls)::BIGINT,
            count(*) FILTER (calls > 1),
            count(*) FILTER (reads > 0 AND writes > 0),
            count(*) FILTER (writes > 1),
            count(*) FILTER (reads + writes < calls),
            count(*) FILTER (seq IN (SELECT seq FROM data.findings WHERE severity = 'error'))
        FROM (SELECT seq, model FROM data.turns WHERE {where}) JOIN (
            SELECT seq, count(*) AS calls,
                count(*) FILTER (mode = 'read') AS reads,
                count(*) FILTER (mode IN ('write', 'exclusive')) AS writes
            FROM data.all_calls GROUP BY seq
        ) USING (seq)
        GROUP BY model ORDER BY count(*) DESC, model
    """
    return [*map(ModelStats._make, store.sql(query, where.parameters)[1])]


def finding_counts(store: Store) -> dict[str, int]:
    """How many turns have each finding, the worst first."""
    query = f"SELECT rule, count(*) FROM findings GROUP BY rule ORDER BY {_WORST_FIRST}, rule"
    return dict(store.sql(query)[1])


def finding_trend(store: Store, turns: TurnFilter, periods: int) -> Trend:
    where = Conditions(turns)
    query = f"""
        WITH listed AS (SELECT seq, listed_at FROM data.turns WHERE {where}),
        span AS (
            SELECT min(listed_at) AS start, (max(listed_at) - start) // {periods:d} + 1 AS period
            FROM listed
        )
        SELECT start, period, rule, (listed_at - start) // period, count(*) FROM span, (
            SELECT '{ALL_TURNS}' AS rule, NULL AS severity, listed_at FROM listed
            UNION ALL SELECT rule, severity, listed_at FROM listed JOIN data.findings USING (seq)
        ) GROUP BY start, period, rule, 4 ORDER BY {_WORST_FIRST}, rule
    """
    _, rows = store.sql(query, where.parameters)
    series: dict[str, list[int]] = {}
    for _, _, rule, index, count in rows:
        series.setdefault(rule, [0] * periods)[index] = count
    start, period = rows[0][:2] if rows else (0, 1)
    return Trend(start, period, series)


def recorded_values(store: Store) -> dict[str, list[str]]:
    """The tools, models and hosts that a filter can name, the commonest first."""
    query = "SELECT {0} FROM {1} WHERE {0} NOTNULL GROUP BY 1 ORDER BY count(*) DESC LIMIT 500"
    return {
        key: [value for (value,) in store.sql(query.format(key, table))[1]]
        for key, table in (("tool", "calls"), ("model", "turns"), ("host", "turns"))
    }
