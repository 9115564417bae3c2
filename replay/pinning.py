"""Pin: keep a turn or a conversation as a regression test of the user's own tools and policy."""

import re
import textwrap
from collections.abc import Sequence
from pathlib import Path
from typing import Final, NamedTuple, cast

from msgspec import structs

from ..model import TurnRecord
from ..model.findings import Finding, check_conversation, worst_first
from ..model.report.verdict import verdict_of
from ..model.text import printable
from ..model.wording import short_id, shorten
from .app import App
from .changes import Changes
from .conversation_whatif import what_if_conversation
from .guards import GUARDED_RULES, REPEAT_RULES
from .rerunning import (
    ConversationRerun,
    PinError,
    Rerun,
    as_fixture,
    fixture_text,
    rerun,
    rerun_conversation,
)
from .whatif import what_if

_CURED_BY_PLANNED: Final = {"write_after_failure", "unmet_requirement"}
_LINE: Final = 88
_TEST: Final = '''\
"""{title}, rescheduled under today's tools and policy. No handler runs."""

from pathlib import Path

from turnscope.replay import {function}


def test_{topic}({parameter}):
{comment}
    fixture = Path(__file__).with_suffix(".json")
    {subject} = {function}(fixture, {arguments})

{assertions}
'''
HOW_TO_GUARD: Final = (
    "A repeat is guarded if it is skipped, if it now needs approval, or if its tool is idempotent "
    "and the call gets no new IdempotencyKey."
)


class Pin(NamedTuple):
    test: Path
    fixture: Path
    policy: str
    """The policy under which the test's expectations were worked out."""
    expected: Rerun | ConversationRerun
    today: Rerun | ConversationRerun | None
    """`None` without an app to try it on."""
    repeats: Sequence[str] = ()
    """The calls that must not take effect, by turn and position."""

    @property
    def passes_now(self) -> bool | None:
        return None if self.today is None else self.today == self.expected


def pin(
    recorded: TurnRecord | Sequence[TurnRecord],
    test: Path,
    *,
    app: str | None = None,
    fix: Changes | None = None,
) -> Pin:
    """Write a pytest for a turn or a conversation to `test`, and its fixture beside it.

    The test expects all to go as recorded, except as `fix` changes it, and no write to take effect
    twice. If `fix` names no policy and a write would still follow a failure, it expects what
    `planned` does. `app` is the `module:attribute` to be tested; without one, the test asks for a
    fixture named `executor`. Neither file may exist.
    """
    records = [recorded] if isinstance(recorded, TurnRecord) else recorded
    if not records:
        raise PinError("the conversation has no turns")
    if running := [record for record in records if record.status == "running"]:
        raise PinError(f"turn {short_id(running[0].id)} is still running; pin it once it has ended")
    if test.suffix != ".py":
        raise PinError(f"the test's file name must end in .py: {test}")
    if taken := [path for path in (test, test.with_suffix(".json")) if path.exists()]:
        raise PinError(f"{taken[0]} exists already; remove it, or choose another file")
    turns = [*map(as_fixture, records)]
    today = App.of(app) if app else None
    fix = structs.replace(fix or Changes(), app=today)
    repeats = _repeats(turns, fix)
    fix = structs.replace(fix, app=today and _app_for_missing_tags(turns, today))
    draft = _Draft(turns, fix, repeats, whole=bool(repeats) or recorded is records)
    draft.write(test, app)
    fixture, now = test.with_suffix(".json"), None
    if today:
        whole = isinstance(draft.expected, ConversationRerun)
        now = (
            rerun_conversation(fixture, today, repeats=[*repeats])
            if whole
            else rerun(fixture, today)
        )
    return Pin(test, fixture, draft.policy, draft.expected, now, [*repeats])


def spans_turns(turns: Sequence[TurnRecord], fix: Changes) -> bool:
    """Whether a test of the last of these turns would miss its fault without the others."""
    rules = {found.rule for view in _views(turns, fix) for found in check_conversation(view)[-1]}
    return bool(fix.requires or rules & {*GUARDED_RULES})


def _views(turns: Sequence[TurnRecord], fix: Changes) -> list[Sequence[TurnRecord]]:
    """As recorded and under today's tags, since a new `identity` can reveal a repeat."""
    return [turns, [*map(fix.retagged, turns)]] if fix.app or fix.tools else [turns]


def _repeats(turns: Sequence[TurnRecord], fix: Changes) -> dict[str, Finding]:
    """The first repeat of each tool's write, by turn and position."""
    if fix.fail or fix.succeed:  # the model would have seen another result, and not tried again
        return {}
    found = sorted(
        (
            ((number, position), finding)
            for view in _views(turns, fix)
            for number, findings in enumerate(check_conversation(view), 1)
            for finding in findings
            if finding.rule in REPEAT_RULES
            for position in finding.positions
        ),
        key=lambda each: each[0],
    )
    firsts: dict[str, tuple[str, Finding]] = {}
    for (number, position), finding in found:
        tool = turns[number - 1].calls[position].name
        firsts.setdefault(tool, (f"{number}:{position}", finding))
    return dict(firsts.values())


