"""Honeycomb as a destination."""

import os
from typing import Final

from msgspec.structs import replace

from ...tracer.spans.otlp.destination import Destination, DestinationError, Protocol

US: Final = "https://api.honeycomb.io"
EU: Final = "https://api.eu1.honeycomb.io"


def honeycomb(
    endpoint: str = US, protocol: Protocol | None = None, headers: dict[str, str] | None = None
) -> Destination:
    """With the key in `HONEYCOMB_API_KEY`. A Classic key also needs `HONEYCOMB_DATASET`."""
    if not (key := os.environ.get("HONEYCOMB_API_KEY", "").strip()):
        raise DestinationError("set HONEYCOMB_API_KEY to a key that may send events")
    own = {"x-honeycomb-team": key}
    if dataset := os.environ.get("HONEYCOMB_DATASET"):
        own["x-honeycomb-dataset"] = dataset
    return replace(Destination.of(endpoint, protocol, own | (headers or {})), gzip=True)
