"""Which turns to take, as one value that the command line, the TUI and programs share."""

import json
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Final, get_args

from ...model import Outcome
from ...model.events import Origin
from ...model.findings import RULES
from ...model.text import well_formed
from ...model.turn import FAILED
from ..errors import QueryError

_EPOCH: Final = datetime.fromtimestamp(0, UTC)
_UNIT_SECONDS: Final = {"s": 1, "m": 60, "min": 60, "h": 3600, "d": 86400, "w": 604800}
CHOICES: Final = {
    "outcome": (*get_args(Outcome), "failed"),
    "finding": (*RULES, "any"),
    "origin": get_args(Origin),
    "status": ("running", "complete", "incomplete", "lost"),
}
_TURN_COLUMNS: Final = ("model", "host", "policy", "origin", "status")
_TURN_IDS: Final = ("turn_id", "trace_id", "response_id")
_CALL_IDS: Final = ("call_id", "original_id")


@dataclass(frozen=True)
class TurnFilter:
    """A turn must meet every condition given. `tool`, `outcome` and `reason` must fit one call."""

    since: datetime | timedelta | str | None = None
    """A time (UTC, if it has no zone), or how long ago: `timedelta(hours=2)`, `"2h"`."""
    until: datetime | timedelta | str | None = None
    tool: str | None = None
    outcome: str | None = None
    """An outcome, or `failed` for `error`, `timeout` and `cancelled`."""
    reason: str | None = None
    finding: str | None = None
    """A rule's name, or `any`."""
    model: str | None = None
    conversation: str | None = None
    host: str | None = None
    policy: str | None = None
    origin: str | None = None
    attributes: Mapping[str, object] | None = None
    id: str | None = None
    """The start of a turn, response, call or trace ID."""
    text: str | None = None
    """Found in any case, in IDs, names, arguments, outputs, errors or the assistant's part."""
    status: str | None = None

    def __post_init__(self) -> None:
        for name, choices in CHOICES.items():
            if (value := getattr(self, name)) is not None and value not in choices:
                raise QueryError(f"unknown {name} {value!r}; use one of {', '.join(choices)}")
        for moment in (self.since, self.until):
            if moment is not None:
                microseconds(moment)


class Conditions:
    """SQL over `data.turns`. Every value is a parameter, never part of the text."""

    def __init__(self, turns: TurnFilter | None = None) -> None:
        self._clauses: list[str] = []
        self.parameters: list[object] = []
        if turns:
            self._add_filter(turns)

    def __str__(self) -> str:
        return " AND ".join(f"({clause})" for clause in self._clauses) or "true"

    def add(self, clause: str) -> "Conditions":
        self._clauses.append(clause)
        return self

    def bind(self, value: object) -> str:
        self.parameters.append(well_formed(value) if isinstance(value, str) else value)
        return f"${len(self.parameters)}"

    def add_id(self, test: Callable[[str], str]) -> "Conditions":
        """`test` gives the condition for one ID column."""
        calls = _with("all_calls", " OR ".join(map(test, _CALL_IDS)))
        return self.add(" OR ".join([*map(test, _TURN_IDS), calls]))

    def _add_filter(self, turns: TurnFilter) -> None:
        bind = self.bind
        if turns.since is not None:
            self.add(f"listed_at >= {bind(microseconds(turns.since))}")
        if turns.until is not None:
            self.add(f"listed_at < {bind(microseconds(turns.until))}")
        for column in _TURN_COLUMNS:
            if (value := getattr(turns, column)) is not None:
                self.add(f"{column} = {bind(value)}")
        if turns.conversation is not None:
            self.add(f"conversation_id = {bind(turns.conversation)}")
        for key, value in (turns.attributes or {}).items():
            pointer = "/" + key.replace("~", "~0").replace("/", "~1")
            text = value if isinstance(value, str) else json.dumps(value, separators=(",", ":"))
            self.add(f"json_extract_string(attributes, {bind(pointer)}) = {bind(text)}")
        if turns.finding is not None:
            rule = "true" if turns.finding == "any" else f"rule = {bind(turns.finding)}"
            self.add(_with("findings", rule))
        if turns.id:
            prefix = bind(turns.id)
            self.add_id(lambda column: f"starts_with({column}, {prefix})")
        if turns.text:
            self._add_text(turns.text)
        self._add_call(turns)

    def _add_call(self, turns: TurnFilter) -> None:
        tests = [
            f"outcome IN {tuple(sorted(FAILED))}"
            if (column, value) == ("outcome", "failed")
            else f"{column} = {self.bind(value)}"
            for column in ("tool", "outcome", "reason")
            if (value := getattr(turns, column)) is not None
        ]
        if tests:
            self.add(_with("all_calls", " AND ".join(tests)))

    def _add_text(self, text: str) -> None:
        # Arguments and outputs are often JSON, in which the text is spelled with escapes.
        spellings = {text, *(json.dumps(text, ensure_ascii=a)[1:-1] for a in (True, False))}
        literals = (re.sub(r"[!-/:-@\[-`{-~]", r"\\\g<0>", spelling) for spelling in spellings)
        pattern = self.bind("(?i)" + "|".join(literals))

        def found(*columns: str) -> str:
            return " OR ".join(f"regexp_matches({column}, {pattern})" for column in columns)

        in_turn = found(*_TURN_IDS, "conversation_id", "model", "host", "error", "attributes")
        in_calls = found(*_CALL_IDS, "tool", "arguments", "output", "error", "traceback")
        elsewhere = f"""
            SELECT seq FROM data.all_calls WHERE {in_calls}
            UNION ALL SELECT seq FROM data.all_logs WHERE {found("assistant")}
            UNION ALL SELECT seq FROM data.findings WHERE {found("rule")}
        """
        self.add(f"{in_turn} OR seq IN ({elsewhere})")


def _with(table: str, condition: str) -> str:
    return f"seq IN (SELECT seq FROM data.{table} WHERE {condition})"


def parse_duration(text: str) -> timedelta:
    """Reads `90s`, `15m`, `2h`, `7d`, `4w`, or a sum such as `1h30m`."""
    part = rf"([0-9]{{1,6}}(?:\.[0-9]+)?) ?({'|'.join(sorted(_UNIT_SECONDS, reverse=True))}) ?"
    if not re.fullmatch(f"(?:{part})+", text):
        raise QueryError(f"cannot read the duration {text!r}; write it like 30m, 12h or 7d")
    return timedelta(seconds=sum(float(n) * _UNIT_SECONDS[u] for n, u in re.findall(part, text)))


def microseconds(moment: datetime | timedelta | str) -> int:
    """Since the epoch."""
    try:
        if isinstance(moment, str):
            is_date = re.match(r"[0-9]{4}-", moment)
            moment = datetime.fromisoformat(moment) if is_date else parse_duration(moment)
        since_epoch = (
            datetime.now(UTC) - _EPOCH - moment
            if isinstance(moment, timedelta)
            else moment.replace(tzinfo=moment.tzinfo or UTC) - _EPOCH
        )
    except (ValueError, OverflowError, QueryError):
        raise QueryError(
            f"cannot read the time {str(moment)!r}; write 2h, 2027-01-31 or 2027-01-31T14:05"
        ) from None
    return since_epoch // timedelta(microseconds=1)


def as_datetime(since_epoch: int) -> datetime:
    return _EPOCH + timedelta(microseconds=since_epoch)
