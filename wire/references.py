"""Leads from a vendor's error to a turn, where the error names no call."""

import re
from typing import Final

from ..model import TurnRecord
from .shapes import blocks_in

_POSITION: Final = re.compile(r"\b(?:messages|input|contents)(?:\.|\[)(\d{1,7})\b")
_ITEM_ID: Final = re.compile(r"\b(?:fc|rs|ctc|msg)_[0-9A-Za-z]{8,80}\b")


def references(turn: TurnRecord) -> list[str]:
    """The IDs of the response's items, and the position of each message that has a fault."""
    items = [item.get("id") for item in blocks_in(turn.ended and turn.ended.assistant)]
    named = [*items, *(fault.item_id for fault in turn.faults)]
    found = [item for item in named if isinstance(item, str) and _ITEM_ID.fullmatch(item)]
    found += [f"message:{f.message_index}" for f in turn.faults if f.message_index is not None]
    return list(dict.fromkeys(found))


def references_in(error: str) -> list[str]:
    """What an error's text names, in the form that `references` gives. IDs come first."""
    positions = [f"message:{int(index)}" for index in _POSITION.findall(error)]
    return list(dict.fromkeys([*_ITEM_ID.findall(error), *positions]))
