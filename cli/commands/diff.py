from msgspec import structs

from ...replay import diff
from ...storage import Store
from ..options import FullOption, JsonOption, StoreOption
from ..output import print_json
from ..reports.comparison import print_diff
from ..reports.page import Page


def run(
    a: str,
    b: str,
    /,
    *,
    full: FullOption = False,
    store: StoreOption = None,
    json: JsonOption = False,
) -> None:
    """Put two turns side by side: calls, schedule, outcomes, findings and latency.

    Parameters
    ----------
    a
        A turn, response, call or trace ID, or the start of one.
    b
        Another.
    """
    source = Store(store)
    before, after = source.resolve(a), source.resolve(b)
    difference = diff(before, after, (source.findings(before.id), source.findings(after.id)))
    if json:
        print_json({"same": difference.same, **structs.asdict(difference)})
    else:
        print_diff(Page(full=full), difference, before, after)
