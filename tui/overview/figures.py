"""The numbers behind the overview and the browser's tally of findings."""

from typing import Final, NamedTuple, Self

from ...model.findings import RULES
from ...storage import Store, TurnFilter
from ...storage.filters import Conditions
from ...storage.stats import ModelStats, ToolStats, model_stats, tool_stats

PERIODS: Final = 40
ALL: Final = "all turns"


class Figures(NamedTuple):
    start: int
    period: int
    """Microseconds."""
    series: dict[str, list[int]]
    """Turns in each period: `ALL`, then those with each finding, the worst first."""
    tools: list[ToolStats]
    models: list[ModelStats]

    @classmethod
    def load(cls, store: Store, turns: TurnFilter) -> Self:
        where = Conditions(turns)
        query = f"""
            WITH listed AS (SELECT seq, listed_at FROM data.turns WHERE {where}),
            span AS (
                SELECT min(listed_at) AS start, (max(listed_at) - start) // {PERIODS} + 1 AS period
                FROM listed
            )
            SELECT start, period, rule, (listed_at - start) // period, count(*) FROM span, (
                SELECT '{ALL}' AS rule, listed_at FROM listed
                UNION ALL SELECT rule, listed_at FROM listed JOIN data.findings USING (seq)
            ) GROUP BY ALL
        """
        _, rows = store.sql(query, where.parameters)
        series: dict[str, list[int]] = {}
        for _, _, rule, index, count in rows:
            series.setdefault(rule, [0] * PERIODS)[index] = count
        start, period = rows[0][:2] if rows else (0, 1)
        ordered = {rule: series[rule] for rule in (ALL, *RULES) if rule in series}
        return cls(start, period, ordered, tool_stats(store, turns), model_stats(store, turns))


def tally(store: Store) -> dict[str, int]:
    """How many turns have each finding, the worst first."""
    _, rows = store.sql("SELECT rule, count(*) FROM findings GROUP BY rule")
    counts = {row[0]: row[1] for row in rows}
    return {rule: counts[rule] for rule in RULES if rule in counts}
