"""`turnscope check`: an exit code for CI, from the findings of stored turns."""

import sys
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, Final, cast

from cyclopts import Parameter

from ...model import Event
from ...model.conversation import Conversation
from ...model.findings import RULES, Finding, Severity
from ...model.report.tally import Flagged, Tally, at_least, judge
from ...model.rulebook import Rulebook
from ...model.text import printable
from ...model.wording import count
from ...storage import Store, TurnFilter
from ...storage.query.filters import FILTERS
from ..options import NO_FILTERS, Filters, FullOption, JsonOption, StoreOption, UsageError
from ..output import print_json
from ..reports.check import headline_of, junit_xml, print_check
from ..reports.page import Page
from ..rule_files import load_rules

_SAVED_AT_ONCE: Final = 2000

Repeated = Annotated[list[str] | None, Parameter(consume_multiple=False)]


def run(
    *,
    rules: Repeated = None,
    silence: Repeated = None,
    save: Annotated[bool, Parameter(show_default=False)] = False,
    baseline: Repeated = None,
    tolerance: float = 0,
    junit: Path | None = None,
    full: FullOption = False,
    filters: Filters = NO_FILTERS,
    store: StoreOption = None,
    json: JsonOption = False,
) -> int:
    """Exit with 1 if the turns hold a finding of severity error, or of --severity or worse.

    With a baseline, exit with 1 only if such findings are more frequent than there. Exit with 2 if
    no turn matches or one of your rules raises.

    Parameters
    ----------
    rules
        Also apply your own rules, from a Python file or a module. May be repeated.
    silence
        Ignore a rule, as RULE or RULE:TOOL. May be repeated.
    save
        Store what --rules and --silence come to, in place of any earlier --save, so that the other
        commands and the TUI show it.
    baseline
        Compare with the turns that the filters take once KEY=VALUE is changed. KEY is a filter such
        as model, an attribute such as deploy, or store. May be repeated.
    tolerance
        How many more findings of a rule than the baseline has to accept, per 100 conversations.
    junit
        Also write JUnit XML to this file, with a test case for each rule.
    """
    if not tolerance >= 0 or (tolerance and not baseline):
        raise UsageError("--tolerance takes a number of 0 or more, and goes with --baseline")
    raised: dict[str, str] = {}
    own = [rule for source in rules or () for rule in load_rules(source)]
    rulebook = Rulebook(own, silence or (), lambda rule, _, why: raised.setdefault(rule.name, why))
    given = filters.to_filter()
    threshold = cast(Severity, given.severity or "error")
    source, turns = Store(store), replace(given, severity=None)
    matching = _matching(source, turns, "the filters")
    before = None
    if baseline:
        other_store, other_turns = _baseline(source, turns, baseline)
        others = _matching(other_store, other_turns, "the baseline")
        if other_store is source and (shared := len(matching.keys() & others.keys())):
            raise UsageError(
                f"the filters and the baseline share {count(shared, 'turn')}; narrow them, as in "
                "`--model NEW --baseline model=OLD`"
            )
        before = _tally(other_store, other_turns, others, rulebook, save=False)
    tally = _tally(source, turns, matching, rulebook, save=save)
    results = judge(tally, threshold, before, tolerance)
    headline = headline_of(results, tally, before, threshold, [*raised])
    failed = any(result.failed for result in results)
    if junit:
        names = [r.name for r in (*own, *RULES.values()) if at_least(r.severity, threshold)]
        _write(junit, junit_xml(results, (n for n in names if n not in rulebook.silenced), raised))
    if json:
        print_json(
            {
                "passed": not (failed or raised),
                "headline": headline,
                **_sizes(tally),
                "baseline": before and _sizes(before),
                "rules": results,
            }
        )
    else:
        print_check(Page(full=full), headline, results, passed=not (failed or raised))
    for message in raised.values():
        print(f"turnscope: {printable(message)}", file=sys.stderr)
    return 1 if failed else 2 if raised else 0


def _baseline(store: Store, turns: TurnFilter, changes: list[str]) -> tuple[Store, TurnFilter]:
    for change in changes:
        key, is_pair, value = change.partition("=")
        if not is_pair:
            raise UsageError(f"--baseline takes KEY=VALUE, such as model=NAME, not {change!r}")
        if key == "store":
            store = Store(value, read_only=True)
        elif key in FILTERS and key not in ("attributes", "severity", *(turns.attributes or ())):
            turns = replace(turns, **{key: value or None})
        else:
            turns = replace(turns, attributes={**(turns.attributes or {}), key: value})
    return store, turns


def _matching(store: Store, turns: TurnFilter, side: str) -> dict[str, str | None]:
    """Each matching turn's conversation, by the turn's ID."""
    query = "SELECT turn_id, conversation_id FROM turns JOIN matching USING (turn_id)"
    _, rows = store.sql(query, filter=turns)
    if not rows:
        raise UsageError(f"no turn in {store.folder} matches {side}, so nothing was checked")
    return dict(cast(list[tuple[str, str | None]], rows))


def _tally(
    store: Store, turns: TurnFilter, matching: dict[str, str | None], book: Rulebook, *, save: bool
) -> Tally:
    findings = _rechecked(store, turns, book, save) if book or save else _stored(store, turns)
    flagged = [
        Flagged(turn_id, matching[turn_id], finding)
        for turn_id, finding in findings
        if turn_id in matching
    ]
    conversations = {conversation or turn_id for turn_id, conversation in matching.items()}
    return Tally(len(matching), len(conversations), flagged)


def _stored(store: Store, turns: TurnFilter) -> Iterator[tuple[str, Finding]]:
    query = """
        SELECT turn_id, rule, severity, positions, message, fix
        FROM findings JOIN matching USING (turn_id) JOIN turns USING (turn_id)
        ORDER BY started_at, turn_id
    """
    for turn_id, rule, severity, positions, message, fix in store.sql(query, filter=turns)[1]:
        yield turn_id, Finding(rule, severity, tuple(positions), message, fix)


def _rechecked(
    store: Store, turns: TurnFilter, rulebook: Rulebook, save: bool
) -> Iterator[tuple[str, Finding]]:
    seen: set[str] = set()  # a sub-agent's turn comes with its parent's conversation and its own
    unsaved: list[list[Event]] = []
    for stored in store.whole_conversations(turns):
        conversation = Conversation(stored.id, stored.all_turns)
        changed = rulebook.recheck(conversation)
        if save:
            unsaved += (turn.events for turn in changed if turn.closed)
        if len(unsaved) >= _SAVED_AT_ONCE:
            store.add(unsaved)
            unsaved = []
        for turn_id, findings in conversation.findings.items():
            if turn_id not in seen:
                seen.add(turn_id)
                yield from ((turn_id, finding) for finding in findings)
    if unsaved:
        store.add(unsaved)


def _sizes(tally: Tally) -> dict[str, Any]:
    return {"turns": tally.turns, "conversations": tally.conversations}


def _write(path: Path, content: bytes) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
    except OSError as error:
        raise UsageError(f"cannot write {path}: {error.strerror}") from None
