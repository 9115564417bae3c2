"""A secret that was found, and the token that stands for it."""

import hashlib
import os
import re
from typing import Final

from msgspec import Struct

Span = tuple[int, int]

TOKEN: Final = re.compile(r"\[REDACTED:[0-9a-f]{12}\]")
_PROCESS_KEY: Final = os.urandom(32)


class Found(Struct, frozen=True, gc=False):
    start: int
    end: int
    secret: str
    """As it reads without any escapes."""
    is_declared: bool = False
    """Whether the user's own rule found it."""


def holds_token(text: str | None) -> bool:
    """Whether part of the text was redacted."""
    return text is not None and TOKEN.search(text) is not None


def token_for(secret: str, key: bytes | None) -> str:
    digest = hashlib.blake2b(secret.encode(), key=key or _PROCESS_KEY, digest_size=6)
    return f"[REDACTED:{digest.hexdigest()}]"
