"""Jaeger as a destination, and as a source through its stable query API, v3."""

import re
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any, Final

import msgspec
import requests

from ...model import TurnscopeError
from ...storage import TurnFilter
from ...storage.query.filters import as_datetime, microseconds
from ...tracer.spans import Span, is_turnscope_span, names
from ...tracer.spans.otlp.destination import Destination, Protocol, without_credentials
from ...tracer.spans.otlp.http_transport import cause_of
from ..importers.spans.otlp import spans_from_otlp

_SEARCHED_BY_DEFAULT: Final = "7d"
_SEARCH_DEPTH: Final = 100
_SECONDS: Final = 60
_decode: Final = msgspec.json.Decoder(dict[str, Any]).decode_lines


def local_jaeger(
    protocol: Protocol | None = None, headers: dict[str, str] | None = None
) -> Destination:
    port = 4317 if protocol == "grpc" else 4318
    return Destination.of(f"http://localhost:{port}", protocol or "http", headers)


class Jaeger:
    """`url` is that of its UI, which is on port 16686 unless a proxy stands in front."""

    def __init__(self, url: str, headers: dict[str, str] | None = None) -> None:
        self._url = (url if "://" in url else f"http://{url}").rstrip("/")
        self._name = without_credentials(self._url)
        self._headers = headers

    def spans(
        self, identifier: str, window: TurnFilter | None = None, service: str | None = None
    ) -> list[Span]:
        """The spans of each trace with this ID, or with a turn, response or call of this ID.

        A search for one of those looks in one `service` or in all, within the filter's times.
        """
        if re.fullmatch("[0-9a-fA-F]{32}", identifier):
            identifier = identifier.lower()
            if spans := self._spans_at(f"traces/{identifier}"):
                return spans
        return list(self._search(identifier, window or TurnFilter(), service))

    def _search(self, identifier: str, window: TurnFilter, service: str | None) -> Iterator[Span]:
        since = as_datetime(microseconds(window.since or _SEARCHED_BY_DEFAULT))
        until = as_datetime(microseconds(window.until or datetime.now(UTC)))
        services = [service] if service else self._services()
        for key in (names.RESPONSE_ID, names.CALL_ID, names.TURN_ID):
            spans = [
                span
                for name in services
                for span in self._spans_at("traces", _query(name, since, until, {key: identifier}))
            ]
            # Older releases ignore the attributes, and answer with any traces of the service.
            traces = {span.trace_id for span in spans if span.attributes.get(key) == identifier}
            if traces:
                yield from (span for span in spans if span.trace_id in traces)
                return

    def _services(self) -> list[str]:
        documents = self._get("services")
        return [name for document in documents for name in document.get("services") or ()]

    def _spans_at(self, path: str, query: dict[str, str] | None = None) -> list[Span]:
        spans = (span for document in self._get(path, query) for span in spans_from_otlp(document))
        return list(filter(is_turnscope_span, spans))

    def _get(self, path: str, query: dict[str, str] | None = None) -> list[dict[str, Any]]:
        try:
            response = requests.get(
                f"{self._url}/api/v3/{path}",
                query,
                headers=self._headers,
                timeout=_SECONDS,
                allow_redirects=False,
            )
        except (OSError, ValueError) as error:
            raise TurnscopeError(f"cannot reach {self._name}: {cause_of(error)}") from None
        try:
            documents = _decode(response.content)
        except (msgspec.DecodeError, UnicodeDecodeError):
            documents = []
        status = response.status_code
        if documents and status in (200, 404):  # a 404 in JSON says that nothing was found
            return documents if status == 200 else []
        hint = (
            "is that the address of Jaeger's UI?" if status in (200, 404) else response.text[:300]
        )
        raise TurnscopeError(f"{self._name} gave no traces (HTTP {status}): {hint.strip()}")


def _query(
    service: str, since: datetime, until: datetime, wanted: dict[str, str]
) -> dict[str, str]:
    """Under the parameters' present names, and the former ones that older releases know."""
    start, end = since.isoformat(), until.isoformat()
    values = {
        ("serviceName", "service_name"): service,
        ("startTimeMin", "start_time_min"): start,
        ("startTimeMax", "start_time_max"): end,
        ("searchDepth", "num_traces"): str(_SEARCH_DEPTH),
        ("attributes",): msgspec.json.encode(wanted).decode(),
    }
    return {f"query.{name}": value for spellings, value in values.items() for name in spellings}
