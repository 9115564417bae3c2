import msgspec
import pytest
from msgspec.structs import replace

from support.talks import read, turn, write
from turnscope.model import CallFinished, LateOutcome, Message, Tags
from turnscope.model.events import CallChecked
from turnscope.model.findings import ACROSS_TURNS, TurnFacts, check_conversation, facts_of

REFUND = write("refund", order="O-17")
TIMES_OUT = write("refund", "timed out", "timeout", order="O-17")
DECLINED = write("charge", "declined", "error", cents=1)
CHARGED = write("charge", cents=1)
EMAIL = write("email", "sent", "ok", Tags(requires=("charge",)))
STATUS = read("status", "pending", job=1)
MISSING = read("get", "no such order", "error", order="O-9")


def tagged(call, **tags):
    return (*call[:2], replace(call[2], **tags), *call[3:])


def fired(rule, calls):
    """The turns, one for each call, in which the rule fires."""
    turns = [turn(user=call) if isinstance(call, str | Message) else turn(call) for call in calls]
    found = check_conversation(turns)
    return [at for at, findings in enumerate(found) if rule in {each.rule for each in findings}]


def reworded(reason, order="O-17"):
    return tagged(write("refund", order=order, reason=reason), identity=order)


ASKED = Message("user", "Is it done?", "+0")
CASES = [
    ("retry_after_unknown_effect", [TIMES_OUT, REFUND], [1]),
    ("retry_after_unknown_effect", [TIMES_OUT, MISSING, "Try again.", CHARGED, REFUND], [4]),
    ("retry_after_unknown_effect", [TIMES_OUT, STATUS, REFUND], []),
    ("retry_after_unknown_effect", [TIMES_OUT, tagged(STATUS, mode=None), REFUND], []),
    ("retry_after_unknown_effect", [TIMES_OUT, write("refund", order="O-18")], []),
    ("retry_after_unknown_effect", [DECLINED, CHARGED], []),
    ("retry_after_unknown_effect", [tagged(c, idempotent=True) for c in (TIMES_OUT, REFUND)], []),
    ("retry_after_unknown_effect", [tagged(TIMES_OUT, identity="O-17"), reworded("late")], [1]),
    ("unmet_requirement", [DECLINED, EMAIL], [1]),
    ("unmet_requirement", [EMAIL], [0]),
    ("unmet_requirement", [CHARGED, DECLINED, EMAIL], [2]),
    ("unmet_requirement", [DECLINED, CHARGED, EMAIL], []),
    ("repeated_write", [REFUND, STATUS, REFUND], [2]),
    ("repeated_write", [reworded("late"), reworded("it came late")], [1]),
    ("repeated_write", [reworded("late"), reworded("late", "O-18")], []),
    ("repeated_failure", [MISSING, STATUS, MISSING], [2]),
    ("repeated_failure", [DECLINED, write("charge", "declined", "error", cents=2)], [1]),
    ("repeated_failure", [MISSING, read("get", "no such order", "error", order="O-8")], []),
    ("repeated_failure", [DECLINED, REFUND, DECLINED], []),
    ("loop", [STATUS, MISSING, STATUS, DECLINED, STATUS, STATUS], [4, 5]),
    ("loop", [ASKED, STATUS, STATUS, ASKED, STATUS], [4]),
    ("loop", [STATUS, STATUS], []),
    ("loop", [STATUS, STATUS, read("status", "done", job=1)], []),
    ("loop", [STATUS, STATUS, REFUND, STATUS], []),
    ("loop", ["Is it done?", STATUS, STATUS, "Is it done?", STATUS], []),
    ("loop", [read("status", None, job=1)] * 3, []),
]


@pytest.mark.parametrize(("rule", "calls", "turns"), CASES)
def test_a_rule_fires_where_it_should(rule, calls, turns):
    assert fired(rule, calls) == turns


def test_each_rule_has_a_case_and_a_near_miss():
    for fires in (True, False):
        covered = {rule for rule, _, turns in CASES if bool(turns) is fires}
        assert covered | {"never_reemitted"} == ACROSS_TURNS


@pytest.mark.parametrize(
    ("late_effect", "idempotent", "rules"),
    [
        ("done", False, ["retry_after_unknown_effect", "repeated_write"]),
        ("none", False, []),
        ("done", True, []),
    ],
)
def test_a_late_outcome_decides_whether_a_retry_did_harm(late_effect, idempotent, rules):
    first, retry = (turn(tagged(call, idempotent=idempotent)) for call in (TIMES_OUT, REFUND))
    first.apply(LateOutcome(None, CallFinished(None, 0, "ok", effect=late_effect)))
    assert [finding.rule for finding in check_conversation([first, retry])[1]] == rules


@pytest.mark.parametrize(
    ("error", "rules"),
    [
        ("Error: not enough seats", []),
        ("Error: the request timed out", ["unknown_effect", "retry_after_unknown_effect"]),
    ],
)
def test_an_error_read_from_text_is_in_doubt_only_if_it_tells_of_a_lost_answer(error, rules):
    first = turn(REFUND)
    first.apply(CallFinished(None, 0, "error", effect="unknown", error=error, evidence="inferred"))
    assert [f.rule for found in check_conversation([first, turn(REFUND)]) for f in found] == rules


def test_a_stored_result_given_again_is_no_repeat():
    again = turn(REFUND)
    again.calls[0].reused = True
    assert check_conversation([turn(REFUND), again]) == [[], []]


def test_a_requirement_that_the_executor_saw_met_needs_no_earlier_turn():
    alone = turn(EMAIL)
    alone.apply(CallChecked(None, 0, ("charge",)))
    assert check_conversation([alone]) == [[]]


def test_facts_are_small_and_hold_no_content():
    facts = facts_of(turn(read("get", "secret " * 9999, key="secret"), user="secret"))
    encoded = msgspec.json.encode(facts)
    assert len(encoded) < 200
    assert b"secret" not in encoded
    assert msgspec.json.decode(encoded, type=TurnFacts) == facts
