"""Tells the IDs that name one call or response in all the world from those that recur."""

import re
from typing import Final

# Providers draw their IDs at random; `call_0`, `search:1` and `toolu_REDACTED_1` recur.
_RANDOM_RUN: Final = re.compile(r"[0-9A-Za-z]{20}|[0-9a-f]{8}(?:-[0-9a-f]{4}){3}")
_COUNTER: Final = re.compile(r"[:_][0-9]{1,4}\Z")


def is_unique(provider_id: str) -> bool:
    """Whether the ID looks random, so that no other call or response has it."""
    return bool(_RANDOM_RUN.search(provider_id)) and not _COUNTER.search(provider_id[-5:])
