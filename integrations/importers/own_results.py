"""The results that Turnscope itself gave a model, met again in the history of an agent it runs."""

from typing import Final

import msgspec
from msgspec import Struct

from ...model import Effect, Reason

_START: Final = '{"outcome":"'


class OwnResult(Struct, frozen=True):
    """Of a call that did not succeed, which the format around it may have no flag for."""

    outcome: str
    send_again: bool
    reason: Reason | None = None
    caused_by: str | None = None
    effect: Effect = "none"


_decode: Final = msgspec.json.Decoder(OwnResult).decode


def own_result(text: str | None) -> OwnResult | None:
    if text is None or not text.startswith(_START):
        return None
    try:
        result = _decode(text)
    except (ValueError, RecursionError):
        return None
    known = result.outcome in ("error", "timeout", "cancelled", "skipped", "lost")
    return result if known else None
