"""A user's own rules and silences, and what they find in a conversation."""

import traceback
from collections.abc import Callable, Iterable, Iterator, Sequence
from difflib import get_close_matches
from pathlib import Path
from typing import Any, Final, cast

from .conversation import Conversation, ConversationCall
from .errors import TurnscopeError
from .events import RecordedFinding, RulesChecked
from .findings import RULES, Case, Rule, facts_of
from .findings.definition import audible
from .text import well_formed
from .turn import CallRecord, TurnRecord
from .wording import shorten

RULE_RAISED: Final = "rule_raised"
"""The name of the finding that reports a user's rule that raised."""

_LONGEST_MESSAGE: Final = 2000
_NOTHING: Final = RulesChecked(None)
_FIX_THE_RULE: Final = "Correct the rule. Until then, it may miss what it looks for."


class RuleError(TurnscopeError, ValueError):
    """A rule or a silence cannot be used."""


class Rulebook:
    """`silence` holds rule names, each alone or as `rule:tool`.

    `on_error` gets each exception that a rule raises, and the sentence of the finding it becomes.
    """

    def __init__(
        self,
        rules: Iterable[Rule] = (),
        silence: Iterable[str] = (),
        on_error: Callable[[Rule, Exception, str], object] | None = None,
    ) -> None:
        self.rules = tuple({id(rule): rule for rule in rules}.values())
        self.silenced = (silence,) if isinstance(silence, str) else tuple(silence)
        self._on_error = on_error
        names = [*RULES, RULE_RAISED]
        for rule in self.rules:
            if type(rule) is not Rule:
                raise RuleError(f"{rule!r} is not a rule; decorate the function with @rule(...)")
            if rule.name in names:
                raise RuleError(f"there is already a rule named {rule.name}; rename the function")
            names.append(rule.name)
        for name in (entry.partition(":")[0] for entry in self.silenced):
            if name not in names:
                hint = "".join(f"; did you mean {n}?" for n in get_close_matches(name, names, 1))
                raise RuleError(f"cannot silence {name!r}, as there is no such rule{hint}")

    def __bool__(self) -> bool:
        return bool(self.rules or self.silenced)

    @property
    def spans_turns(self) -> bool:
        return any(rule.scope != "turn" for rule in self.rules)

    def check(
        self, conversation: Conversation, turns: Sequence[TurnRecord]
    ) -> dict[str, RulesChecked]:
        """For each of these turns of the conversation, the event that records its findings."""
        found: dict[str, list[RecordedFinding]] = {turn.id: [] for turn in turns}
        for rule in self.rules:
            for subject in _subjects(rule, conversation, turns):
                turn_id = subject.id if isinstance(subject, TurnRecord) else turns[-1].id
                by_turn: dict[str, list[Case]] = {}
                try:
                    for case in _cases(rule, subject, turn_id, conversation):
                        by_turn.setdefault(case.turn_id, []).append(case)
                except Exception as error:
                    found[turn_id].append(self._raised(rule, error))
                for turn_id in by_turn.keys() & found.keys():
                    tools = [call.name for call in conversation.turn(turn_id).calls]
                    if cases := audible(rule.name, by_turn[turn_id], self.silenced, tools):
                        found[turn_id].append(_recorded(rule, cases))
        return {at: RulesChecked(None, tuple(own), self.silenced) for at, own in found.items()}

    def recheck(self, conversation: Conversation) -> list[TurnRecord]:
        """Apply the rules to stored turns, and return the turns whose record this changed.

        What was found or silenced as a turn ran still holds, but for the rules that run again.
        """
        again = {rule.name for rule in self.rules}
        changed: list[TurnRecord] = []
        for turn_id, new in self.check(conversation, conversation.all_turns).items():
            turn = conversation.turn(turn_id)
            checks = (event for event in turn.events if type(event) is RulesChecked)
            live = next((event for event in checks if event.at is not None), _NOTHING)
            findings = (*(f for f in live.findings if f.rule not in again), *new.findings)
            silenced = tuple(dict.fromkeys(live.silenced + new.silenced))
            latest = turn.rules_checked or _NOTHING
            if (findings, silenced) != (latest.findings, latest.silenced):
                turn.apply(RulesChecked(None, findings, silenced))
                changed.append(turn)
        return changed

    def _raised(self, rule: Rule, error: Exception) -> RecordedFinding:
        frames = traceback.extract_tb(error.__traceback__)
        frame = next((f for f in frames if f.name == rule.name), None)
        where = f" in line {frame.lineno} of {Path(frame.filename).name}" if frame else ""
        what = shorten(well_formed(traceback.format_exception_only(error)[-1]), 200)
        message = f"The rule {rule.name} raised{where}: {what}"
        if self._on_error:
            self._on_error(rule, error, message)
        return RecordedFinding(RULE_RAISED, "warning", (), message, _FIX_THE_RULE)


def _subjects(
    rule: Rule, conversation: Conversation, turns: Sequence[TurnRecord]
) -> Sequence[object]:
    if rule.scope == "facts":
        return [[facts_of(turn) for turn in conversation.all_turns]]
    return turns if rule.scope == "turn" else [conversation]


def _cases(rule: Rule, subject: object, turn_id: str, conversation: Conversation) -> Iterator[Case]:
    """What the rule yields, as cases. Those that name no turn belong to `turn_id`."""
    given: Any = rule.check(subject)
    returned_one = type(given) in (str, tuple, Case)
    for each in cast(Iterable[object], [given] if returned_one and given else given or ()):
        match each:
            case Case():
                case = each._replace(turn_id=each.turn_id or turn_id)
            case str():
                case = Case((), each, turn_id=turn_id)
            case (ConversationCall() as call, str(message)):
                case = Case((call.record.position,), message, turn_id=call.turn.id)
            case (CallRecord() as record, str(message)):
                case = Case((record.position,), message, turn_id=conversation.turn_of(record).id)
            case _:
                raise TypeError(f"a rule yields a sentence, or a call and a sentence, not {each!r}")
        calls = range(len(conversation.turn(case.turn_id).calls))
        if not all(position in calls for position in case.positions):
            raise IndexError(f"its turn has no calls at the positions {case.positions}")
        yield case


def _recorded(rule: Rule, cases: list[Case]) -> RecordedFinding:
    found = rule.finding(cases)
    message = well_formed(found.message[:_LONGEST_MESSAGE])
    return RecordedFinding(found.rule, found.severity, found.positions, message, found.fix)
