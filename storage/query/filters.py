"""Which turns to take, as one value that the command line, the TUI and programs share.

Each filter is one field of `TurnFilter`, with its help, its choices and its SQL. The command line's
options and the TUI's filter box are built from `FILTERS`.
"""
# ruff: noqa: RUF009 (`_filter` gives a `field`)

import json
import re
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field, fields
from datetime import UTC, datetime, timedelta
from difflib import get_close_matches
from typing import Any, Final, NamedTuple, Self, get_args

from ...model import Outcome
from ...model.events import Origin
from ...model.findings import RULES, SEVERITIES, Severity
from ...model.text import well_formed
from ...model.turn import FAILED
from ..errors import QueryError

_EPOCH: Final = datetime.fromtimestamp(0, UTC)
_UNIT_SECONDS: Final = {"s": 1, "m": 60, "min": 60, "h": 3600, "d": 86400, "w": 604800}
_DAYS_AGO: Final = {"today": 0, "yesterday": 1}
_TURN_IDS: Final = ("turn_id", "trace_id", "response_id")
_CALL_IDS: Final = ("call_id", "original_id")
_SHORTEST_ID_PART: Final = 8

Bind = Callable[[object], str]
"""Makes a value a parameter of the query, and gives its placeholder."""


class FilterSpec(NamedTuple):
    help: str
    sql: Callable[[Any, Bind], str]
    """Gives the condition on `data.turns` for a value."""
    choices: Collection[str] = ()
    """The only values that it takes, if they are few."""
    of_call: bool = False
    """Whether the condition is on `data.calls`. One call must meet all such conditions."""
    example: str = ""


def _filter(*spec: Any, **options: Any) -> Any:
    return field(default=None, metadata={"spec": FilterSpec(*spec, **options)})


def _equals(column: str) -> Callable[[str, Bind], str]:
    return lambda value, bind: f"{column} = {bind(value)}"


def _listed(comparison: str) -> Callable[[str, Bind], str]:
    return lambda moment, bind: f"listed_at {comparison} {bind(microseconds(moment))}"


def _has_row(table: str, condition: str) -> str:
    return f"seq IN (SELECT seq FROM data.{table} WHERE {condition})"


def _has_outcome(outcome: str, bind: Bind) -> str:
    return f"outcome IN ({', '.join(map(bind, FAILED if outcome == 'failed' else [outcome]))})"


def _has_finding(rule: str, bind: Bind) -> str:
    # A user's rule may have any name, but one so near a built-in rule's is a typing mistake.
    if rule not in (*RULES, "any"):
        begun = [name for name in RULES if name.startswith(rule)]
        if near := begun or get_close_matches(rule, RULES, 1, 0.9):
            raise QueryError(f"unknown finding {rule!r}; did you mean {' or '.join(near)}?")
    return _has_row("findings", "true" if rule == "any" else f"rule = {bind(rule)}")


def _has_severity(least: Severity, bind: Bind) -> str:
    wanted = SEVERITIES[: SEVERITIES.index(least) + 1]
    return _has_row("findings", f"severity IN ({', '.join(map(bind, wanted))})")


def attribute_text(key: str, bind: Bind) -> str:
    """SQL for the value of a turn's attribute, as text."""
    pointer = "/" + key.replace("~", "~0").replace("/", "~1")
    return f"json_extract_string(attributes, {bind(pointer)})"


def _has_attributes(attributes: Mapping[str, object], bind: Bind) -> str:
    tests: list[str] = []
    for key, value in attributes.items():
        text = value if isinstance(value, str) else json.dumps(value, separators=(",", ":"))
        tests.append(f"{attribute_text(key, bind)} = {bind(text)}")
    return " AND ".join(tests) or "true"


def _has_id(prefix: str, bind: Bind) -> str:
    test = f"starts_with({{}}, {bind(prefix)})".format
    in_calls = _has_row("calls", " OR ".join(map(test, _CALL_IDS)))
    return " OR ".join([*map(test, _TURN_IDS), in_calls, _has_row("mentions", test("id"))])


