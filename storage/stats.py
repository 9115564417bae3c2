"""Aggregates for each tool and for each model. Times are microseconds."""

from typing import NamedTuple

from .filters import Conditions, TurnFilter
from .store import Store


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
