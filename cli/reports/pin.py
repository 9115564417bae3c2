"""`pin`: what was written, and whether it passes yet."""

from ...model.wording import listing
from ...replay import Pin, Rerun
from ..pasting import shell_line
from .page import Page, coloured, dim


def print_pin(page: Page, written: Pin) -> None:
    page.headline(f"Wrote {written.test}")
    page.say(f"Its redacted fixture is {written.fixture.name}, beside it; commit both.", 0)
    page.heading(f"It expects, as under {written.policy}")
    outcomes = written.expected.outcomes
    page.rows(((tool, coloured(" ".join(end), "".join(end[:1]))) for tool, *end in outcomes), "ww")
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


def _print_difference(page: Page, expected: Rerun, today: Rerun) -> None:
    ended = [" ".join(call) for call in today.outcomes if call not in expected.outcomes]
    found = [rule for rule in today.findings if rule not in expected.findings]
    what = listing([*found, *ended]) or "other findings, groups or order than expected"
    page.rows([(dim("today"), what)], "lw")
