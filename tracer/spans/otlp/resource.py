"""What a span says of the program that made it."""

from typing import Any, Final

from opentelemetry.sdk.resources import OTELResourceDetector

from .. import names

DEFAULT_SERVICE: Final = "turnscope"


def configured_resource() -> dict[str, Any]:
    """From `OTEL_SERVICE_NAME` and `OTEL_RESOURCE_ATTRIBUTES`."""
    return {names.SERVICE: DEFAULT_SERVICE, **OTELResourceDetector().detect().attributes}
