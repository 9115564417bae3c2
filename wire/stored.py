"""What the model said in a turn, rebuilt from the turn's record."""

from ..model import TurnRecord
from ..model.messages import Message
from .reader import WireCall
from .registry import FORMATS
from .shapes import Json


def assistant_messages(turn: TurnRecord) -> list[Json]:
    """The assistant's part as it goes into the history, with repaired IDs and arguments."""
    if turn.response.format is None or turn.ended is None or turn.ended.assistant is None:
        return []
    calls = [call.arrival for call in turn.calls]
    return FORMATS[turn.response.format].assistant(turn.ended.assistant, calls)


def assistant_text(turn: TurnRecord) -> Message | None:
    """The response's text, for a turn of format 1, which did not record it apart."""
    if turn.response.format is None or turn.ended is None or turn.ended.assistant is None:
        return None
    text = FORMATS[turn.response.format].reader().words(turn.ended.assistant)
    return Message("assistant", text, turn.calls[0].id if turn.calls else None) if text else None


def whole_response(turn: TurnRecord) -> Json | None:
    """The response as if it had not been streamed, or `None` if the turn does not hold it."""
    if turn.response.format is None or turn.ended is None:
        return None
    head = {"id": turn.response_id, "model": turn.response.model}
    wire = FORMATS[turn.response.format]
    return wire.response(assistant_messages(turn), head, turn.ended.stop_reason)


def wire_calls(turn: TurnRecord) -> list[WireCall]:
    """The turn's calls as they were before any tool looked at them."""
    calls = [
        WireCall(
            call.id,
            call.name,
            call.arguments or "",
            call.arrival.kind,
            defect="truncated" if call.arrival.defect == "truncated" else None,
            echo=call.arrival.echo,
        )
        for call in turn.calls
    ]
    if wire := FORMATS.get(turn.response.format or ""):
        wire.restore(calls, turn.ended and turn.ended.assistant)
    return calls
