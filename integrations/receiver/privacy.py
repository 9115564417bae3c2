"""What the inbox may hold of received spans."""

import re
from collections import defaultdict
from typing import Final

from msgspec.structs import replace

from ...redaction import TurnRedactor
from ...replay import App
from ...tracer.spans import Span, names

_NAMES_SOMETHING: Final = re.compile(r"(?:^|[._])(?:name|id|kind|type|model|operationId)\Z")
_OWN_LABELS: Final = ("turnscope.turn.", "turnscope.call.", names.LOG)


class InboxRedactor:
    def __init__(self, key: bytes, app: App | None) -> None:
        """`key` is the store's. The app's rules apply besides the default ones."""
        tools = [*app.toolbox.tools.values()] if app else []
        self._key, self._redaction = key, app and app.redaction
        self._secret_keys = {name for tool in tools for name in tool.secret_keys}
        # A private tool's content recurs in the model's spans, in many forms, so none is kept.
        self._keeps_content = all(tool.record_content for tool in tools)

    def encode(self, spans: list[Span]) -> bytes:
        """One line for each trace. A secret that a trace has shown is secret in its later spans."""
        traces: defaultdict[str, list[Span]] = defaultdict(list)
        for span in spans:
            traces[span.trace_id].append(span if self._keeps_content else _names_only(span))
        return b"\n".join(map(self._encode_trace, traces.values()))

    def _encode_trace(self, spans: list[Span]) -> bytes:
        redactor = TurnRedactor(self._redaction, self._key, spans[0].trace_id)
        if self._secret_keys:
            redactor.hide_keys(self._secret_keys)
        return redactor.encode(spans)[1]


def _names_only(span: Span) -> Span:
    attributes = {
        key: value
        for key, value in span.attributes.items()
        if key.startswith(_OWN_LABELS) or _NAMES_SOMETHING.search(key)
    }
    return replace(span, attributes=attributes, error=span.error and "")
