from typing import Annotated

from cyclopts import Parameter
from msgspec import structs

from ...replay import backtest, what_if
from ...storage import Store
from ..change_options import NO_CHANGES, ChangeOptions
from ..options import NO_FILTERS, TURN_ID, Filters, FullOption, JsonOption, StoreOption, UsageError
from ..output import print_json
from ..progress import records_with_progress
from ..reports.backtest import print_backtest
from ..reports.comparison import print_what_if
from ..reports.page import Page


def run(
    turn: Annotated[str | None, TURN_ID] = None,
    /,
    *,
    every: Annotated[bool, Parameter(name="--all", show_default=False)] = False,
    order: str | None = None,
    interrupt_after: int | None = None,
    full: FullOption = False,
    store: StoreOption = None,
    json: JsonOption = False,
    change: ChangeOptions = NO_CHANGES,
    filters: Filters = NO_FILTERS,
) -> None:
    """Simulate a turn under another policy, other tags or other outcomes. No handler runs.

    Parameters
    ----------
    every
        Backtest: simulate every turn that the filters match, and sum up gains and costs.
    order
        Positions, such as 2,0,1. Of the calls that are running, the first listed ends next.
    interrupt_after
        Interrupt the turn once this many calls have ended.
    """
    filters.check_one_or_all(turn, every)
    source = Store(store)
    changes = structs.replace(
        change.to_changes(), order=_positions(order), interrupt_after=interrupt_after
    )
    if turn is None:
        summary = backtest(records_with_progress(source, filters, "Simulating"), changes)
        if json:
            print_json(summary)
        else:
            print_backtest(Page(full=full), summary)
        return

    result = what_if(source.resolve(turn), changes)
    if json:
        labels = {
            "assumptions": result.assumptions,
            "latency_is_lower_bound": result.latency_is_lower_bound,
        }
        print_json({"same": result.diff.same, **structs.asdict(result.diff), **labels})
    else:
        print_what_if(Page(full=full), result)


def _positions(order: str | None) -> list[int] | None:
    try:
        return None if order is None else [int(word) for word in order.replace(",", " ").split()]
    except ValueError:
        raise UsageError(f"--order takes positions, such as 2,0,1, not {order!r}") from None
