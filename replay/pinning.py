"""Pin: keep a recorded turn as a regression test of the user's own tools and policy."""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Final, NamedTuple, Self, cast

import msgspec
from msgspec import structs

from ..model import CallFinished, Event, TurnClosed, TurnOpened, TurnRecord, TurnscopeError
from ..model.findings import check_turn
from ..model.report.verdict import verdict_of
from ..model.text import printable
from ..model.wording import short_id, shorten
from ..storage import TurnRedactor
from .app import App, AppLike
from .changes import Changes
from .whatif import starts_and_ends, what_if

_LINE: Final = 88
_TEST: Final = '''\
"""Turn {turn}, rescheduled under today's tools and policy. No handler runs."""

from pathlib import Path

from turnscope.replay import rerun


def test_{topic}({parameter}):
    # As recorded: {headline}
    turn = rerun(Path(__file__).with_suffix(".json"), {app})

{assertions}
'''


class PinError(TurnscopeError):
    pass


class Rerun(NamedTuple):
    """How a turn goes, in the terms that a pinned test asserts."""

    groups: list[list[str]]
    order: list[str]
    """Each handler's start and end, as they happen."""
    outcomes: list[tuple[str, ...]]
    """In call order: the tool, the outcome, and the reason if there is one."""
    findings: list[str]
    """The rules broken, except those of severity `info`."""

    @classmethod
    def of(cls, turn: TurnRecord) -> Self:
        groups: dict[int | None, list[str]] = {}
        for call in turn.calls:
            groups.setdefault(call.group, []).append(call.name)
        steps = [(at, step if step == "start" else "end") for at, step in starts_and_ends(turn)]
        return cls(
            list(groups.values()),
            [f"{step} {turn.calls[position].name}" for position, step in steps],
            [tuple(filter(None, (call.name, call.outcome, call.reason))) for call in turn.calls],
            [finding.rule for finding in check_turn(turn) if finding.severity != "info"],
        )


class Pin(NamedTuple):
    test: Path
    fixture: Path
    policy: str
    """The policy under which the test's expectations were worked out."""
    expected: Rerun
    today: Rerun | None
    """`None` without an app to try it on."""

    @property
    def passes_now(self) -> bool | None:
        return None if self.today is None else self.today == self.expected


def rerun(fixture: str | os.PathLike[str], app: AppLike) -> Rerun:
    """Schedule a pinned turn under today's tools and policy. No handler runs."""
    try:
        text = Path(fixture).read_text(encoding="utf-8-sig")
        record = TurnRecord.from_events(msgspec.json.decode(text, type=list[Event]))
    except (OSError, ValueError, LookupError) as error:
        raise PinError(f"{fixture} is not a pinned turn: {error}") from None
    record.mark_recorder_gone()
    return Rerun.of(what_if(record, Changes(app=App.of(app))).simulated)


def pin(
    record: TurnRecord, test: Path, *, app: str | None = None, fix: Changes | None = None
) -> Pin:
    """Write a pytest to `test`, and its fixture beside it. Neither may exist.

    The test expects the turn to go as recorded, except as `fix` changes it. If `fix` names no
    policy and a write would still follow a failure, it expects what `planned` does. `app` is the
    `module:attribute` to be tested; without one, the test asks for a fixture named `executor`.
    """
    if record.status == "running":
        raise PinError("the turn is still running; pin it once it has ended")
    fixture = test.with_suffix(".json")
    if test.suffix != ".py":
        raise PinError(f"the test's file name must end in .py: {test}")
    if taken := [path for path in (test, fixture) if path.exists()]:
        raise PinError(f"{taken[0]} exists already; remove it, or choose another file")
    events = _fixture_events(record)
    kept = TurnRecord.from_events(events)
    kept.mark_recorder_gone()
    today = App.of(app) if app else None
    fix = structs.replace(fix or Changes(), app=today and _app_for_missing_tags(kept, today))
    fixed = what_if(kept, fix).simulated
    if fix.policy is None and "write_after_failure" in Rerun.of(fixed).findings:
        fix = structs.replace(fix, policy="planned")
        fixed = what_if(kept, fix).simulated
    expected = Rerun.of(fixed)
    try:
        test.parent.mkdir(parents=True, exist_ok=True)
        fixture.write_bytes(b"[\n%b\n]\n" % b",\n".join(map(msgspec.json.encode, events)))
        test.write_text(_test_source(record, app, expected), encoding="utf-8")
    except OSError as error:
        raise PinError(f"cannot write {test}: {error}") from None
    return Pin(
        test, fixture, fix.policy_for(record).name, expected, today and rerun(fixture, today)
    )


def _app_for_missing_tags(record: TurnRecord, today: App) -> App | None:
    """The code under test must not decide what is expected, except for unrecorded tags."""
    if record.policy:
        return None
    revised = TurnRecord.from_events(today.revise(record).log)
    for call, now in zip(record.calls, revised.calls, strict=True):
        if now.arrival.defect and not call.arrival.defect:
            raise PinError(
                f"an imported turn takes its tags from the app, which rejects call "
                f"#{call.position} ({now.arrival.defect})"
            )
    return App(today.toolbox)


def _fixture_events(record: TurnRecord) -> Sequence[Event]:
    """A fixture goes into version control, so it holds no more than scheduling needs."""
    opened = record.opened
    events: list[Event] = [
        TurnOpened(opened.at, record.id, opened.started_at, record.policy, origin=opened.origin)
    ]
    for event in record.events[1:]:
        if isinstance(event, CallFinished):
            event = structs.replace(event, traceback=None)
        elif isinstance(event, TurnClosed):
            event = TurnClosed(event.at, incomplete=event.incomplete)
        events.append(event)
    return TurnRedactor().redact(events)


def _test_source(record: TurnRecord, app: str | None, expected: Rerun) -> str:
    """Recorded text goes in only as string literals, or on one line behind a comment sign."""
    verdict = verdict_of(record)
    cured = [found.rule for found in verdict.findings if found.rule not in expected.findings]
    topic = "schedule_is_unchanged" if expected == Rerun.of(record) else "schedule_is_as_intended"
    return _TEST.format(
        turn=re.sub(r"\W", "", short_id(record.id)),
        topic=f"no_{cured[0]}" if verdict.severity and cured else topic,
        parameter="" if app else "executor",
        headline=printable(shorten(verdict.headline, 160)),
        app=_literal(app) if app else "executor",
        assertions="\n".join(map(_assertion, reversed(Rerun._fields), reversed(expected))),
    )


def _assertion(field: str, values: Sequence[object]) -> str:
    start = f"    assert turn.{field} == "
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
