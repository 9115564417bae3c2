"""Where spans go, from a URL and the standard `OTEL_EXPORTER_OTLP_*` variables."""

import logging
import math
import os
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Final, Literal, Self
from urllib.parse import SplitResult, urlsplit

from msgspec import Struct
from opentelemetry.util.re import parse_env_headers

from ....model import TurnscopeError

Protocol = Literal["http", "grpc"]

_DEFAULT_TIMEOUT: Final = 10
_GRPC_PORT: Final = 4317
_TRACES_PATH: Final = "/v1/traces"
# Every OTLP/HTTP receiver takes protobuf, whichever encoding was asked for.
_PROTOCOLS: Final[dict[str, Protocol]] = {
    "grpc": "grpc",
    "http/protobuf": "http",
    "http/json": "http",
}
_HEADER: Final = re.compile(r"[\w.-]+\n[ -~]*", re.ASCII)

logger: Final = logging.getLogger("turnscope")


class DestinationError(TurnscopeError):
    """An endpoint or one of its settings is not valid."""


class Destination(Struct, frozen=True):
    url: str
    protocol: Protocol = "http"
    headers: tuple[tuple[str, str], ...] = ()
    timeout: float = _DEFAULT_TIMEOUT
    """Seconds for one request."""
    gzip: bool = False
    certificate: str | None = None
    client_certificate: str | None = None
    client_key: str | None = None

    @classmethod
    def of(
        cls,
        endpoint: str | None = None,
        protocol: Protocol | None = None,
        headers: dict[str, str] | None = None,
    ) -> Self:
        """The endpoint, else the environment's. Over HTTP, a bare address gains `/v1/traces`."""
        configured = _setting("ENDPOINT")
        if not (given := endpoint or configured):
            raise DestinationError(
                "name where to export: --endpoint, --jaeger, --honeycomb, -o FILE, "
                "or $OTEL_EXPORTER_OTLP_ENDPOINT"
            )
        url = _split(given)
        # Another endpoint's settings do not apply, and its key must not be sent here.
        own = not configured or _split(configured)[:2] == url[:2]

        def setting(name: str) -> str:
            return _setting(name) if own else ""

        protocol = protocol or _protocol(setting("PROTOCOL"), url)
        if "://" not in given:
            insecure = protocol == "http" or setting("INSECURE").lower() == "true"
            url = url._replace(scheme="http" if insecure else "https")
        is_base = not endpoint and not os.environ.get("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT")
        if protocol == "http" and (is_base or (endpoint and not url.path.strip("/"))):
            url = url._replace(path=url.path.rstrip("/") + _TRACES_PATH)
        return cls(
            url.geturl(),
            protocol,
            _checked(parse_env_headers(setting("HEADERS"), liberal=True), headers or {}),
            _seconds(setting("TIMEOUT")),
            setting("COMPRESSION").lower() == "gzip",
            *(_file(setting(name)) for name in ("CERTIFICATE", "CLIENT_CERTIFICATE", "CLIENT_KEY")),
        )

    def __str__(self) -> str:
        return without_credentials(self.url)

    __repr__ = __str__  # the headers hold keys


def without_credentials(url: str) -> str:
    parts = urlsplit(url)
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"


def parse_headers(pairs: Iterable[str]) -> dict[str, str]:
    """From `NAME=VALUE` texts."""
    parts = [pair.partition("=") for pair in pairs]
    if not all(equals for _, equals, _ in parts):
        raise DestinationError("write a header as NAME=VALUE")
    return dict(_checked({name: value for name, _, value in parts}))


def endpoint_is_configured() -> bool:
    return bool(_setting("ENDPOINT"))


def _setting(name: str) -> str:
    values = (os.environ.get(f"OTEL_EXPORTER_OTLP_{signal}{name}") for signal in ("TRACES_", ""))
    return next(filter(None, values), "").strip()


def _split(endpoint: str) -> SplitResult:
    try:
        url = urlsplit(endpoint if "://" in endpoint else f"http://{endpoint}")
        if url.scheme in ("http", "https") and url.hostname and url.port != 0:
            return url
    except ValueError:
        pass
    raise DestinationError("the OTLP endpoint must be a URL such as http://collector:4318")


def _protocol(name: str, url: SplitResult) -> Protocol:
    protocol = _PROTOCOLS.get(name.lower(), "grpc" if url.port == _GRPC_PORT else "http")
    if name and name not in _PROTOCOLS:
        logger.warning(
            "the OTLP protocol %r is not grpc or http/protobuf; using %s", name, protocol
        )
    return protocol


def _checked(*sources: Mapping[str, str]) -> tuple[tuple[str, str], ...]:
    headers = {k.strip().lower(): v.strip() for source in sources for k, v in source.items()}
    for name, value in headers.items():
        if not _HEADER.fullmatch(f"{name}\n{value}"):
            raise DestinationError(f"header {name!r} contains a character that HTTP does not allow")
    return tuple(sorted(headers.items()))


def _seconds(text: str) -> float:
    """In seconds, as the Python SDK reads it."""
    with suppress(ValueError):
        if 0 < (seconds := float(text or _DEFAULT_TIMEOUT)) < math.inf:
            return seconds
    logger.warning(
        "the OTLP timeout %r is not a number of seconds; using %d", text, _DEFAULT_TIMEOUT
    )
    return _DEFAULT_TIMEOUT


def _file(path: str) -> str | None:
    if path and not Path(path).is_file():
        raise DestinationError(f"the OTLP certificate or key {path} is not a file")
    return path or None
