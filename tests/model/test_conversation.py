import json

import pytest
from markdown_it import MarkdownIt
from msgspec.structs import replace

from support.talks import read, turn, write
from turnscope.model import CallRef, Message, TurnRecord, Usage
from turnscope.model.conversation import Conversation
from turnscope.model.report.conversation_verdict import conversation_verdict
from turnscope.model.report.json_form import conversation_as_data, json_text
from turnscope.model.report.markdown import conversation_markdown
from turnscope.model.report.origins import origin_of, origins_of
from turnscope.model.report.story import Called, Found, Said, story_of


def double_refund():
    return Conversation(
        "c",
        [
            turn(read("get_order", {"total": 40}, order_id="O-17"), user="Refund O-17,\nplease."),
            turn(write("refund", "no answer", "timeout", order_id="O-17"), says="On it."),
            turn(write("refund", order_id="O-17"), write("email", "bounced", "error", to="a@b.c")),
        ],
    )


def outline(conversation):
    def line(entry):
        match entry:
            case Said():
                return f"{entry.role}: {entry.text}"
            case Called():
                return f"{entry.label} -> {entry.result}"
            case Found():
                return entry.finding.rule

    return ["  " * entry.depth + line(entry) for entry in story_of(conversation)]


def test_the_story_has_messages_calls_and_findings_in_place():
    assert outline(double_refund()) == [
        "user: Refund O-17,\nplease.",
        'get_order O-17 -> {"total": 40}',
        "assistant: On it.",
        "refund O-17 -> timed out: no answer",
        "unknown_effect",
        "refund O-17 -> done",
        "email a@b.c -> bounced",
        "retry_after_unknown_effect",
    ]


def test_the_verdict_leads_with_the_worst_finding_and_has_the_ledger():
    conversation = double_refund()
    verdict = conversation_verdict(conversation)
    assert conversation.title == "Refund O-17, please."
    assert verdict.headline.startswith("refund ran again with no check")
    assert verdict.worst.turn_id == conversation.turns[2].id
    assert [each.effect for each in verdict.writes] == ["unknown", "done", "none"]


def told(*turns):
    story = story_of(Conversation("c", turns))
    return [entry.finding.message for entry in story if isinstance(entry, Found)]


def test_each_loop_is_told_once_with_its_full_count():
    interleaved = [turn(read(name)) for name in "ababababa"]
    after_the_user_spoke = [turn(read("a"), user="Go on."), turn(read("a")), turn(read("a"))]
    assert told(*interleaved, *after_the_user_spoke) == [
        "b got the same arguments and result 4 times",
        "a got the same arguments and result 5 times",
        "a got the same arguments and result 3 times",
    ]


def test_a_run_of_failures_is_told_once_but_each_turn_keeps_its_finding():
    turns = [turn(write("book", "full", "error", seat=n)) for n in range(4)]
    assert told(*turns) == ["book has failed 4 times with no successful write between"]
    assert [len(found) for found in Conversation("c", turns).findings.values()] == [0, 1, 1, 1]


def test_a_loop_is_still_told_if_its_last_turn_has_no_stored_finding():
    turns = [turn(read("a")) for _ in range(5)]
    stored = Conversation("c", turns[:4]).findings
    verdict = conversation_verdict(Conversation("c", turns, stored))
    assert [each.turn_id for each in verdict.findings] == [turns[3].id]


def test_a_timeout_is_not_said_twice():
    timed_out = turn(read("get", "Timed out after 0.3 s.", "timeout"))
    assert outline(Conversation("c", [timed_out])) == ["get -> timed out after 0.3 s"]


def test_a_clean_conversation_is_not_called_good():
    verdict = conversation_verdict(Conversation("c", [turn(read("a"), read("b", "no", "error"))]))
    assert verdict.headline == "No rule found a fault: 2 calls (1 ok, 1 error)"


def test_a_message_recorded_twice_is_shown_once():
    placed = Message("user", "yes", "+0")
    turns = [turn(user=said) for said in (placed, placed, replace(placed, place="+2"), "ok", "ok")]
    assert [m.text for m in Conversation("c", turns).messages] == ["yes", "yes", "ok", "ok"]


def test_a_write_that_gave_its_stored_result_counts_once():
    first = turn(write("charge"))
    again = TurnRecord.from_events([replace(first.opened, turn_id="f" * 32), *first.events[1:]])
    again.calls[0].reused = True
    assert [call.turn for call in Conversation("c", [first, again]).writes] == [first]
    assert len(Conversation("c", [again]).writes) == 1


def test_sub_agents_are_nested_under_their_call():
    top = turn(read("Task", "found", description="look"), read("after"))
    child = turn(read("Task", description="deeper"), user="Look.", under=top)
    conversation = Conversation("c", [top, child, turn(write("rm", path="a"), under=child)])
    assert outline(conversation) == [
        "Task look -> found",
        "  user: Look.",
        "  Task deeper -> fine",
        "    rm a -> done",
        "after -> fine",
    ]
    assert (conversation.turns, conversation.title, len(conversation.writes)) == ([top], None, 1)


