"""Messages, and conversations as the store lists, loads and looks them up."""

import random
from datetime import UTC, datetime, timedelta

import pytest
from msgspec.structs import replace

from support import talks
from support.stores import leave_journal, made
from turnscope.model import CallArrived, CallRef, Message, RequestRead, ResponseEnded, TurnRecord
from turnscope.model.conversation import Conversation
from turnscope.replay import replay
from turnscope.storage import AmbiguousIdError, Store, TurnFilter, TurnNotFoundError
from turnscope.tracer import Executor, tool
from turnscope.tracer.scripted import reply


def spoken(turn, *request, said=None, arguments=None):
    def edit(event):
        if isinstance(event, CallArrived) and arguments:
            return replace(event, arguments=arguments)
        return replace(event, message=said) if isinstance(event, ResponseEnded) else event

    opened, *rest = turn.events
    return TurnRecord.from_events([opened, RequestRead(0, request), *map(edit, rest)])


ASKED = Message("user", "Refund order\nO-17, I am customer 4711", "+1")
FIRST = spoken(
    made("R W", conversation="ticket-1"),
    Message("system", "Be brief. " * 500, "+0"),
    ASKED,
    said=Message("assistant", "On it.", "id0"),
    arguments='{"order_id": "O-17"}',
)
AGAIN = spoken(
    made("W W!", second=10, ids="b", conversation="ticket-1"), arguments='{"order_id": "O-17"}'
)
DONE = spoken(made("", second=20, conversation="ticket-1"), said=Message("assistant", "Refunded."))
HELPER = made("R", second=1, ids="c", parent=CallRef(FIRST.id, 0))
CHAT = spoken(made("", second=5, conversation="ticket-12"), Message("user", "Hello"))


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    store = Store.create(tmp_path_factory.mktemp("store"))
    store.add(turn.events for turn in (DONE, CHAT, HELPER, AGAIN, FIRST))
    return store


def test_the_views(store):
    query = "SELECT * EXCLUDE (started_at) FROM conversations ORDER BY started_at"
    assert store.sql(query)[1] == [
        ("ticket-1", "Refund order O-17, I am customer 4711", 3, 4),
        ("ticket-12", "Hello", 1, 0),
    ]
    query = "SELECT turn_id, role, text FROM messages WHERE conversation_id = 'ticket-1'"
    assert store.sql(query)[1] == [
        (turn.id, message.role, message.text) for turn in (FIRST, DONE) for message in turn.messages
    ]


def test_a_summary_covers_the_whole_conversation_though_one_turn_matches(store):
    (ticket,) = store.conversations(TurnFilter(text="CUSTOMER 4711"))
    assert (ticket.turn_count, ticket.call_count, ticket.failed_calls) == (3, 4, 1)
    assert (ticket.writes_done, ticket.writes_none, ticket.writes_unknown) == (2, 1, 0)
    assert (ticket.first_label, ticket.write_labels) == ("R O-17", ("W O-17", "W O-17"))
    assert (ticket.findings, ticket.severity) == (("repeated_write",), "warning")


def test_sorting_paging_and_lone_turns(store):
    def listed(**options):
        return [summary.conversation_id for summary in store.conversations(**options)]

    assert listed(lone_turns=True) == ["ticket-1", "ticket-12", HELPER.id]
    assert listed(limit=1, offset=1) == listed(sort="conversation", limit=1) == ["ticket-12"]
    for sort in ("duration", "calls", "findings"):
        assert listed(sort=sort, descending=False) == ["ticket-12", "ticket-1"]
    assert (store.count_conversations(), store.count_conversations(lone_turns=True)) == (2, 3)


def test_turn_summaries_say_what_was_done(store):
    done, again, first = store.turns(TurnFilter(conversation="ticket-1"))
    assert (first.labels, first.text, first.severity) == (("R O-17", "W O-17"), None, None)
    assert (again.severity, done.labels, done.text) == ("warning", (), "Refunded.")


def test_a_conversation_comes_with_its_sub_agents_and_findings(store):
    ticket = store.conversation("ticket-1")
    assert [turn.events for turn in ticket.turns] == [t.events for t in (FIRST, AGAIN, DONE)]
    assert [turn.id for turn in ticket.under(CallRef(FIRST.id, 0))] == [HELPER.id]
    assert ticket.findings == Conversation(ticket.id, ticket.all_turns).findings
    assert [c.id for c in store.whole_conversations()] == ["ticket-1", None, "ticket-12"]
    (failing,) = store.whole_conversations(TurnFilter(outcome="failed"))
    assert len(failing.all_turns) == 4


