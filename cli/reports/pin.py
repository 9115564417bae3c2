"""`pin`: what was written, and whether it passes yet."""

from ...model.wording import listing
from ...replay import ConversationRerun, Pin, Rerun
from ...replay.pinning import HOW_TO_GUARD
from ..pasting import shell_line
from .page import Page, coloured, dim


def print_pin(page: Page, written: Pin) -> None:
    page.headline(f"Wrote {written.test}")
    page.say(f"Its redacted fixture is {written.fixture.name}, beside it; commit both.", 0)
    page.heading("It expects" if written.repeats else f"It expects, as under {written.policy}")
    outcomes = written.expected.outcomes
    page.listed(
        outcomes, lambda call: (call[0], coloured(" ".join(call[1:]), "".join(call[1:2]))), "ww"
    )
    if written.repeats:
        page.say(
            f"and then no effect from the repeat at {listing(written.repeats)} (turn:position)."
        )
    if written.expected.findings:
        page.say(f"That still leaves {listing(written.expected.findings)}.")
    if written.today is None:
        page.heading("It needs a pytest fixture named executor that returns your Executor")
        page.say("Or pin again with --app MODULE:ATTRIBUTE.")
    elif written.passes_now:
        page.heading("It passes on today's code")
    else:
        page.heading("It fails on today's code, and will pass once that is fixed")
        _print_difference(page, written.expected, written.today)
    page.command(shell_line(["pytest", str(written.test)]))


def _print_difference(
    page: Page, expected: Rerun | ConversationRerun, today: Rerun | ConversationRerun
) -> None:
    ended = [" ".join(call) for call in today.outcomes if call not in expected.outcomes]
    found = [rule for rule in today.findings or () if rule not in (expected.findings or ())]
    unguarded = today.unguarded or () if isinstance(today, ConversationRerun) else ()
    found += [f"{call} takes effect again" for call in unguarded]
    what = listing([*found, *ended]) or "other findings, groups or order than expected"
    page.rows([(dim("today"), what)], "lw")
    if unguarded:
        page.say(HOW_TO_GUARD)