def test_turns_that_are_each_others_parent_are_still_shown():
    first = turn(read("a"))
    second = turn(read("b"), under=first)
    first.opened = replace(first.opened, parent=CallRef(second.id, 0))
    assert outline(Conversation("c", [first, second])) == ["a -> fine", "b -> fine"]


def test_usage_is_summed_where_it_is_known():
    turns = [turn(usage=Usage(10, None, 1)), turn(), turn(usage=Usage(20, None, 2))]
    assert Conversation("c", turns).usage == Usage(30, None, 3)
    assert Conversation("c", [turn()]).usage == Usage()


NASTY = "<b>a</b> | [d](e) `f` \x1b[2J\x9b\u202e\n# h"


def test_recorded_text_stays_text_in_markdown_and_json():
    failing = write(NASTY, NASTY, "error", path=NASTY)
    conversation = Conversation(NASTY, [turn(failing, failing, user=NASTY, says=NASTY)])
    report = conversation_markdown(conversation)
    tokens = MarkdownIt("commonmark").enable("table").parse(report)
    kinds = {child.type for token in tokens for child in token.children or ()}
    assert kinds == {"text", "strong_open", "strong_close"}
    printed = json_text(conversation_as_data(conversation))
    assert not {"\x1b", "\x9b", "\u202e"} & {*report, *printed}
    assert json.loads(printed)["story"][0] == {
        "kind": "message",
        "turn_id": conversation.turns[0].id,
        "depth": 0,
        "role": "user",
        "text": NASTY,
    }


def origins(*turns):
    """Those of the last call."""
    last = CallRef(turns[-1].id, len(turns[-1].calls) - 1)
    return {origin.argument: origin for origin in origins_of(Conversation("c", turns), last)}


def test_a_stale_value_names_its_read_and_the_writes_since():
    found = origins(
        turn(read("balance", {"cents": 100}), user="Empty account A-1."),
        turn(write("debit", cents=5), write("debit", "declined", "error", cents=7)),
        turn(write("transfer", legs=[{"account": "a-1", "cents": 100.0}])),
    )
    assert found["legs[0].account"].source.role == "user"
    amount = found["legs[0].cents"]
    assert (amount.given, [each.label for each in amount.writes_between]) == (True, ["debit 5"])
    assert amount.sentence == "It first appears in the result of balance. Written since: debit 5."


def test_a_value_read_again_is_not_called_stale():
    balance = read("balance", 100)
    turns = turn(balance, user="Go."), turn(write("note")), turn(balance), turn(write("pay", n=100))
    assert origins(*turns)["n"].sentence.endswith("No write is known since.")


def test_an_invented_id_stays_invented_when_an_error_repeats_it():
    first = turn(read("get", "O-1 is not known", "error", id="O-1"), user="Cancel O-17.")
    assert (origins(first)["id"].source, origins(first)["id"].given) == (None, False)
    again = origins(first, turn(write("cancel", id="O-1")))["id"]
    assert (again.source.role, again.given) == ("arguments", False)


def test_what_the_model_had_not_seen_is_no_source():
    same_turn = turn(read("find", "O-5"), write("cancel", id="O-5"), user="Go.")
    assert origins(same_turn)["id"].given is False
    top = turn(read("Task"), user="Go.")
    child = turn(read("find", "O-5"), under=top)
    assert origins(top, child, turn(write("cancel", id="O-5")))["id"].given is False


def test_nothing_is_called_invented_where_the_record_has_gaps():
    cancel = write("cancel", id="O-5")
    assert origins(turn(cancel))["id"].given is None
    unknown = origins(turn(read("find", None), user="Go."), turn(cancel))["id"]
    assert unknown.given is None
    assert "not recorded" in unknown.sentence


@pytest.mark.parametrize(
    ("value", "text", "found"),
    [
        (5, "costs $5.", True),
        (5, "5.00 each", True),
        (5, "1.5 or 5.5 or 55 or O-5 or 2027-5-1", False),
        (1200, "up to 1,200 USD", True),
        (2.5, "2.50", True),
        ("O-1", "O-17 and NO-1", False),
        ("O-1", '"a\\nO-1"', True),
        ('café "x"', '"caf\\u00e9 \\"x\\""', True),
        ("7447", "card_7447", True),
    ],
)
def test_a_value_is_found_as_a_whole_word(value, text, found):
    turns = turn(read("get", text), user="Go."), turn(write("use", value=value))
    assert origins(*turns)["value"].given is found


def test_part_of_an_argument_can_be_traced():
    turns = turn(read("ls", "a.py b.py"), user="Go."), turn(write("Bash", command="rm b.py"))
    origin = origin_of(Conversation("c", turns), CallRef(turns[1].id, 0), "b.py")
    assert (origin.source.turn_id, origin.source.excerpt) == (turns[0].id, "a.py b.py")
