"""What was said in a run, from messages in a vendor's format."""

from collections.abc import Callable, Iterable, Sequence
from typing import Final, NamedTuple

from ....model import Message, Usage
from ....model.failure import NO_RESULT, Failure, read_failure
from ....wire import Exchange, HistoryReader, Json
from ....wire.shapes import text_in, without
from ...importers.dialects.chat_messages import DETAILS, Details

NOT_RUN: Final = Failure(outcome="error", message="", effect="none", send_again=False).text
MAY_HAVE_RUN: Final = NO_RESULT.text
"""These two stand in a history for a framework's own error results. Only the guards read them."""


class Said(NamedTuple):
    """What a response holds besides its calls."""

    message: Message | None = None
    usage: Usage | None = None
    latency: int | None = None
    """In microseconds."""


def text_of_response(parts: Sequence[object]) -> Message | None:
    """The text of a response, read as a later history that holds the response will be."""
    try:
        entries = HistoryReader(every_response=True).read(parts)
    except TypeError:  # an item of an unknown shape must not end the framework's run
        return None
    response = next((entry for entry in entries if isinstance(entry, Exchange)), None)
    if response and (said := response.ended.message):
        return Message(said.role, said.text, response.reader.anchor)
    return None


def said_in(response: Json, latency: int | None = None) -> Said:
    """`response` is a Chat Completions message, as the importers' converters give one."""
    details: Details = response.get(DETAILS) or Details()
    text = text_of_response([without(response, DETAILS)]) if response["content"] else None
    return Said(text, details.usage, details.latency if latency is None else latency)


def as_history(converted: Iterable[Json], is_clean: Callable[[str], bool]) -> list[Json]:
    """`is_clean` says whether the words of a framework's error mean that nothing was changed."""
    return [_with_effect(without(message, DETAILS), is_clean) for message in converted]


def _with_effect(message: Json, is_clean: Callable[[str], bool]) -> Json:
    if (status := message.get("status")) in (None, "success"):
        return message
    if read_failure(text := text_in(message["content"])):
        return message
    clean = status in ("denied", "skipped") or (status == "error" and is_clean(text))
    return message | {"content": NOT_RUN if clean else MAY_HAVE_RUN}
