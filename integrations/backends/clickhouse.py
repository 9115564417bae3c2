"""Reads spans back from the table that the Collector's ClickHouse exporter writes."""

from collections.abc import Iterator
from dataclasses import replace
from importlib import import_module
from typing import Any, Final, NamedTuple, Self
from urllib.parse import urlsplit

from ...model import TurnscopeError
from ...model.findings import ACROSS_TURNS
from ...model.turn import FAILED
from ...storage import TurnFilter
from ...storage.query.filters import microseconds
from ...tracer.spans import Span, names

TABLE: Final = "otel_traces"

_TURNS_PER_QUERY: Final = 200
_SUPPORTED_FILTERS: Final = {
    *("since", "until", "tool", "outcome", "reason", "finding", "model", "conversation"),
    *("host", "policy", "origin", "status", "attributes", "id", "text"),
}


class FleetTurn(NamedTuple):
    turn_id: str
    trace_id: str


class ClickHouse:
    def __init__(self, client: Any, table: str = TABLE) -> None:
        """`client` is one of clickhouse-connect's."""
        self._client = client
        self._table = table
        database, _, name = table.rpartition(".")
        self._names = {"database": database, "table": name}
        self._source = "{database:Identifier}." * bool(database) + "{table:Identifier}"

    @classmethod
    def connect(cls, url: str, table: str = TABLE) -> Self:
        """`url` is like `https://user:password@host:8443/database`."""
        try:
            library: Any = import_module("clickhouse_connect")
            from clickhouse_connect.driver.exceptions import ClickHouseError
        except ImportError:
            raise TurnscopeError("this needs `pip install 'turnscope[clickhouse]'`") from None
        try:
            parts = urlsplit(url)
            if parts.scheme != "chdb" and not (
                parts.scheme in ("http", "https") and parts.hostname
            ):
                raise ValueError("its URL must be like https://user:password@host:8443/database")
            # The client ignores a URL's scheme, and would send the password in the clear.
            return cls(library.get_client(dsn=url, interface=parts.scheme), table)
        except (ClickHouseError, ValueError, ImportError) as error:
            raise TurnscopeError(f"cannot connect to ClickHouse: {error}") from None

    def close(self) -> None:
        self._client.close()

    def find(self, turns: TurnFilter, limit: int | None = None) -> list[FleetTurn]:
        """The turns that match, newest first, chosen on the server. An exact ID wins."""
        turns.refuse_unsupported(_SUPPORTED_FILTERS, "ClickHouse")
        if turns.id and (exact := self._find(_Conditions(turns, exact=True), limit)):
            return exact
        return self._find(_Conditions(turns, exact=False), limit)

    def spans(self, turns: list[FleetTurn]) -> Iterator[list[Span]]:
        """All the spans of these turns, a few whole turns at a time."""
        query = f"""
            SELECT TraceId, SpanId, nullIf(ParentSpanId, ''), SpanName,
                toUnixTimestamp64Nano(Timestamp) AS start, start + toInt64(Duration),
                SpanAttributes,
                if(StatusCode IN ('Error', 'STATUS_CODE_ERROR'), StatusMessage, NULL),
                ResourceAttributes
            FROM {self._source}
            WHERE TraceId IN {{traces:Array(String)}}
                AND {_attribute(names.TURN_ID)} IN {{turns:Array(String)}}
        """
        for start in range(0, len(turns), _TURNS_PER_QUERY):
            turn_ids, trace_ids = zip(*turns[start : start + _TURNS_PER_QUERY], strict=True)
            rows = self._rows(query, {"turns": list(turn_ids), "traces": list(trace_ids)})
            yield [Span(*row) for row in rows]

    def _find(self, conditions: "_Conditions", limit: int | None) -> list[FleetTurn]:
        # A turn's spans are rows of their own, and each test may be met by another of them.
        tests = [f"({test})" for test in conditions.tests] or ["true"]
        query = f"""
            SELECT {_attribute(names.TURN_ID)} AS turn, any(TraceId) FROM {self._source}
            WHERE {" AND ".join(conditions.scope)} AND ({" OR ".join(tests)})
            GROUP BY turn HAVING {" AND ".join(f"countIf({test}) > 0" for test in tests)}
            ORDER BY min(Timestamp) DESC, turn {f"LIMIT {limit:d}" if limit else ""}
        """
        return [FleetTurn(*row) for row in self._rows(query, conditions.parameters)]

    def _rows(self, query: str, parameters: dict[str, object]) -> list[Any]:
        from clickhouse_connect.driver.exceptions import ClickHouseError

        try:
            return self._client.query(query, parameters | self._names).result_rows
        except ClickHouseError as error:
            said = " ".join(str(error).split())[:400]
            raise TurnscopeError(f"ClickHouse cannot read {self._table}: {said}") from None


