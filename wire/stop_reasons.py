"""Which stop reasons let a response's calls run. The executor and the adapters share this rule."""

import re
from functools import lru_cache
from typing import Final

from ..model.events import BreakCause

# An unknown reason counts as broken: vendors keep adding ways to fail, and few ways to succeed.
# A reason may stand several times, because LangChain joins those that a stream repeats.
_FINISHED: Final = re.compile(
    r"(?:tool_calls?|tool_use|function_calls?|stop_sequence|stop(?:ped)?|end(?:_turn)?"
    r"|eos(?:_token)?|completed?|finish(?:ed)?|normal|success|null|none)++"
)
_TOKEN_LIMIT: Final = re.compile(r"length|max_(?:output_)?tokens|context_(?:window_)?exceeded")


@lru_cache(256)
def break_cause(stop_reason: str | None) -> BreakCause | None:
    """How a response that stopped for this reason is broken, or `None` if it is whole."""
    if not stop_reason or _FINISHED.fullmatch(stop_reason.lower()):
        return None
    return "token_limit" if _TOKEN_LIMIT.search(stop_reason.lower()) else "other"


def stop_reason_among(*said: object) -> str | None:
    """Of several reasons given for one response, the first that breaks it, or else the first."""
    reasons = [reason for reason in said if reason and isinstance(reason, str)]
    return next(filter(break_cause, reasons), reasons[0] if reasons else None)


def stop_error(stop_reason: str) -> str:
    return f"the response stopped with {stop_reason}"