def _app_for_missing_tags(turns: Sequence[TurnRecord], today: App) -> App | None:
    """The code under test must not decide what is expected, except for unrecorded tags."""
    observed = [turn for turn in turns if turn.policy is None and turn.calls]
    for turn in observed:
        for call, now in zip(turn.calls, Changes(app=today).retagged(turn).calls, strict=True):
            if now.arrival.defect and not call.arrival.defect and not call.failed:
                raise PinError(
                    f"an imported turn takes its tags from the app, which rejects call "
                    f"#{call.position} ({now.arrival.defect}), to {shorten(call.name, 64)}"
                )
    return App(today.toolbox) if observed else None


class _Draft:
    """A test before it is written."""

    def __init__(
        self, turns: list[TurnRecord], fix: Changes, repeats: dict[str, Finding], *, whole: bool
    ) -> None:
        """Unless it is of the `whole` conversation, it is of the one turn."""
        self._turns, self._repeats, self._whole = turns, repeats, whole
        recorded = next((turn.policy for turn in reversed(turns) if turn.policy), None)
        self.expected, left = self._expect(structs.replace(fix, policy=fix.policy or recorded))
        if fix.policy is None and left & _CURED_BY_PLANNED:
            self.expected, left = self._expect(structs.replace(fix, policy="planned"))
        found = worst_first(each for findings in check_conversation(turns) for each in findings)
        cured = [each for each in found if each.severity != "info" and each.rule not in left]
        self._fault = next(iter([*repeats.values(), *cured]), None)

    def _expect(self, fix: Changes) -> tuple[Rerun | ConversationRerun, set[str]]:
        """Also gives the rules that are still broken."""
        self.policy = fix.policy_for(self._turns[-1]).name
        if not self._whole:
            result = what_if(self._turns[0], fix)
            self._unchanged = Rerun.of(result.simulated) == Rerun.of(self._turns[0])
            return Rerun.of(result.simulated), {each.rule for each in result.diff.after.findings}
        whole = what_if_conversation(self._turns, fix)
        self._unchanged = whole.departure is None
        expected = ConversationRerun.of(whole, [*self._repeats])
        left = {each.rule for turn in whole.turns for each in turn.diff.after.findings}
        return expected._replace(unguarded=[]) if self._repeats else expected, left

    def write(self, test: Path, app: str | None) -> None:
        logs = b",\n".join(map(fixture_text, self._turns))
        try:
            test.parent.mkdir(parents=True, exist_ok=True)
            test.with_suffix(".json").write_bytes((b"[%b]\n" if self._whole else b"%b\n") % logs)
            test.write_text(self._source(app), encoding="utf-8")
        except OSError as error:
            raise PinError(f"cannot write {test}: {error}") from None

    def _source(self, app: str | None) -> str:
        """Recorded text goes in only as string literals, or behind a comment sign."""
        last, fault = self._turns[-1], self._fault
        turn = re.sub(r"\W", "", short_id(last.id))
        subject = "conversation" if self._whole else "turn"
        topic = "schedule_is_unchanged" if self._unchanged else "schedule_is_as_intended"
        headline = fault.message if fault and self._whole else verdict_of(last).headline
        notes = [f"As recorded: {printable(shorten(headline, 160))}"]
        arguments = _literal(app) if app else "executor"
        if self._repeats:
            notes.append(HOW_TO_GUARD)
            arguments += f", repeats={_literal([*self._repeats])}"
        asserted = zip(self.expected._fields, self.expected, strict=True)
        return _TEST.format(
            title=f"Turns up to {turn}" if self._whole else f"Turn {turn}",
            function="rerun_conversation" if self._whole else "rerun",
            topic=f"no_{fault.rule}" if fault else topic,
            parameter="" if app else "executor",
            comment="\n".join(
                f"    # {line}" for note in notes for line in textwrap.wrap(note, _LINE - 6)
            ),
            subject=subject,
            arguments=arguments,
            assertions="\n".join(
                _assertion(f"{subject}.{field}", values)
                for field, values in reversed([*asserted])
                if values is not None
            ),
        )


def _assertion(subject: str, values: Sequence[object]) -> str:
    start = f"    assert {subject} == "
    if len(line := start + _literal(values)) <= _LINE:
        return line
    return "".join([start, "[\n", *(f"        {_literal(value)},\n" for value in values), "    ]"])


def _literal(value: object) -> str:
    """`repr`, but with the double quotes that formatters prefer."""
    if isinstance(value, str):
        quoted = repr(value)
        return quoted if '"' in value else f'"{quoted[1:-1]}"'
    assert isinstance(value, list | tuple)
    items = ", ".join(map(_literal, cast("Sequence[object]", value)))
    return f"[{items}]" if isinstance(value, list) else f"({items})"
