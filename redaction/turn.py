"""Redacts the events of one turn. A secret that its conversation has shown is secret everywhere."""

import hashlib
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import lru_cache, partial
from typing import TYPE_CHECKING, Any, Final, TypeVar

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from ..model import CallFinished, Clip, LateOutcome, StraysChanged, TurnOpened
from ..model.content import Mark, keys_in, rewrite, with_keys
from ..model.text import LONG, parts_of, well_formed
from .rules import Redaction
from .scrubber import OutOfTimeError, Scrubber
from .secrets import Conversations
from .tokens import TOKEN, token_for

if TYPE_CHECKING:
    from .search import Search

MAX_OUTPUT_BYTES: Final = 16 * 2**20

_S = TypeVar("_S", bound=Struct)
_DEFAULTS: Final = Redaction()
_REDACTED: Final[tuple[Mark, ...]] = ("attribute", "content", "notice")
_encode: Final = msgspec.json.Encoder().encode
_conversations: Final = Conversations()

# A stray write shows its keys to later turns, which may never have seen what makes them secret.
_secret_resources: Final = OrderedDict[str, str]()
_RESOURCES_REMEMBERED: Final = 4096


class TurnRedactor:
    """Turns events into their stored form. Give it one turn's events, in order, each once.

    Equal secrets get equal tokens under one `key`; without one, within this process. Secrets are
    shared with the other turns of the `conversation`, by default the one that the turn names.
    """

    __slots__ = (
        "_conversation",
        "_key",
        "_known",
        "_resources",
        "_scrubber",
        "_search",
        "_seen",
        "_withheld",
    )

    def __init__(
        self,
        redaction: Redaction | None = None,
        key: bytes | None = None,
        conversation: Hashable = None,
    ) -> None:
        self._search = _search_for(redaction or _DEFAULTS)
        self._key = key
        self._conversation = conversation
        self._scrubber: Scrubber | None = None
        self._known = 0
        """The size of the turn's secrets when they were last shared."""
        self._withheld: set[int] = set()
        self._resources: dict[str, str] = {}
        """The stored form of each key, so that equal keys stay equal."""
        self._seen: list[Struct] = []
        """Events that passed unchanged, and whose keys are not yet in `_resources`."""

    def hide(self, value: str) -> None:
        """Replace this secret wherever it appears from now on."""
        self._scrub.secrets.learn(well_formed(value), declared=True)

    def hide_keys(self, keys: Iterable[str]) -> None:
        """Treat the values of these keys as secrets."""
        self._search = self._scrub.search = self._search.with_keys(keys)

    def withhold(self, position: int) -> None:
        """Keep no content of the call at this position."""
        self._withheld.add(position)

    def redact(self, events: Sequence[_S]) -> Sequence[_S]:
        """The stored form: `events` itself if nothing had to change."""
        return self.encode(events)[0]

    def encode(
        self, events: Sequence[_S], deadline: float | None = None
    ) -> tuple[Sequence[_S], bytes]:
        """The stored form, and its JSON. Clean events cost one encoding and one scan.

        Work that would end after `deadline`, on `time.perf_counter`, raises `OutOfTimeError`.
        """
        if self._conversation is None and events and isinstance(events[0], TurnOpened):
            self._conversation = events[0].conversation
        try:
            stored, encoded = events, _encode(events) if deadline else _encode_in_parts(events)
        except (TypeError, ValueError, OverflowError, RecursionError):
            # A lone surrogate, or a value that JSON cannot hold.
            changes = dict.fromkeys((*_REDACTED, "label", "local", "key"), self._scrub.plain)
            stored = [rewrite(event, changes, ()) for event in events]
            encoded = _encode(stored)
        if deadline and (len(encoded) > LONG or self._search.scanner.is_compiling):
            raise OutOfTimeError
        known = _conversations.get((self._key, self._conversation))
        earlier = known and known.seen_in(encoded)
        if not (
            earlier
            or self._withheld
            or len(encoded) > MAX_OUTPUT_BYTES
            or (_secret_resources and StraysChanged in map(type, stored))
            or (self._scrubber and self._scrubber.secrets.may_be_in(encoded))
            or self._search.suspects(encoded)
        ):
            self._seen += stored
            return stored, encoded
        self._scrub.deadline, self._scrub.earlier = deadline, earlier
        redacted = self._redacted(stored)
        return (
            (stored, encoded) if redacted == [*stored] else (redacted, _encode_in_parts(redacted))
        )

    @property
    def _scrub(self) -> Scrubber:
        if self._scrubber is None:
            self._scrubber = Scrubber(self._search, self._key)
        return self._scrubber

    def _redacted(self, events: Sequence[_S]) -> list[_S]:
        scrub = self._scrub
        changes: dict[Mark, Any] = dict.fromkeys(_REDACTED, scrub.value)
        scrub.copies_only = False
        stored = [rewrite(event, changes, ()) for event in events]
        if scrub.secrets.size > self._known:
            # A copy may come before the name that gives the secret away.
            scrub.copies_only = True
            stored = [rewrite(event, changes, ()) for event in stored]
            self._known = scrub.secrets.size
            if self._conversation is not None:
                _conversations.add((self._key, self._conversation), scrub.secrets)
        scrub.deadline, scrub.copies_only = None, False
        return [self._within_limits(event) for event in stored]

    def _within_limits(self, event: _S) -> _S:
        """Runs once all secrets are known, because a key's stored form is settled for good."""
        if isinstance(event, LateOutcome):
            return replace(event, finish=self._within_limits(event.finish))
        if isinstance(event, StraysChanged):
            for key in keys_in(event):
                if stored := _secret_resources.get(key):
                    self._resources.setdefault(key, stored)
                    self.hide(key)
        if getattr(event, "position", None) in self._withheld:
            hide = partial(self._stored_key, partial(token_for, key=self._key))
            return rewrite(event, {"key": hide, "content": _names_only}, ())
        if isinstance(event, CallFinished):
            return _clipped(event)
        return with_keys(event, partial(self._stored_key, self._scrub.text))

    def _stored_key(self, redact: Callable[[str], str], key: str) -> str:
        while self._seen:
            self._resources |= {clean: clean for clean in keys_in(self._seen.pop())}
        if key not in self._resources:
            stored = self._resources[key] = redact(key)
            if stored != key:
                _secret_resources[key] = stored
                if len(_secret_resources) > _RESOURCES_REMEMBERED:
                    _secret_resources.popitem(last=False)
        return self._resources[key]