class _Conditions:
    """A filter as SQL. Every value is a parameter, never part of the text."""

    def __init__(self, turns: TurnFilter, *, exact: bool) -> None:
        self.parameters: dict[str, object] = {}
        self.scope = [f"mapContains(SpanAttributes, '{names.TURN_ID}')"]
        """What every span that counts must meet."""
        for moment, comparison in ((turns.since, ">="), (turns.until, "<")):
            if moment is not None:
                time = f"fromUnixTimestamp64Micro(toInt64({microseconds(moment):d}))"
                self.scope.append(f"Timestamp {comparison} {time}")
        self.tests = [*self._of_turn(turns), *self._of_one_call(turns)]
        """What some span of a turn must meet."""
        if turns.id:
            wanted = self._bind(turns.id)
            ids = ("TraceId", *map(_attribute, names.IDS))
            test = "equals" if exact else "startsWith"
            self.tests.append(" OR ".join(f"{test}({column}, {wanted})" for column in ids))

    def _of_turn(self, turns: TurnFilter) -> Iterator[str]:
        yield from self._equalities(
            {
                names.MODEL: turns.model,
                names.CONVERSATION: turns.conversation,
                names.POLICY: turns.policy,
                names.TURN_HOST: turns.host,
                names.ORIGIN: turns.origin,
                names.STATUS: turns.status,
            }
        )
        for key, value in (turns.attributes or {}).items():
            text = str(value).lower() if isinstance(value, bool) else str(value)
            yield f"SpanAttributes[{self._bind(key)}] = {self._bind(text)}"
        if turns.finding in ACROSS_TURNS:
            raise TurnscopeError(
                f"{turns.finding} spans several turns, so no span shows it; pull by --since "
                f"or --conversation, then run `turnscope ls --finding {turns.finding}`"
            )
        if turns.finding == "any":
            yield f"{_attribute(names.FINDINGS)} != ''"
        elif turns.finding:
            rules = f"splitByChar(',', {_attribute(names.FINDINGS)})"
            yield f"has({rules}, {self._bind(turns.finding)})"
        if turns.text:
            found = f"positionCaseInsensitiveUTF8(value, {self._bind(turns.text)}) > 0"
            yield f"arrayExists(value -> {found}, mapValues(SpanAttributes))"

    def _of_one_call(self, turns: TurnFilter) -> Iterator[str]:
        tests: list[str] = []
        if turns.outcome == "failed":
            tests.append(f"{_attribute(names.OUTCOME)} IN {tuple(sorted(FAILED))}")
            turns = replace(turns, outcome=None)
        tests += self._equalities(
            {names.TOOL: turns.tool, names.OUTCOME: turns.outcome, names.REASON: turns.reason}
        )
        if tests:
            yield " AND ".join(tests)

    def _equalities(self, wanted: dict[str, str | None]) -> list[str]:
        return [f"{_attribute(k)} = {self._bind(v)}" for k, v in wanted.items() if v is not None]

    def _bind(self, value: str) -> str:
        name = f"value{len(self.parameters)}"
        self.parameters[name] = value
        return f"{{{name}:String}}"


def _attribute(name: str) -> str:
    return f"SpanAttributes['{name}']"
