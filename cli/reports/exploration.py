"""`explore`: what else could have happened, each with the way to see it."""

from collections.abc import Callable

from ...model import TurnRecord
from ...model.wording import Names, count
from ...replay import Exploration, Schedule
from ...replay.exploration import caveats
from .page import Page, dim
from .verdict import print_finding


def print_exploration(
    page: Page, found: Exploration, turn: TurnRecord, command_for: Callable[[Schedule], str]
) -> None:
    if found.reachable:
        reachable = f"{count(len(found.reachable), 'finding')} can be reached"
        page.headline(f"{reachable} under {found.policy}", found.reachable[0].finding.severity)
    else:
        none = "No schedule" if found.exhaustive else "No sampled schedule"
        headline = f"{none} leads to a finding under {found.policy}"
        if found.unfinished:
            page.headline(f"{headline}, if the calls with no result succeed", "warning")
        else:
            page.headline(headline, "ok")
    tried = count(found.schedules, "schedule")
    how = (
        f"Exhaustive: all {tried}, within a budget of {found.budget:,}."
        if found.exhaustive
        else f"Sampled: {tried} with seed {found.seed}, as there are more than the budget."
    )
    page.say(
        dim(
            f"{how} A schedule is a completion order with at most one added failure, interrupt "
            "or denial."
        ),
        0,
    )
    for caveat in caveats(found, turn):
        page.say(caveat, 0)
    if found.unknown_modes:
        page.say("Give their modes with --mode or --app.", 0)
    names = Names(turn)
    for each in found.reachable:
        page.say("")
        print_finding(page, each.finding, ": as recorded" if each.recorded else ": latent")
        needs = f"; reached if {names.of(each.by_failing, 'or')} fails" if each.by_failing else ""
        page.say(f"In {each.schedules:,} of {tried}{needs}.", 4)
        page.say(f"The shortest: {_steps(each.shortest, names, turn)}.", 4)
        page.command(command_for(each.shortest), 4)


def _steps(schedule: Schedule, names: Names, turn: TurnRecord) -> str:
    steps = [
        f"{names[at]} {'fails' if at == schedule.fail or turn.calls[at].failed else 'ends'}"
        for at in schedule.order
    ]
    if schedule.interrupt_after is not None:
        steps.insert(schedule.interrupt_after, "the turn is interrupted")
    if schedule.deny is not None:
        steps.append(f"{names[schedule.deny]} is denied")
    if len(steps) > 12:
        steps[5:-5] = [count(len(steps) - 10, "more step")]
    return ", then ".join(steps) or "any order"