@lru_cache(64)
def _search_for(redaction: Redaction) -> "Search":
    from .search import search_for  # here, as a program that only reads a store has no use for it

    return search_for(redaction.keys, redaction.patterns, redaction.keep)


def _encode_in_parts(events: Sequence[Struct]) -> bytes:
    def prepared(event: Struct) -> Struct:
        if type(event) is not CallFinished or not event.output or len(event.output) <= LONG:
            return event
        parts = (_encode(part)[1:-1] for part in parts_of(event.output))
        return replace(event, output=msgspec.Raw(b"".join([b'"', *parts, b'"'])))

    return _encode([*map(prepared, events)])


def _names_only(content: Any) -> dict[str, None] | None:
    """Which context keys a withheld call set is kept, as conflicts are found by them."""
    return dict.fromkeys(content) if content.__class__ is dict else None


def _clipped(event: CallFinished) -> Any:
    output = event.output or ""
    if event.output_type == "json" and TOKEN.fullmatch(output):
        return replace(event, output=f'"{output}"')  # it was a bare number
    if len(output) * 4 <= MAX_OUTPUT_BYTES:
        return event
    parts = [part.encode() for part in parts_of(output)]
    if sum(map(len, parts)) <= MAX_OUTPUT_BYTES:
        return event
    whole = b"".join(parts)
    start = str(memoryview(whole)[:MAX_OUTPUT_BYTES], "utf-8", "ignore")
    clip = Clip(len(whole), hashlib.sha256(whole).hexdigest())
    return replace(event, output=start, output_type="text", clip=clip)
