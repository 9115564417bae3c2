"""Redacts the events of one turn, in which a secret seen once is a secret everywhere."""

import hashlib
from collections import OrderedDict
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any, Final

import msgspec
from msgspec.structs import replace

from ..model import CallFinished, Clip, Event, LateOutcome, StraysChanged
from ..model.content import Mark, keys_in, rewrite, with_keys
from ..model.text import well_formed
from .rules import Redaction, rules_for
from .scrubber import Scrubber
from .secrets import TOKEN, Secrets

MAX_OUTPUT_BYTES: Final = 16 * 2**20

_DEFAULTS: Final = Redaction()
_encode: Final = msgspec.json.Encoder().encode

# A stray write shows its keys to later turns, which never saw what makes them secret.
_secret_resources: Final = OrderedDict[str, str]()
_RESOURCES_REMEMBERED: Final = 4096


class TurnRedactor:
    """Turns events into their stored form. Give it one turn's events, in order, each once.

    Equal secrets get equal tokens under one `key`; without one, within this process.
    """

    __slots__ = ("_key", "_resources", "_rules", "_scrubber", "_seen", "_withheld")

    def __init__(self, redaction: Redaction | None = None, key: bytes | None = None) -> None:
        redaction = redaction or _DEFAULTS
        self._rules = rules_for(redaction.keys, redaction.patterns, redaction.keep)
        self._key = key
        self._scrubber: Scrubber | None = None
        self._withheld: set[int] = set()
        self._resources: dict[str, str] = {}
        """The stored form of each `touches` key, so that equal keys stay equal."""
        self._seen: list[Event] = []
        """Events that passed unchanged, and whose keys are not yet in `_resources`."""

    def hide(self, value: str) -> None:
        """Replace this secret wherever it appears from now on."""
        self._scrub.secrets.learn(well_formed(value))

    def hide_keys(self, keys: Iterable[str]) -> None:
        """Treat the values of these keys as secrets."""
        self._rules = self._scrub.rules = self._rules.with_keys(keys)

    def withhold(self, position: int) -> None:
        """Keep no content of the call at this position."""
        self._withheld.add(position)

    def redact(self, events: Sequence[Event]) -> Sequence[Event]:
        """The stored form: `events` itself if nothing had to change."""
        return self.encode(events)[0]

    def encode(self, events: Sequence[Event]) -> tuple[Sequence[Event], bytes]:
        """The stored form, and its JSON. Clean events cost one encoding and one scan."""
        try:
            encoded = _encode(events)
        except (TypeError, ValueError, OverflowError, RecursionError):
            encoded = None  # a lone surrogate, or a value that JSON cannot hold
        if encoded is not None and self._is_clean(events, encoded):
            self._seen += events
            return events, encoded
        stored = self._redact_each(events)
        rewritten = _encode(stored)
        return (events if rewritten == encoded else stored), rewritten

    @property
    def _scrub(self) -> Scrubber:
        if self._scrubber is None:
            self._scrubber = Scrubber(self._rules, Secrets(self._key))
        return self._scrubber

    def _is_clean(self, events: Sequence[Event], encoded: bytes) -> bool:
        if self._withheld or self._rules.patterns or len(encoded) > MAX_OUTPUT_BYTES:
            return False
        if _secret_resources and StraysChanged in map(type, events):
            return False
        if self._scrubber and self._scrubber.secrets.may_be_in(encoded.decode()):
            return False
        return not self._rules.hinted(encoded)

    def _redact_each(self, events: Sequence[Event]) -> list[Event]:
        self._resources |= {key: key for event in self._seen for key in keys_in(event)}
        self._seen.clear()
        value = self._scrub.value
        changes: dict[Mark, Any] = dict.fromkeys(("attribute", "content", "notice"), value)
        changes["label"] = well_formed
        known = len(self._scrub.secrets)
        stored = [rewrite(event, changes, ()) for event in events]
        if len(self._scrub.secrets) > known:
            # A copy may come before the key that gives the secret away.
            stored = [rewrite(event, changes, ()) for event in events]
        return [self._within_limits(event) for event in stored]

    def _within_limits(self, event: Event) -> Event:
        """Runs once all secrets are known, because a key's stored form is settled for good."""
        if isinstance(event, LateOutcome):
            return replace(event, finish=self._within_limits(event.finish))
        if isinstance(event, StraysChanged):
            for key in keys_in(event):
                if key in _secret_resources and key not in self._resources:
                    self._resources[key] = _secret_resources.get(key, key)
                    self.hide(key)
        if getattr(event, "position", None) in self._withheld:
            hide = partial(self._stored_key, self._scrub.secrets.token)
            return rewrite(event, {"key": hide, "content": _names_only}, ())
        if isinstance(event, CallFinished):
            return _clipped(event)
        return with_keys(event, partial(self._stored_key, self._scrub.plain))

    def _stored_key(self, redact: Callable[[str], str], key: str) -> str:
        if key not in self._resources:
            stored = self._resources[key] = redact(well_formed(key))
            if stored != key:
                _secret_resources[key] = stored
                if len(_secret_resources) > _RESOURCES_REMEMBERED:
                    _secret_resources.popitem(last=False)
        return self._resources[key]


def _names_only(content: Any) -> dict[str, None] | None:
    """Which context keys a withheld call set is kept, as conflicts are found by them."""
    return dict.fromkeys(content) if content.__class__ is dict else None


def _clipped(event: CallFinished) -> CallFinished:
    if event.output_type == "json" and event.output and TOKEN.fullmatch(event.output):
        return replace(event, output=f'"{event.output}"')  # it was a bare number
    if event.output is None or len(whole := event.output.encode()) <= MAX_OUTPUT_BYTES:
        return event
    start = whole[:MAX_OUTPUT_BYTES].decode(errors="ignore")
    clip = Clip(len(whole), hashlib.sha256(whole).hexdigest())
    return replace(event, output=start, output_type="text", clip=clip)