def _has_text(text: str, bind: Bind) -> str:
    # Arguments and outputs are often JSON, in which the text is spelled with escapes.
    spellings = {text, *(json.dumps(text, ensure_ascii=a)[1:-1] for a in (True, False))}
    literals = (re.sub(r"[!-/:-@\[-`{-~]", r"\\\g<0>", spelling) for spelling in spellings)
    alternatives = "|".join(literals)
    anywhere = bind(f"(?i){alternatives}")
    # A short text, such as a customer's number, would turn up by chance inside random IDs.
    in_id = anywhere if len(text) >= _SHORTEST_ID_PART else bind(f"(?i)^(?:{alternatives})")

    def found(*columns: str) -> str:
        return " OR ".join(
            f"regexp_matches({column}, {in_id if column in _TURN_IDS + _CALL_IDS else anywhere})"
            for column in columns
        )

    in_turn = found(*_TURN_IDS, "conversation_id", "model", "host", "error", "attributes")
    in_calls = found(*_CALL_IDS, "tool", "arguments", "output", "error", "traceback")
    return f"""{in_turn} OR seq IN (
        SELECT seq FROM data.calls WHERE {in_calls}
        UNION ALL SELECT seq FROM data.logs WHERE {found("assistant")}
        UNION ALL SELECT seq FROM data.messages WHERE {found("text")}
        UNION ALL SELECT seq FROM data.findings WHERE {found("rule")}
    )"""


@dataclass(frozen=True)
class TurnFilter:
    """A turn must meet every condition given. A time may also be a `datetime` or a `timedelta`."""

    since: datetime | timedelta | str | None = _filter(
        "From this time on: 2h, 7d, yesterday, 2027-01-31 or 2027-01-31T14:05 (UTC by default).",
        _listed(">="),
        example="2h",
    )
    until: datetime | timedelta | str | None = _filter("Before this time in UTC.", _listed("<"))
    tool: str | None = _filter(
        "With a call to this tool. The tool, outcome and reason must fit the same call.",
        _equals("tool"),
        of_call=True,
    )
    outcome: str | None = _filter(
        "With a call that ended so: ok, error, timeout, cancelled, skipped, lost, or failed.",
        _has_outcome,
        (*get_args(Outcome), "failed"),
        of_call=True,
        example="error",
    )
    reason: str | None = _filter(
        "With a call stopped for this reason, such as prior_write_failed.",
        _equals("reason"),
        of_call=True,
    )
    finding: str | None = _filter(
        "With this finding, such as write_after_failure, or any.", _has_finding
    )
    model: str | None = _filter("Answered by this model.", _equals("model"))
    conversation: str | None = _filter("In this conversation.", _equals("conversation_id"))
    host: str | None = _filter("Recorded on this host.", _equals("host"))
    policy: str | None = _filter("Recorded under this policy.", _equals("policy"))
    origin: str | None = _filter("executed or imported.", _equals("origin"), get_args(Origin))
    attributes: Mapping[str, object] | None = _filter(
        "With this attribute, as KEY=VALUE. May be repeated.", _has_attributes, example="id=7"
    )
    id: str | None = _filter("With a turn, response, call or trace ID that starts so.", _has_id)
    text: str | None = _filter("Holding this text, in any case.", _has_text)
    status: str | None = _filter(
        "running, complete, incomplete or lost.",
        _equals("status"),
        ("running", "complete", "incomplete", "lost"),
    )
    severity: str | None = _filter(
        "With a finding this severe or worse: error, warning or info.",
        _has_severity,
        SEVERITIES,
        example="error",
    )

    def __post_init__(self) -> None:
        for name, value in self.given().items():
            if (choices := FILTERS[name].choices) and value not in choices:
                raise QueryError(f"unknown {name} {value!r}; use one of {', '.join(choices)}")
        Conditions(self)  # a value that cannot be read is refused here, not at the first query

    @classmethod
    def parse(cls, attributes: Iterable[str] | None = None, **values: Any) -> Self:
        """The filter that a user typed. Each attribute is written `KEY=VALUE`."""
        wanted: dict[str, str] = {}
        for pair in attributes or ():
            key, is_pair, wanted[key] = pair.partition("=")
            if not is_pair:
                raise QueryError(f"an attribute is written KEY=VALUE, not {pair!r}")
        return cls(attributes=wanted or None, **values)

    def given(self) -> dict[str, Any]:
        """The value of each filter that is set, by its name."""
        return {name: value for name in FILTERS if (value := getattr(self, name)) is not None}

    def refuse_unsupported(self, supported: Collection[str], backend: str) -> None:
        """For a back end that applies only some filters, and must not ignore the others."""
        if others := [name for name in self.given() if name not in supported]:
            raise QueryError(f"{backend} cannot filter by {' or '.join(others)}")


