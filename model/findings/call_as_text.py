"""A rule for tool calls that the model's server did not parse, and passed on as text."""

import re
from collections.abc import Iterator
from typing import Final

from ..labels import parsed
from ..turn import TurnRecord
from ..wording import shorten
from .definition import Case, rule

# How the chat templates of Qwen, Hermes, Claude, Mistral, Llama, DeepSeek, Kimi, gpt-oss and
# Gemma open a call.
_OPENING: Final = re.compile(
    r"<function=[\w.-]+>|<tool_call>\s*[\w{<]|<(?:\w+:)?invoke name=|\[TOOL_CALLS\]"
    r"|<\|python_tag\|>|<[|\uff5c]tool[_\u2581]call|\bto=functions\.\w|^```tool_code",
    re.MULTILINE,
)
_QUOTED_CODE: Final = re.compile(r"```(?!tool_code).*?```|`[^`\n]+`", re.DOTALL)


@rule(
    "warning",
    fix="The call did not run. Check that the model's server has the tool-call parser and chat "
    "template for this model, and that the request lists the tools.",
)
def call_as_text(turn: TurnRecord) -> Iterator[Case]:
    """A response's text holds what looks like a tool call that was not parsed."""
    if not (turn.ended and turn.ended.message):
        return
    text = turn.ended.message.text.strip()
    # Code in backticks is the model explaining a format, not using it.
    if _OPENING.search(text) and (found := _OPENING.search(prose := _QUOTED_CODE.sub("", text))):
        text = prose[found.start() :]
    elif turn.calls or not _is_call_as_json(text):
        return
    yield Case((), f"The response's text holds a call that never ran: {shorten(text, 80)}")


def _is_call_as_json(text: str) -> bool:
    text = text.removeprefix("```json").strip("`\n ")
    match parsed(text) if text.startswith(("{", "[")) else None:
        case ({"name": str(), **rest}) | [{"name": str(), **rest}, *_]:
            return rest.keys() - {"type", "id"} in ({"arguments"}, {"parameters"})
        case _:
            return False
