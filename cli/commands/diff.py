from ...model import TurnRecord
from ...replay import diff, diff_conversations
from ...replay.json_form import diff_as_data
from ...replay.stored import conversation_of
from ...storage import Store
from ..options import FullOption, JsonOption, StoreOption
from ..output import print_json
from ..reports.alignment import print_conversation_diff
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
    """Put two turns, or two conversations, side by side.

    Turns are compared by their calls, schedule, outcomes, findings and latency. Conversations are
    aligned call by call, and the report leads with the first write that differs or is missing.

    Parameters
    ----------
    a
        A conversation, turn, response, call or trace ID, or the start of one.
    b
        Another. Beside a conversation, a turn stands for its own conversation.
    """
    source = Store(store)
    before, after = source.look_up(a), source.look_up(b)
    if isinstance(before, TurnRecord) and isinstance(after, TurnRecord):
        difference = diff(before, after, (source.findings(before.id), source.findings(after.id)))
        if json:
            print_json(diff_as_data(difference))
        else:
            print_diff(Page(full=full), difference, before, after)
        return
    sides = (conversation_of(source, side).all_turns for side in (before, after))
    aligned = diff_conversations(*sides)
    if json:
        print_json(diff_as_data(aligned))
    else:
        print_conversation_diff(Page(full=full), aligned)
