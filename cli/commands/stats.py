from ...storage import Store
from ...storage.query.stats import model_stats, tool_stats
from ..options import NO_FILTERS, Filters, FullOption, JsonOption, StoreOption
from ..output import print_json
from ..reports.page import Page
from ..reports.stats import print_stats


def run(
    *,
    full: FullOption = False,
    store: StoreOption = None,
    json: JsonOption = False,
    filters: Filters = NO_FILTERS,
) -> None:
    """Latency, queue time, errors and skips by tool; how each model mixes reads and writes."""
    source, turns = Store(store), filters.to_filter()
    tools, models = tool_stats(source, turns), model_stats(source, turns)
    if json:
        print_json({"tools": [t._asdict() for t in tools], "models": [m._asdict() for m in models]})
    else:
        print_stats(Page(full=full), tools, models)
