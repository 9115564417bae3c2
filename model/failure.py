"""The JSON object that tells a model why a call did not succeed.

It comes back in histories and from frameworks, where it is known by its fields. No code depends on
the words of its message.
"""

from typing import Final, Literal

import msgspec
from msgspec import Struct

from .events import Effect, Outcome, Reason


class Failure(Struct, frozen=True, kw_only=True, omit_defaults=True, gc=False):
    outcome: Outcome | Literal["running", "waiting"]
    reason: Reason | None = None
    caused_by: str | None = None
    """The ID of the call that stopped this one."""
    message: str
    effect: Effect | None = None
    """Given for a write that started."""
    advice: str | None = None
    idempotency_key: str | None = None
    """Given with an unknown effect, so that any process can retry the write under the same key."""
    send_again: bool

    @property
    def text(self) -> str:
        return msgspec.json.encode(self).decode()


NO_RESULT: Final = Failure(
    outcome="lost",
    message="No result is known for this call.",
    effect="unknown",
    advice="It may have taken effect. Check before sending it again.",
    send_again=False,
)
"""For a call in a history that has no result. Nothing says that it did not run."""

_decode: Final = msgspec.json.Decoder(Failure).decode


def read_failure(result: str | None) -> Failure | None:
    """The failure that a result reports, if it is one that Turnscope wrote."""
    if result is None or "send_again" not in result:  # most results are not worth decoding
        return None
    try:
        failure = _decode(result)
    except (ValueError, RecursionError):
        return None
    return None if failure.outcome == "ok" else failure
