"""The overview's rows."""

import re
from collections.abc import Iterator
from datetime import date, timedelta
from math import ceil
from typing import Final, NamedTuple, Self

from ...model.text import format_duration
from ...model.wording import format_time
from ...storage import Store, TurnFilter
from ...storage.query.failures import FailureGroup, failure_groups
from ...storage.query.stats import (
    ALL_TURNS,
    ModelStats,
    ToolStats,
    Trend,
    finding_trend,
    model_stats,
    tool_stats,
)
from ...storage.query.usage import GroupStats, format_tokens
from ..cells import Line, Text, cell, fit, spread
from ..marks import finding_label, meter

PERIODS: Final = 36
_HEIGHTS: Final = "▁▂▃▄▅▆▇"
_NAME: Final = 28
_MOST_FAILURES: Final = 8
_MOST_GROUPS: Final = 20


class Figures(NamedTuple):
    trend: Trend
    failures: list[FailureGroup]
    tools: list[ToolStats]
    models: list[ModelStats]

    @classmethod
    def load(cls, store: Store, turns: TurnFilter) -> Self:
        trend = finding_trend(store, turns, PERIODS)
        return cls(
            trend, failure_groups(store, turns), tool_stats(store, turns), model_stats(store, turns)
        )


class Entry(NamedTuple):
    line: Line
    terms: dict[str, str] | None = None
    """The filter terms that lead to its turns; `None` for a row that leads nowhere."""
    timed: bool = False
    grouped: bool = False


class Grouping(NamedTuple):
    by: str
    """An attribute, or one of `GROUPINGS`."""
    is_attribute: bool
    groups: list[GroupStats]


def entries(
    figures: Figures, grouping: Grouping | None, period: int | None, width: int
) -> Iterator[Entry]:
    """All rows of the overview. `period` is the index of the selected period, if any."""
    yield from _over_time(figures.trend, period, width)
    sections = (
        _failures(figures.failures) if figures.failures else None,
        _groups(grouping, width) if grouping else None,
        _tools(figures.tools, width),
        _models(figures.models, width),
    )
    for section in filter(None, sections):
        yield Entry([])
        yield from section


def _head(title: str, *columns: tuple[str, int]) -> Line:
    labels = (piece for text, size in columns for piece in cell(text, size, "muted", right=True))
    return [*cell(title, _NAME, "primary bold"), *labels]


def _number(value: int, size: int, role: str = "") -> Line:
    return cell(f"{value:,}", size, role if value else "faint", right=True)


