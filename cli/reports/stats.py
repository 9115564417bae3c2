"""`stats`: a table of tools and a table of models."""

from collections.abc import Sequence

from ...model.text import format_duration
from ...model.wording import count
from ...storage.query.stats import ModelStats, ToolStats
from .page import Page, dim


def print_stats(page: Page, tools: list[ToolStats], models: list[ModelStats]) -> None:
    calls, turns = sum(tool.calls for tool in tools), sum(model.turns for model in models)
    page.headline(f"{count(calls, 'call')} in {count(turns, 'turn')}")
    if not calls:
        return
    page.heading("Tools")
    header = ("tool", "calls", "errors", "skips", "p50", "p95", "p99", "queue\np95")
    page.listed(tools, _tool_row, "wrrrrrrr", header)
    if lost := sum(tool.lost for tool in tools):
        page.say(dim(f"{count(lost, 'call')} got no result."))
    page.heading("Models")
    header = (
        "model",
        "turns",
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
        model.model or "(unknown)",
        f"{model.turns:,}",
        f"{model.calls / model.turns:.1f}",
        f"{model.several_calls / model.turns:.1%}",
        *("-" if blind and not turns else f"{turns / model.turns:.1%}" for turns in by_mode),
        f"{model.bad:,}",
    )
