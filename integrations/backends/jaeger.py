"""Jaeger as a destination, and as a source through its query API."""

import json
import re
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any, Final, NamedTuple

import msgspec
import requests

from ...model import TurnscopeError
from ...storage import TurnFilter
from ...storage.query.filters import as_datetime, microseconds
from ...tracer.spans import Span, names
from ...tracer.spans.otlp.destination import Destination, Protocol, without_credentials
from ...tracer.spans.otlp.http_transport import cause_of
from ..importers.spans.otlp import spans_from_otlp

_SEARCHED_BY_DEFAULT: Final = "7d"
_MOST_TRACES: Final = 1000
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
        """The spans of each trace with this ID, or with a turn, response, call or conversation.

        A search for one of those looks in one `service` or in all, within the filter's times.
        """
        if re.fullmatch("[0-9a-fA-F]{32}", identifier):
            identifier = identifier.lower()
            if spans := self._spans_at(f"v3/traces/{identifier}"):
                return spans
        return self._search(identifier, window or TurnFilter(), service)

    def _search(self, identifier: str, window: TurnFilter, service: str | None) -> list[Span]:
        since = microseconds(window.since or _SEARCHED_BY_DEFAULT)
        until = microseconds(window.until or datetime.now(UTC))
        services = [service] if service else self._services()
        searches = [_Search(name, since, until) for name in services]
        # Before Jaeger 2.19, the v3 API ignores attributes, so it finds what no span has.
        impossible = {names.TURN_ID: "no such turn"}
        is_old = any(self._spans_at("v3/traces", each.v3(impossible, 1)) for each in searches)
        find = self._find_by_tags if is_old else self._find
        for key in names.IDS:
            if spans := [span for search in searches for span in find(search, {key: identifier})]:
                return spans
        return []

    def _find(self, search: "_Search", wanted: dict[str, str]) -> list[Span]:
        return self._spans_at("v3/traces", search.v3(wanted, _MOST_TRACES))

    def _find_by_tags(self, search: "_Search", wanted: dict[str, str]) -> Iterator[Span]:
        """Through the API of Jaeger's own UI, which later releases no longer have."""
        for document in self._get("traces", search.by_tags(wanted)):
            traces: list[dict[str, Any]] = document.get("data") or []
            for trace in traces:
                yield from self._spans_at(f"v3/traces/{trace['traceID']:0>32}")

    def _services(self) -> list[str]:
        documents = self._get("v3/services")
        return [name for document in documents for name in document.get("services") or ()]

    def _spans_at(self, path: str, query: dict[str, str] | None = None) -> list[Span]:
        return [span for document in self._get(path, query) for span in spans_from_otlp(document)]

    def _get(self, path: str, query: dict[str, str] | None = None) -> list[dict[str, Any]]:
        try:
            response = requests.get(
                f"{self._url}/api/{path}",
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


class _Search(NamedTuple):
    service: str
    since: int
    until: int

    def v3(self, wanted: dict[str, str], limit: int) -> dict[str, str]:
        """Each parameter goes under its present name and the one that older releases know."""
        values = {
            ("serviceName", "service_name"): self.service,
            ("startTimeMin", "start_time_min"): as_datetime(self.since).isoformat(),
            ("startTimeMax", "start_time_max"): as_datetime(self.until).isoformat(),
            ("searchDepth", "num_traces"): str(limit),
            ("attributes",): json.dumps(wanted),
        }
        return {f"query.{name}": value for spellings, value in values.items() for name in spellings}

    def by_tags(self, wanted: dict[str, str]) -> dict[str, str]:
        window = {"start": str(self.since), "end": str(self.until), "limit": str(_MOST_TRACES)}
        return {"service": self.service, "tags": json.dumps(wanted), **window}
