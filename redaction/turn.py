"""Redacts the events of one turn, in which a secret seen once is a secret everywhere."""

import hashlib
from collections import OrderedDict
from collections.abc import Iterable, Sequence
from typing import Any, Final

import msgspec
from msgspec.structs import replace

from ..model import (
    CallArrived,
    CallFinished,
    Clip,
    ContextChange,
    Event,
    HistoryFault,
    LateOutcome,
    ResponseEnded,
    ResponseStarted,
    StraysChanged,
    Tags,
    TurnOpened,
)
from ..model.events import touched_keys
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
        for event in self._seen:
            for key in touched_keys(event):
                self._resources.setdefault(key, key)
        self._seen.clear()
        known = len(self._scrub.secrets)
        stored = [self._without_secrets(event) for event in events]
        if len(self._scrub.secrets) > known:
            # A copy may come before the key that gives the secret away.
            stored = [self._without_secrets(event) for event in events]
        return [self._within_limits(event) for event in stored]

    def _without_secrets(self, event: Event) -> Event:
        text, value = self._text, self._scrub.value
        match event:
            case CallArrived():
                return replace(
                    event,
                    call_id=well_formed(event.call_id),
                    name=well_formed(event.name),
                    kind=well_formed(event.kind),
                    original_id=_label(event.original_id),
                    arguments=text(event.arguments),
                    error=text(event.error),
                    echo=value(event.echo),
                )
            case CallFinished():
                return self._finish_without_secrets(event)
            case LateOutcome():
                return replace(event, finish=self._finish_without_secrets(event.finish))
            case TurnOpened():
                return replace(
                    event,
                    host=_label(event.host),
                    conversation=text(event.conversation),
                    attributes=value(event.attributes),
                    context=value(event.context),
                )
            case ResponseStarted():
                response_id, model = _label(event.response_id), _label(event.model)
                return replace(event, response_id=response_id, model=model)
            case ResponseEnded():
                return replace(
                    event,
                    assistant=value(event.assistant),
                    stop_reason=_label(event.stop_reason),
                    error=text(event.error),
                )
            case HistoryFault():
                return replace(
                    event, detail=self._scrub.text(event.detail), call_id=_label(event.call_id)
                )
            case _:
                return event

    def _finish_without_secrets(self, event: CallFinished) -> CallFinished:
        change = event.change and ContextChange(
            self._scrub.value(event.change.set), tuple(map(self._scrub.key, event.change.delete))
        )
        output = self._text(event.output)
        if event.output_type == "json" and output and TOKEN.fullmatch(output):
            output = f'"{output}"'  # it was a bare number
        error, traceback = self._text(event.error), self._text(event.traceback)
        return replace(event, output=output, error=error, traceback=traceback, change=change)

    def _text(self, text: str | None) -> str | None:
        return text if text is None else self._scrub.text(text)

    def _within_limits(self, event: Event) -> Event:
        """Runs once all secrets are known, because a key's stored form is settled for good."""
        match event:
            case CallArrived() if event.position in self._withheld:
                tags = self._tags(event.tags, withheld=True)
                return replace(event, tags=tags, arguments=None, error=None)
            case CallArrived():
                return replace(event, tags=self._tags(event.tags))
            case StraysChanged():
                for key in touched_keys(event):
                    if key in _secret_resources and key not in self._resources:
                        self._resources[key] = _secret_resources.get(key, key)
                        self.hide(key)
                strays = (replace(stray, tags=self._tags(stray.tags)) for stray in event.strays)
                return replace(event, strays=tuple(strays))
            case CallFinished():
                return self._finish_within_limits(event)
            case LateOutcome():
                return replace(event, finish=self._finish_within_limits(event.finish))
            case _:
                return event

    def _finish_within_limits(self, event: CallFinished) -> CallFinished:
        if event.position in self._withheld:
            blanks: dict[str, Any] = dict.fromkeys(event.change.set) if event.change else {}
            change = event.change and replace(event.change, set=blanks)
            return replace(event, output=None, error=None, traceback=None, change=change)
        if event.output is None or len(whole := event.output.encode()) <= MAX_OUTPUT_BYTES:
            return event
        return replace(
            event,
            output=whole[:MAX_OUTPUT_BYTES].decode(errors="ignore"),
            output_type="text",
            clip=Clip(len(whole), hashlib.sha256(whole).hexdigest()),
        )

    def _tags(self, tags: Tags, *, withheld: bool = False) -> Tags:
        for key in tags.touches:
            if key not in self._resources:
                text = well_formed(key)
                stored = self._scrub.secrets.token(text) if withheld else self._scrub.plain(text)
                self._resources[key] = stored
                if stored != key:
                    _secret_resources[key] = stored
                    if len(_secret_resources) > _RESOURCES_REMEMBERED:
                        _secret_resources.popitem(last=False)
        return replace(tags, touches=tuple(self._resources[key] for key in tags.touches))


def _label(text: str | None) -> str | None:
    return text and well_formed(text)
