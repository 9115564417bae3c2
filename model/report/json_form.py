"""The one JSON form of a turn and of a conversation, for programs to read."""

import re
from typing import Any, Final

import msgspec
from msgspec import structs

from ..conversation import Conversation
from ..effects import effect_of
from ..labels import call_label
from ..text import CONTROLS
from ..turn import CallRecord, TurnRecord
from ..wording import Names
from .conversation_verdict import conversation_verdict
from .narration import narrate, timeline_events
from .story import story_of
from .verdict import Verdict

# JSON itself escapes only the controls below U+0020.
_UNESCAPED: Final = re.compile(f"[{''.join(chr(code) for code in CONTROLS if code > 0x20)}]")


def json_text(value: object) -> str:
    """Indented JSON that is safe to print: whatever could drive a terminal is escaped."""
    text = msgspec.json.format(msgspec.json.encode(value, enc_hook=str)).decode()
    return _UNESCAPED.sub(lambda found: f"\\u{ord(found[0]):04x}", text)


def conversation_as_data(conversation: Conversation) -> dict[str, Any]:
    """Calls come as a line each. `turn_as_data` gives their arguments and results in full."""
    story = story_of(conversation)
    return {
        "conversation_id": conversation.id,
        "title": conversation.title,
        "started_at_us": conversation.started_at,
        "models": conversation.models,
        "attributes": conversation.attributes,
        "usage": structs.asdict(conversation.usage),
        "turn_ids": [turn.id for turn in conversation.turns],
        **structs.asdict(conversation_verdict(conversation, story)),
        "story": story,
    }


def turn_as_data(turn: TurnRecord, verdict: Verdict) -> dict[str, Any]:
    opened, names = turn.opened, Names(turn)
    return {
        "turn_id": turn.id,
        "response_id": turn.response_id,
        "conversation_id": opened.conversation,
        "model": turn.response.model,
        "policy": turn.policy and turn.policy.name,
        "origin": opened.origin,
        "status": turn.status,
        "error": turn.error,
        "started_at_us": opened.started_at,
        "duration_us": turn.duration,
        "attributes": opened.attributes,
        "messages": [{"role": message.role, "text": message.text} for message in turn.messages],
        "usage": turn.usage and structs.asdict(turn.usage),
        **structs.asdict(verdict),
        "calls": [_call_as_data(turn, call) for call in turn.calls],
        "emitted": turn.emitted,
        "context": turn.context,
        "timeline": [
            {"at_us": e.at, "event": narrate(e, turn, names)} for e in timeline_events(turn)
        ],
    }


def _call_as_data(turn: TurnRecord, call: CallRecord) -> dict[str, Any]:
    return {
        "position": call.position,
        "call_id": call.id,
        "tool": call.name,
        "label": call_label(call.name, call.arguments),
        "mode": call.tags.mode,
        "group": call.group,
        "outcome": call.outcome,
        "reason": call.reason,
        "effect": effect_of(turn, call),
        "arguments": call.arguments,
        "output": call.output,
        "error": call.error,
        "traceback": call.finish and call.finish.traceback,
        "started_us": call.started_at,
        "duration_us": call.duration,
        "decisions": [
            {"at_us": d.at, "decision": d.action, "rule": d.rule, "blockers": d.blockers}
            for d in call.decisions
        ],
    }
