from itertools import combinations

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from support import talks
from support.turns import executed, observed, opened
from turnscope.model import (
    CallArrived,
    CallFinished,
    ContextChange,
    HistoryFault,
    LateOutcome,
    Policy,
    ResponseStarted,
    TurnRecord,
)
from turnscope.model.events import RequestRead
from turnscope.model.findings import ACROSS_TURNS, RULES, check_conversation, check_turn


def changing(kind, positions=None, /, **fields):
    def edit(event):
        chosen = isinstance(event, kind) and (positions is None or event.position in positions)
        return replace(event, **fields) if chosen else event

    return edit


def killed(plan):
    turn = opened(plan).record
    turn.mark_recorder_gone()
    return turn


def with_fault(rule):
    return observed("R", [(None, None)], HistoryFault(None, rule, "block 2 of message 5", "id0"))


def rules(turn):
    return {finding.rule: finding for finding in check_turn(turn)}


UNKNOWN = changing(CallFinished, [0], outcome="timeout", effect="unknown")
SETS_KEY = changing(CallFinished, change=ContextChange({"seat": "3A"}))
BY_COMPLETION = Policy(result_order="completion")
ANSWERED = observed("R", [(None, None)])

# The rule, a turn that fires it, the calls that it names, and a near miss.
CASES = [
    ("write_after_failure", executed("W X! W", "gather"), (1, 2), executed("W W X!", "gather")),
    ("write_after_failure", executed("W! W", "streaming"), (0, 1), executed("R! W", "streaming")),
    ("write_after_failure", executed("S:a! S:a", "gather"), (0, 1), executed("S:a! S:b", "gather")),
    (
        "write_after_failure",
        executed("S! S", Policy(skip_writes_after_failure=False, max_concurrency=1)),
        (0, 1),
        executed("S! S"),
    ),
    (
        "write_after_failure",
        observed("W! W", [(None, None)] * 2),
        (0, 1),
        observed("U! W", [(None, None)] * 2),
    ),
    ("overlapping_writes", executed("W R W", "gather"), (0, 2), executed("W W")),
    ("overlapping_writes", executed("S:a S:a", "gather"), (0, 1), executed("S:a S:b", "gather")),
    ("overlapping_writes", executed("S W", "gather"), (0, 1), executed("S S", "gather")),
    (
        "overlapping_writes",
        observed("W W", [(0, 9), (8, 12)]),
        (0, 1),
        observed("W W", [(0, 9), (9, 12)]),
    ),
    (
        "overlapping_writes",
        observed("W W", [(0, 9), (0, 9)]),
        (0, 1),
        observed("W W", [(None, 9), (None, 9)]),
    ),
    ("read_during_write", executed("R R W", "gather"), (0, 1, 2), executed("R S", "gather")),
    ("read_during_write", executed("R:a S:a", "gather"), (0, 1), executed("R:a S:a")),
    (
        "read_during_write",
        observed("R W", [(0, 9), (2, 3)]),
        (0, 1),
        observed("R U", [(0, 9), (2, 3)]),
    ),
    ("missing_result", observed("U U", [None, None]), (0, 1), opened("W W").record),
    ("misplaced_result", with_fault("misplaced_result"), (), ANSWERED),
    ("orphan_result", with_fault("orphan_result"), (), ANSWERED),
    ("duplicate_result", with_fault("duplicate_result"), (), ANSWERED),
    ("invalid_history", with_fault("invalid_history"), (), ANSWERED),
    ("call_as_text", talks.turn(says="<function=hold>"), (), talks.turn(says="`<function=hold>`")),
    (
        "history_rewritten",
        observed("", [], RequestRead(None, (), rewritten=True)),
        (),
        observed("", [], RequestRead(None, ())),
    ),
    ("bad_call_id", executed("R", edit=changing(CallArrived, original_id="")), (0,), executed("R")),
    (
        "truncated_call",
        executed("W W", edit=changing(CallArrived, [1], defect="truncated")),
        (1,),
        executed("W W", edit=changing(CallArrived, [1], defect="invalid_arguments")),
    ),
    ("unknown_effect", executed("W", edit=UNKNOWN), (0,), executed("R", edit=UNKNOWN)),
    ("unknown_effect", killed("W W"), (0,), executed("W! W")),
    ("unknown_effect", observed("W", [None]), (0,), observed("U", [None])),
    ("context_conflict", executed("R R", edit=SETS_KEY), (0, 1), executed("W W", edit=SETS_KEY)),
    ("result_order", executed("R R", BY_COMPLETION, [1]), (0, 1), executed("R R", order=[1])),
    (
        "result_order",
        observed("R R", [(0, 2), (0, 1)], ResponseStarted(None, "anthropic")),
        (0, 1),
        observed("R R", [(0, 2), (0, 1)]),
    ),
    ("sibling_abort", executed("A! R S W"), (0, 1, 3), executed("A! R", order=[1])),
    (
        "slow_queue",
        executed("W W W", step=600_000),
        (2,),
        executed("W W", step=1_500_000),
    ),
]


@pytest.mark.parametrize(("rule", "firing", "positions", "near_miss"), CASES)
def test_a_rule_fires_and_its_near_miss_does_not(rule, firing, positions, near_miss):
    finding = rules(firing)[rule]
    assert (finding.positions, finding.severity) == (positions, RULES[rule].severity)
    assert rule not in rules(near_miss)