def test_one_look_up_gives_a_turn_or_a_conversation(tmp_path, store):
    assert store.look_up(" ticket-1\n").id == "ticket-1"
    assert store.look_up("b1").id == AGAIN.id
    with pytest.raises(AmbiguousIdError, match="ticket-1\n  ticket-12"):
        store.look_up("tick")
    for missing in ("nothing", ""):
        with pytest.raises(TurnNotFoundError, match="no turn or conversation"):
            store.look_up(missing)
    Store.create(tmp_path).add([CHAT.events])
    assert Store(tmp_path).look_up("tick").id == "ticket-12"


def test_the_start_of_a_sessions_id_is_not_made_ambiguous_by_its_sub_agents(tmp_path):
    # No name is hexadecimal, as its start could then also be that of a random turn ID.
    names = ["ses-1", *(f"ses-1/agent{n}" for n in range(30)), "set/x", "set/y"]
    store = Store.create(tmp_path)
    store.add(talks.turn(conversation=name).events for name in names)
    assert store.look_up("ses").id == "ses-1"
    assert store.look_up("ses-1/agent7").id == "ses-1/agent7"
    with pytest.raises(AmbiguousIdError, match=r"ses-1\n  set/x\n  set/y$"):
        store.look_up("se")


def test_a_text_that_is_no_id_is_answered_with_the_conversations_that_hold_it(tmp_path):
    store = Store.create(tmp_path)
    store.add(talks.turn(user=f"I am no. {n}", conversation=f"t{n}").events for n in (7, 8))
    with pytest.raises(TurnNotFoundError, match=r"hold that text:\n  t7$"):
        store.look_up("no. 7")


def whole_histories(length):
    """Turns as workers record them that each see the conversation for the first time."""
    history, turns = [], []
    for n in range(length):
        history.append(Message("user", "yes", f"+{2 * n}"))
        answer = Message("assistant", f"Answer {n}", f"+{2 * n + 1}")
        turns.append(spoken(made("", second=n, conversation="c"), *history, said=answer))
        history.append(answer)
    return turns, history


def test_a_history_that_every_turn_holds_is_stored_once(tmp_path):
    (turns, history), store = whole_histories(12), Store.create(tmp_path)
    store.add(turn.events for turn in turns[:5])
    leave_journal(tmp_path, *(turn.events for turn in turns[5:]))
    assert store.sql("SELECT count(*) FROM data.messages")[1] == [(len(history),)]
    assert store.conversation("c").messages == history
    assert store.add(turn.events for turn in turns).unchanged == 12
    assert {replay(turn).status for turn in store.records()} == {"identical"}


def test_messages_show_once_whatever_the_order_of_storing(tmp_path):
    (turns, history), store = whole_histories(6), Store.create(tmp_path)
    for turn in random.Random(1).sample(turns, 6):
        store.add([turn.events])
    assert store.sql("SELECT role, text FROM messages")[1] == [(m.role, m.text) for m in history]


def test_an_executor_for_each_request_stores_each_message_once(tmp_path):
    history = []
    for n in range(6):
        history.append({"role": "user", "content": f"Question {n}"})
        with Executor([tool(lambda: 1, name="look", mode="read")], store=tmp_path) as executor:
            response = reply([("look", {})] if n % 2 else [], text=f"Answer {n}")
            history += executor.run_sync(response, history=history, conversation="c").messages
    Executor([], store=tmp_path).close()
    said = [(f"{kind} {n}",) for n in range(6) for kind in ("Question", "Answer")]
    store = Store(tmp_path)
    assert store.sql("SELECT text FROM messages")[1] == said
    assert store.sql("SELECT count(*) FROM data.messages")[1] == [(12,)]


def test_a_finding_goes_when_its_cause_moves_to_another_conversation(tmp_path):
    store = Store.create(tmp_path)
    first, second = (made("W", second=n, conversation="a") for n in range(2))
    store.add([first.events[:-1], second.events])
    assert store.count(TurnFilter(finding="repeated_write")) == 1
    store.add([[replace(first.opened, conversation="b"), *first.events[1:]]])
    assert store.count(TurnFilter(finding="repeated_write")) == 0


def test_yesterday_starts_at_midnight(tmp_path):
    midnight = datetime.now(UTC).replace(hour=0, minute=0, second=0, microsecond=0)
    start = int((midnight - timedelta(days=1)).timestamp() * 10**6)
    before, after = made(started_at=start - 1), made(started_at=start)
    store = Store.create(tmp_path)
    store.add([before.events, after.events])
    (found,) = store.turns(TurnFilter(since="yesterday", until="Today"))
    assert found.turn_id == after.id


@pytest.mark.parametrize(("severity", "turns"), [("error", 0), ("warning", 1), ("info", 1)])
def test_a_severity_takes_that_or_worse(store, severity, turns):
    assert store.count(TurnFilter(severity=severity)) == turns
