"""Reads what was said from the SDK's input items and responses."""

import re
from collections.abc import Iterable
from typing import Any, Final

from agents import ModelResponse

from ....model import Usage
from ....wire import Request
from ..gate.history import MAY_HAVE_RUN, NOT_RUN, Said, text_of_response

# A result has no flag for failure, so this goes by the SDK's default wording.
_NOT_RUN: Final = re.compile(r"Tool execution was not approved\.|Tool '[^']*' not found\.")
_FAILED: Final = re.compile(r"An error occurred while |Tool '[^']*' timed out after ")


def history_of(system_prompt: str | None, items: Iterable[Any]) -> Request:
    return Request([_with_effect(item) for item in items], system_prompt)


def said_by(response: ModelResponse, latency: int | None) -> Said:
    counts, cache = response.usage, response.usage.input_tokens_details
    usage = Usage(
        counts.input_tokens, cache.cached_tokens, counts.output_tokens, cache.cache_write_tokens
    )
    has_text = any(item.type == "message" for item in response.output)
    return Said(
        text_of_response(response.output) if has_text else None,
        usage if counts.input_tokens or counts.output_tokens else None,  # it gives 0 for unknown
        latency,
    )


def _with_effect(item: Any) -> Any:
    match item:
        case {"type": "function_call_output", "output": str(said)} if _NOT_RUN.match(said):
            return item | {"output": NOT_RUN}
        case {"type": "function_call_output", "output": str(said)} if _FAILED.match(said):
            return item | {"output": MAY_HAVE_RUN}
        case _:
            return item