def _over_time(trend: Trend, picked: int | None, width: int) -> Iterator[Entry]:
    thick = max((width - _NAME - 11) // PERIODS, 1)
    first, last = (0, PERIODS) if picked is None else (picked, picked + 1)
    since, until = (format_time(trend.start + n * trend.period) for n in (first, last))
    role = "muted" if picked is None else "accent bold"
    until = until.removeprefix(since[:11])
    piece = spread([Text(since[:-4], role)], [Text(until, role)], thick * PERIODS)
    yield Entry([*_head("Findings over time", ("Turns", 9)), Text("  "), *piece])
    for rule, counts in trend.series.items():
        label = Text(f"  {rule}", "primary") if rule == ALL_TURNS else finding_label(rule)
        peak = max(counts)
        bars = [
            Text(
                (_HEIGHTS[ceil(n / peak * len(_HEIGHTS)) - 1] if n else "·") * thick,
                "accent on-selection" if at == picked else label.role if n else "faint",
            )
            for at, n in enumerate(counts)
        ]
        name = fit([Text(label.text) if rule == ALL_TURNS else label], _NAME)
        line = [*name, *_number(sum(counts[first:last]), 9), Text("  "), *bars]
        yield Entry(line, {} if rule == ALL_TURNS else {"finding": rule}, timed=True)


def _failures(failures: list[FailureGroup]) -> Iterator[Entry]:
    yield Entry([*_head("Failures", ("Calls", 9)), Text("  Message", "muted")])
    for group in failures[:_MOST_FAILURES]:
        line = [*cell(f"  {group.tool}", _NAME), *_number(group.calls, 9, "error")]
        # The longest part that is the same in every message leads to its turns.
        common = max(re.split(r"<id>|<n>|^exit <n>: ", group.message), key=len).strip("… ")
        terms = {"tool": group.tool, "outcome": "failed", "text": common}
        yield Entry([*line, Text(f"  {group.message}")], terms)
    if (more := len(failures) - _MOST_FAILURES) > 0:
        yield Entry([Text(f"  and {more:,} rarer ones, which turnscope stats lists", "muted")])


def _groups(grouping: Grouping, width: int) -> Iterator[Entry]:
    sizes = {"Turns": 9, "Failed": 7, "◆": 4, "Input": 10, "Cached": 7, "Output": 10, "Cost": 10}
    if width < _NAME + sum(sizes.values()):
        del sizes["Output"]
    yield Entry(_head(f"By {grouping.by}", *sizes.items()))
    for group in grouping.groups[:_MOST_GROUPS]:
        share = group.cached_share
        cells = {
            "Turns": _number(group.turns, 9),
            "Failed": _number(group.failed_calls, 7, "error"),
            "◆": _number(group.bad_turns, 4, "error"),
            "Input": cell(format_tokens(group.input_tokens), 10, right=True),
            "Cached": cell("-" if share is None else f"{share:.0%}", 7, right=True),
            "Output": cell(format_tokens(group.output_tokens), 10, right=True),
            "Cost": cell(group.cost_text, 10, "muted" if group.cost is None else "", right=True),
        }
        name = cell(f"  {'none' if group.group is None else group.group}", _NAME)
        line = [*name, *(piece for title in sizes for piece in cells[title])]
        yield Entry(line, _terms_for(grouping, group.group) if group.group else None, grouped=True)
    if (more := len(grouping.groups) - _MOST_GROUPS) > 0:
        yield Entry([Text(f"  and {more:,} smaller ones", "muted")])


def _terms_for(grouping: Grouping, group: str) -> dict[str, str]:
    if grouping.is_attribute:
        return {"attr": f"{grouping.by}={group}"}
    if grouping.by == "day":
        return {"since": group, "until": str(date.fromisoformat(group) + timedelta(days=1))}
    return {grouping.by: group}


def _tools(tools: list[ToolStats], width: int) -> Iterator[Entry]:
    head = _head("Tool latency", ("Calls", 9), ("Failed", 8), ("p50", 9), ("p95", 9))
    room = min(width - _NAME - 37, 90)
    yield Entry([*head, Text("  ━ p50  ─ p95", "muted")])
    slowest = max((tool.latency_p95 or 0 for tool in tools), default=0) or 1
    for tool in tools:
        line = [*cell(f"  {tool.tool}", _NAME), *_number(tool.calls, 9)]
        line += _number(tool.errors, 8, "error")
        for latency in (tool.latency_p50, tool.latency_p95):
            line += cell("-" if latency is None else format_duration(latency), 9, right=True)
        usual, slow = (
            ceil((t or 0) / slowest * room) for t in (tool.latency_p50, tool.latency_p95)
        )
        bar = [Text("  " + "━" * usual, "primary"), Text("─" * (slow - usual), "muted")]
        yield Entry([*line, *bar], {"tool": tool.tool})


def _models(models: list[ModelStats], width: int) -> Iterator[Entry]:
    size = min((width - _NAME - 9) // 3 - 1, 36)
    titles = ("2+ calls", "2+ writes", "◆ finding")
    labels = (piece for title in titles for piece in cell(f"  {title}", size + 1, "muted"))
    yield Entry([*_head("Models", ("Turns", 9)), *labels])
    for model in models:
        line = [*cell(f"  {model.model or 'unknown'}", _NAME), *_number(model.turns, 9)]
        shares = {
            "primary": model.several_calls,
            "warning": model.several_writes,
            "error": model.bad,
        }
        for role, turns in shares.items():
            line += [Text("  "), *meter(turns / model.turns, size - 1, role)]
        yield Entry(line, {"model": model.model} if model.model else None)
