"""`stats`: tables of failures, tools, models, and groups of turns."""

from collections.abc import Sequence
from typing import Final

from ...model.text import format_duration
from ...model.wording import count, short_id
from ...storage.query.failures import FailureGroup
from ...storage.query.stats import ModelStats, ToolStats
from ...storage.query.usage import GroupStats, format_tokens
from .page import Page, dim

_FAILURES_LISTED: Final = 10


def print_stats(
    page: Page,
    tools: list[ToolStats],
    models: list[ModelStats],
    failures: list[FailureGroup],
    by: str,
    groups: list[GroupStats],
) -> None:
    calls, turns = sum(tool.calls for tool in tools), sum(group.turns for group in groups)
    page.headline(f"{count(calls, 'call')} in {count(turns, 'turn')}")
    if failures:
        _print_failures(page, failures)
    if calls:
        _print_calls(page, tools, models)
    if groups:
        _print_groups(page, by, groups)


def _print_failures(page: Page, failures: list[FailureGroup]) -> None:
    page.heading("Failures")
    shown = failures if page.full else failures[:_FAILURES_LISTED]
    rows = ((f"{f.calls:,}", f.tool, f.message, short_id(f.turn_id)) for f in shown)
    page.rows(rows, "rwwl", ("calls", "tool", "message", "latest turn"))
    if rarer := len(failures) - len(shown):
        page.say(dim(f"And {count(rarer, 'rarer message')}; --full shows all."))


def _print_groups(page: Page, by: str, groups: list[GroupStats]) -> None:
    page.heading(f"By {by}")
    header = (by, "turns", "failed\ncalls", "bad\nturns", "input\ntokens", "cached")
    page.listed(groups, _group_row, "wrrrrrrr", (*header, "output\ntokens", "cost"))
    if any(group.cost is not None for group in groups):
        page.say(dim("Costs are estimates in US dollars, at list prices."))
    if any(group.cost is not None and group.unpriced_turns for group in groups):
        page.say(dim("≥ marks a group with turns whose tokens or prices are unknown."))


def _group_row(group: GroupStats) -> Sequence[str]:
    return (
        group.group or "(none)",
        *(f"{number:,}" for number in (group.turns, group.failed_calls, group.bad_turns)),
        format_tokens(group.input_tokens),
        "-" if group.cached_share is None else f"{group.cached_share:.0%}",
        format_tokens(group.output_tokens),
        group.cost_text,
    )


def _print_calls(page: Page, tools: list[ToolStats], models: list[ModelStats]) -> None:
    page.heading("Tools")
    header = ("tool", "calls", "errors", "skips", "p50", "p95", "p99", "queue\np95")
    page.listed(tools, _tool_row, "wrrrrrrr", header)
    if lost := sum(tool.lost for tool in tools):
        page.say(dim(f"{count(lost, 'call')} got no result."))
    page.heading("Models")
    header = (
        "model",
        "turns with\ncalls",
        "calls\na turn",
        "several\ncalls",
        "reads and\nwrites",
        "several\nwrites",
        "bad\nturns",
    )
    page.listed(models, _model_row, "wrrrrrr", header)
    if unknown := sum(model.unknown_modes for model in models):
        page.say(dim(f"Calls of unknown mode, in {count(unknown, 'turn')}, count as neither."))


def _tool_row(tool: ToolStats) -> Sequence[str]:
    times = (tool.latency_p50, tool.latency_p95, tool.latency_p99, tool.queue_p95)
    return (
        tool.tool,
        *(f"{number:,}" for number in (tool.calls, tool.errors, tool.skips)),
        *("-" if time is None else format_duration(time) for time in times),
    )


def _model_row(model: ModelStats) -> Sequence[str]:
    # Where every turn has a call of unknown mode, a count of zero says nothing.
    blind = model.unknown_modes == model.turns
    by_mode = (model.mixed, model.several_writes)
    return (
        model.model or "(none)",
        f"{model.turns:,}",
        f"{model.calls / model.turns:.1f}",
        f"{model.several_calls / model.turns:.1%}",
        *("-" if blind and not turns else f"{turns / model.turns:.1%}" for turns in by_mode),
        f"{model.bad:,}",
    )
