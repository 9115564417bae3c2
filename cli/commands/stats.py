"""`turnscope stats`: what fails, what is slow, and what it costs."""

from ...storage import Store
from ...storage.query.failures import failure_groups
from ...storage.query.stats import model_stats, tool_stats
from ...storage.query.usage import GROUPINGS, group_stats
from ..options import NO_FILTERS, Filters, FullOption, JsonOption, StoreOption, UsageError
from ..output import print_json
from ..reports.page import Page
from ..reports.stats import print_stats


def run(
    *,
    by: str = "model",
    full: FullOption = False,
    store: StoreOption = None,
    json: JsonOption = False,
    filters: Filters = NO_FILTERS,
) -> None:
    """Sum up failures by message, latency by tool, and tokens and cost by model or attribute.

    Parameters
    ----------
    by
        Group turns by this attribute, or by model, host, policy, origin, conversation or day.
    """
    source, turns = Store(store), filters.to_filter()
    groups = group_stats(source, turns, by)
    if by not in GROUPINGS and [group.group for group in groups] == [None]:
        raise UsageError(
            f"no matching turn has the attribute {by!r}; --by also takes {', '.join(GROUPINGS)}"
        )
    tools, models = tool_stats(source, turns), model_stats(source, turns)
    failures = failure_groups(source, turns)
    if json:
        tables = {"tools": tools, "models": models, "failures": failures, "groups": groups}
        print_json({name: [row._asdict() for row in rows] for name, rows in tables.items()})
    else:
        print_stats(Page(full=full), tools, models, failures, by, groups)
