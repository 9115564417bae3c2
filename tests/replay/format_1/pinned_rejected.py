"""Turn 6b6637a7be76, rescheduled under today's tools and policy. No handler runs."""

from pathlib import Path

from turnscope.replay import rerun


def test_schedule_is_unchanged():
    # As recorded: look_up #0, look_up #1 and no_such_tool failed
    turn = rerun(Path(__file__).with_suffix(".json"), "shop:executor")

    assert turn.findings == []
    assert turn.outcomes == [
        ("look_up", "error", "invalid_arguments"),
        ("look_up", "error", "invalid_arguments"),
        ("no_such_tool", "error", "unknown_tool"),
        ("close_order", "skipped", "prior_write_failed"),
        ("look_up", "skipped", "exclusive_collapsed"),
    ]
    assert turn.order == []
    assert turn.groups == [
        ["look_up"],
        ["look_up"],
        ["no_such_tool"],
        ["close_order"],
        ["look_up"],
    ]
