from hypothesis import given, settings
from hypothesis import strategies as st

from support.turns import executed
from turnscope.model import PRESETS
from turnscope.model.findings import check_turn
from turnscope.replay import Changes, Schedule, explore, what_if


def reachable(exploration):
    return {each.finding.rule: each for each in exploration.reachable}


def test_the_latent_bug_is_found_under_gather_and_not_under_planned():
    booking = executed("W X W", "gather")
    found = explore(booking)
    bug = reachable(found)["write_after_failure"]
    assert (found.exhaustive, bug.recorded) == (True, False)
    assert bug.shortest == Schedule((0, 1), fail=0)
    assert reachable(found)["overlapping_writes"].shortest.fail is None
    under_planned = explore(booking, Changes(policy="planned"))
    assert (under_planned.exhaustive, under_planned.reachable) == (True, [])


def test_every_schedule_is_counted_once():
    # 6 orders, alone and with each of 3 failures; an interrupt after 0, 1 or 2 of the reads.
    assert explore(executed("R R R")).schedules == 6 * 4 + (1 + 3 + 6)
    # One order; each of 2 failures; an interrupt during either write.
    assert explore(executed("W W")).schedules == 5


def test_the_budget_is_the_line_between_exhaustive_and_sampled():
    record = executed("R R R")
    assert explore(record, budget=34).exhaustive
    sampled = explore(record, budget=33)
    assert (sampled.exhaustive, sampled.schedules) == (False, 33)


def test_sampling_is_seeded():
    record = executed("R W R W R W R W", "gather")
    first, again, other = (explore(record, budget=60, seed=seed) for seed in (1, 1, 2))
    assert first == again
    assert first.reachable != other.reachable
    assert "write_after_failure" in reachable(first)


def test_a_sampled_schedule_is_cut_down_to_the_calls_involved():
    found = explore(executed("R " * 30 + "W! W", "gather"), budget=3)
    assert set(reachable(found)["write_after_failure"].shortest.order) == {30, 31}


def test_a_finding_that_needs_one_order_is_found():
    record = executed("A R")
    abort = reachable(explore(record))["sibling_abort"]
    assert (abort.schedules, abort.shortest) == (1, Schedule((0,), fail=0))


@settings(max_examples=60)
@given(
    st.lists(st.sampled_from(["R", "W", "W!", "X", "S:a", "S:a!", "S:b", "A"]), max_size=4),
    st.sampled_from(list(PRESETS)),
    st.sampled_from(list(PRESETS)),
)
def test_each_shortest_schedule_reruns_to_its_finding(words, recorded, policy):
    record, changes = executed(" ".join(words), recorded), Changes(policy=policy)
    found = explore(record, changes, budget=150)
    for each in found.reachable:
        assert each.finding in check_turn(
            what_if(record, each.shortest.applied_to(changes)).simulated
        )
    as_timed = {finding.rule for finding in check_turn(what_if(record, changes).simulated)}
    assert as_timed <= set(reachable(found)) or not found.exhaustive
    if policy in ("planned", "serial"):
        assert not {"write_after_failure", "overlapping_writes"} & set(reachable(found))
