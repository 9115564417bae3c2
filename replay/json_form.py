"""The one JSON form of a diff and of a what-if, for programs to read."""

from typing import Any

from msgspec import structs

from .alignment import ConversationDiff
from .comparison import Diff
from .conversation_whatif import ConversationWhatIf
from .whatif import WhatIf


def diff_as_data(difference: Diff | ConversationDiff) -> dict[str, Any]:
    headline = {} if isinstance(difference, Diff) else {"headline": difference.headline}
    return {"same": difference.same, **headline, **structs.asdict(difference)}


def what_if_as_data(result: WhatIf | ConversationWhatIf) -> dict[str, Any]:
    if isinstance(result, ConversationWhatIf):
        turns = [*map(what_if_as_data, result.turns)]
        return {"same": result.same, **structs.asdict(result), "turns": turns}
    return {
        "same": result.diff.same,
        "headline": result.headline,
        **structs.asdict(result.diff),
        "assumptions": result.assumptions,
        "latency_is_lower_bound": result.latency_is_lower_bound,
    }
