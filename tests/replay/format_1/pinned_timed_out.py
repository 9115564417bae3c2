"""Turn 0720dd746ab9, rescheduled under today's tools and policy. No handler runs."""

from pathlib import Path

from turnscope.replay import rerun


def test_schedule_is_unchanged():
    # As recorded: refund #3 timed out, and may or may not have taken effect
    turn = rerun(Path(__file__).with_suffix(".json"), "shop:executor")

    assert turn.findings == ["unknown_effect"]
    assert turn.outcomes == [
        ("add_note", "ok"),
        ("add_note", "ok"),
        ("add_note", "ok"),
        ("refund", "timeout"),
        ("refund", "skipped", "prior_write_failed"),
        ("look_up", "ok"),
    ]
    assert turn.order == [
        "start add_note",
        "end add_note",
        "start add_note",
        "start add_note",
        "end add_note",
        "end add_note",
        "start refund",
        "end refund",
        "start look_up",
        "end look_up",
    ]
    assert turn.groups == [
        ["add_note", "add_note", "add_note"],
        ["refund"],
        ["refund"],
        ["look_up"],
    ]
