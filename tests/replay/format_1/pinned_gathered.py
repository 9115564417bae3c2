"""Turn 6a6fde333a6a, rescheduled under today's tools and policy. No handler runs."""

from pathlib import Path

from turnscope.replay import rerun


def test_no_write_after_failure():
    # As recorded: send_email started 10 ms before charge failed
    turn = rerun(Path(__file__).with_suffix(".json"), "shop:executor")

    assert turn.findings == []
    assert turn.outcomes == [
        ("charge", "error"),
        ("send_email", "skipped", "prior_write_failed"),
    ]
    assert turn.order == ["start charge", "end charge"]
    assert turn.groups == [["charge"], ["send_email"]]
