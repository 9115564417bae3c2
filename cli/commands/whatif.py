from typing import Annotated

from cyclopts import Parameter
from msgspec import structs

from ...model import TurnRecord
from ...replay import ConversationWhatIf, backtest, what_if, what_if_conversation
from ...replay.json_form import what_if_as_data
from ...replay.stored import earlier_turns
from ...storage import Store
from ..change_options import NO_CHANGES, ChangeOptions
from ..options import NO_FILTERS, Filters, FullOption, JsonOption, StoreOption, UsageError
from ..output import print_json
from ..progress import records_in_context
from ..reports.backtest import print_backtest
from ..reports.comparison import print_what_if
from ..reports.conversation_whatif import print_conversation_what_if
from ..reports.page import Page


def run(
    turn: Annotated[str | None, Parameter(name="ID")] = None,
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
    """Simulate a turn or conversation under another policy, tags or outcomes. No handler runs.

    A conversation is exact until the model would have seen another result, and the report says
    where that is.

    Parameters
    ----------
    turn
        A conversation, turn, response, call or trace ID, or the start of one.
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
        records, only = records_in_context(source, filters, "Simulating")
        summary = backtest(records, changes, only=only)
        if json:
            print_json(summary)
        else:
            print_backtest(Page(full=full), summary)
        return

    found = source.look_up(turn)
    if not isinstance(found, TurnRecord):
        _report_conversation(what_if_conversation(found.turns, changes), full, json)
        return
    result = what_if(found, changes, earlier=earlier_turns(source, found))
    if json:
        print_json(what_if_as_data(result))
    else:
        print_what_if(Page(full=full), result)


def _report_conversation(result: ConversationWhatIf, full: bool, json: bool) -> None:
    if json:
        print_json(what_if_as_data(result))
    else:
        print_conversation_what_if(Page(full=full), result)


def _positions(order: str | None) -> list[int] | None:
    try:
        return None if order is None else [int(word) for word in order.replace(",", " ").split()]
    except ValueError:
        raise UsageError(f"--order takes positions, such as 2,0,1, not {order!r}") from None
