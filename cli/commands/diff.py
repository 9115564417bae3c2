from msgspec import structs

from ...model import TurnRecord
from ...model.conversation import Conversation
from ...replay import diff, diff_conversations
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
            print_json({"same": difference.same, **structs.asdict(difference)})
        else:
            print_diff(Page(full=full), difference, before, after)
        return
    aligned = diff_conversations(_turns_of(source, before), _turns_of(source, after))
    if json:
        print_json({"same": aligned.same, "headline": aligned.headline, **structs.asdict(aligned)})
    else:
        print_conversation_diff(Page(full=full), aligned)


def _turns_of(store: Store, found: TurnRecord | Conversation) -> list[TurnRecord]:
    if isinstance(found, TurnRecord):
        found = store.conversation(found.opened.conversation or found.id)
    return found.all_turns
