"""`whatif --all`: what a change would have prevented, and what it would have cost."""

from ...model.text import format_duration
from ...model.wording import count, listing, short_id
from ...replay import Backtest
from .page import Page, dim


def print_backtest(page: Page, result: Backtest) -> None:
    turns = count(result.turns, "turn")
    if result.bad:
        fine = len(result.prevented) == result.bad and not result.made_bad
        prevented = f"{len(result.prevented):,} of {count(result.bad, 'bad turn')}"
        page.headline(
            f"This would have prevented {prevented}, among {turns}", "ok" if fine else "warning"
        )
    else:
        page.headline(f"There was no bad turn to prevent among {turns}")
    page.say(dim("A bad turn has a finding of severity error."), 0)
    groups = {
        "Prevented": result.prevented,
        "Still bad": result.still_bad,
        "Good turns that would have gone bad": result.made_bad,
        "Good turns that would have changed": result.changed,
    }
    for title, turn_ids in groups.items():
        if turn_ids:
            page.heading(f"{title}: {len(turn_ids):,}")
            short = [short_id(turn_id) for turn_id in turn_ids]
            page.say(" ".join(short) if page.full or len(short) <= 12 else listing(short))
    if result.changes:
        page.listed(
            result.changes,
            lambda c: (count(c.calls, "call"), f"{c.tool}: {c.before} → {c.after}"),
            "rw",
        )
    if result.rules:
        page.heading("Turns with each finding")
        rows = ((rule, f"{n.before:,}", f"{n.after:,}") for rule, n in result.rules.items())
        page.rows(rows, "lrr", ("", "recorded", "what-if"))
    page.heading("Cost")
    before, after = result.latency_before, result.latency_after
    page.rows(
        [
            ("latency p50", format_duration(before.p50), format_duration(after.p50)),
            ("latency p95", format_duration(before.p95), format_duration(after.p95)),
            ("extra model round trips", "", f"{result.extra_round_trips:+,}"),
        ],
        "lrr",
        ("", "recorded", "what-if"),
    )
    if result.extra_round_trips:
        page.say(dim("Latency leaves out deferred calls, and the model's time to send them again."))
    if result.assumed:
        page.say(
            f"In {count(result.assumed, 'turn')}, a call that did not run to its end is assumed "
            "to succeed. Its duration is unknown, so the what-if latencies are lower bounds."
        )
    if result.untimed:
        page.say(f"Latency leaves out {count(result.untimed, 'turn')} with times not on record.")
