"""Reads what was said from pydantic-ai's messages."""

from collections.abc import Sequence

from pydantic_ai.messages import ModelMessage, ModelMessagesTypeAdapter, ModelResponse

from ....wire import Json, Request, break_cause, stop_reason_among
from ...importers.dialects import pydantic_ai as dialect
from ..gate.history import Said, as_history, said_in
from .results import TIMED_OUT


class RunHistory:
    """Converts each message of one run only once."""

    def __init__(self) -> None:
        self._converted: dict[int, tuple[ModelMessage, list[Json]]] = {}
        """By `id`. Keeping the message keeps its `id` from being used again."""

    def before(self, response: ModelResponse, messages: Sequence[ModelMessage]) -> Request:
        end = next((at for at, each in enumerate(messages) if each is response), len(messages))
        known, self._converted = self._converted, {}
        history: list[Json] = []
        for message in messages[:end]:
            entry = known.get(id(message)) or (message, as_history(_as_chat(message), _is_clean))
            self._converted[id(message)] = entry
            history += entry[1]
        return Request(history)


def said_by(response: ModelResponse) -> Said:
    return said_in(_as_chat(response)[0])


def stop_reason_of(response: ModelResponse) -> str | None:
    """pydantic-ai's reason, or the provider's own where that gives none or hides a token limit.

    A router passes on its upstream's reason, which may be unfamiliar and yet harmless.
    """
    native = stop_reason_among((response.provider_details or {}).get("finish_reason"))
    if response.finish_reason and break_cause(native) != "token_limit":
        return response.finish_reason
    unended = response.state == "incomplete" and response.finish_reason is None
    return stop_reason_among(response.finish_reason, native, unended and "incomplete")


def _as_chat(message: ModelMessage) -> list[Json]:
    (dumped,) = ModelMessagesTypeAdapter.dump_python(
        [message], mode="json", fallback=repr, warnings=False
    )
    return dialect.convert(dumped) or []


def _is_clean(error: str) -> bool:
    return not error.startswith(TIMED_OUT)