def test_every_rule_has_a_case():
    assert {case[0] for case in CASES} | ACROSS_TURNS == set(RULES)


@pytest.mark.parametrize("plan", ["", "R R W R R", "W X W", "W X! W", "R! R W", "S:a S:b W"])
def test_a_healthy_turn_has_no_findings(plan):
    assert check_turn(executed(plan)) == []


def test_the_booking_incident_is_told_with_its_gap():
    found = check_turn(executed("W X! W", "gather", order=[2, 0, 1]))
    assert [finding.rule for finding in found] == ["write_after_failure", "overlapping_writes"]
    assert found[0].message == "W #2 started 3 ms before X failed"


def test_a_late_outcome_settles_the_doubt():
    turn = executed("W", edit=UNKNOWN)
    turn.apply(LateOutcome(9000, CallFinished(9000, 0, "ok")))
    assert "ran on and took effect" in rules(turn)["unknown_effect"].message


def test_a_swap_late_in_a_long_turn_is_named():
    ends = [(0, end) for end in (1, 2, 3, 4, 6, 5)]
    finding = rules(observed("R " * 6, ends, ResponseStarted(None, "anthropic")))["result_order"]
    assert "#5 and #4" in finding.message
    assert finding.positions == (4, 5)


@pytest.mark.parametrize(
    ("text", "fires"),
    [
        ('On it.\n<tool_call>\n{"name": "hold", "arguments": {}}\n</tool_call>', True),
        ('[TOOL_CALLS][{"name": "hold"}]', True),
        ('<invoke name="hold">', True),
        ("<|tool_call_begin|>functions.hold:0", True),
        ("```tool_code\nhold(seat='3A')\n```", True),
        ('```json\n{"name": "hold", "parameters": {"seat": "3A"}}\n```', True),
        ('{"name": "Ada", "seat": "3A"}', False),
        ('Qwen writes:\n```\n<tool_call>\n{"name": "hold"}\n```', False),
        ("I will call hold next.", False),
    ],
)
def test_calls_written_as_text(text, fires):
    assert ("call_as_text" in rules(talks.turn(says=text))) is fires


def test_missing_results_are_named_by_id():
    message = rules(observed("R W", [None, None]))["missing_result"].message
    assert message == "The trace holds no result for R (id0) and W (id1)"


def test_the_findings_of_a_huge_turn_stay_short():
    found = check_turn(executed("W! R S:a " * 400, "gather"))
    assert len(found) == 3
    assert all(len(finding.message) < 120 for finding in found)


def conversation_rules(*turns):
    return [[finding.rule for finding in found] for found in check_conversation(turns)]


def test_repeated_write():
    def written(arguments, plan="W"):
        return executed(plan, edit=changing(CallArrived, arguments=arguments))

    first = written('{"a": 1, "b": 2}')
    assert conversation_rules(first, written('{"b":2,"a":1}')) == [[], ["repeated_write"]]
    assert conversation_rules(written("{}", "W W")) == [["repeated_write"]]
    assert conversation_rules(first, written('{"a": 1, "b": 3}')) == [[], []]
    assert conversation_rules(written("{}", "W!"), written("{}")) == [[], []]
    assert conversation_rules(written("{}", "R"), written("{}", "R")) == [[], []]
    assert conversation_rules(written(None), written(None)) == [[], []]


def test_never_reemitted():
    deferring = executed("X W")
    assert conversation_rules(deferring, executed("R")) == [["never_reemitted"], []]
    assert conversation_rules(deferring) == [[]]
    assert conversation_rules(deferring, executed("R"), executed("W")) == [[], [], []]
    assert conversation_rules(executed("X W W"), executed("W"))[0] == ["never_reemitted"]


WORDS = st.builds(
    "{}{}{}".format,
    st.sampled_from("RWSU"),
    st.sampled_from(["", ":a", ":b"]),
    st.sampled_from(["", "!"]),
)
SPANS = st.tuples(st.integers(0, 8), st.integers(1, 5)).map(lambda s: (s[0], s[0] + s[1]))


@given(st.lists(st.tuples(WORDS, SPANS), max_size=7))
def test_the_linear_rules_agree_with_their_pairwise_definitions(calls):
    turn: TurnRecord = observed(" ".join(word for word, _ in calls), [span for _, span in calls])
    expected = {
        "write_after_failure": set(),
        "overlapping_writes": set(),
        "read_during_write": set(),
    }
    for a, b in combinations(turn.calls, 2):
        overlap = a.started_at < b.ended_at and b.started_at < a.ended_at
        independent = a.tags.safe and b.tags.safe and not a.tags.contends_with(b.tags)
        if independent and b.started_at < a.ended_at:
            continue
        if a.tags.writes and b.tags.writes and a.failed:
            expected["write_after_failure"].add(b.position)
        if overlap and a.tags.writes and b.tags.writes:
            expected["overlapping_writes"] |= {a.position, b.position}
        for read, write in ((a, b), (b, a)):
            if overlap and read.tags.mode == "read" and write.tags.writes:
                expected["read_during_write"].add(read.position)
    found = rules(turn)
    for rule, subjects in expected.items():
        assert (rule in found) == bool(subjects), rule
        assert subjects <= set(found[rule].positions if subjects else ())