FILTERS: Final[dict[str, FilterSpec]] = {f.name: f.metadata["spec"] for f in fields(TurnFilter)}
CHOICES: Final = {name: (*spec.choices,) for name, spec in FILTERS.items() if spec.choices}
CHOICES["finding"] = (*RULES, "any")  # it also takes the name of any rule of the user's


class Conditions:
    """SQL over `data.turns`. Every value is a parameter, never part of the text."""

    def __init__(self, turns: TurnFilter | None = None) -> None:
        self._clauses: list[str] = []
        self.parameters: list[object] = []
        of_call: list[str] = []
        for name, value in turns.given().items() if turns else ():
            spec = FILTERS[name]
            (of_call if spec.of_call else self._clauses).append(spec.sql(value, self.bind))
        if of_call:
            self._clauses.append(_has_row("calls", " AND ".join(of_call)))

    def __bool__(self) -> bool:
        return bool(self._clauses)

    def __str__(self) -> str:
        return " AND ".join(f"({clause})" for clause in self._clauses) or "true"

    @classmethod
    def of(cls, clause: str, *values: object) -> Self:
        """One condition, in which `$1` stands for the first value."""
        where = cls()
        where._clauses.append(clause)
        for value in values:
            where.bind(value)
        return where

    def bind(self, value: object) -> str:
        self.parameters.append(well_formed(value) if isinstance(value, str) else value)
        return f"${len(self.parameters)}"


def parse_duration(text: str) -> timedelta:
    """Reads `90s`, `15m`, `2h`, `7d`, `4w`, or a sum such as `1h30m`."""
    part = rf"([0-9]{{1,6}}(?:\.[0-9]+)?) ?({'|'.join(sorted(_UNIT_SECONDS, reverse=True))}) ?"
    if not re.fullmatch(f"(?:{part})+", text):
        raise QueryError(f"cannot read the duration {text!r}; write it like 30m, 12h or 7d")
    return timedelta(seconds=sum(float(n) * _UNIT_SECONDS[u] for n, u in re.findall(part, text)))


def microseconds(moment: datetime | timedelta | str) -> int:
    """A time, or a duration before now, as microseconds since the epoch."""
    try:
        if isinstance(moment, str) and moment.lower() in _DAYS_AGO:
            midnight = datetime.now(UTC).replace(hour=0, minute=0, second=0, microsecond=0)
            moment = midnight - timedelta(days=_DAYS_AGO[moment.lower()])
        elif isinstance(moment, str):
            is_date = re.match(r"[0-9]{4}-", moment)
            moment = datetime.fromisoformat(moment) if is_date else parse_duration(moment)
        since_epoch = (
            datetime.now(UTC) - _EPOCH - moment
            if isinstance(moment, timedelta)
            else moment.replace(tzinfo=moment.tzinfo or UTC) - _EPOCH
        )
    except (ValueError, OverflowError, QueryError):
        raise QueryError(
            f"cannot read the time {str(moment)!r}; "
            "write 2h, yesterday, 2027-01-31 or 2027-01-31T14:05"
        ) from None
    return since_epoch // timedelta(microseconds=1)


def as_datetime(since_epoch: int) -> datetime:
    return _EPOCH + timedelta(microseconds=since_epoch)
