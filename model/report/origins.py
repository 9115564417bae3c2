"""Where the value of a call's argument came from, and what was written since."""

from collections.abc import Iterator
from itertools import islice
from typing import Final, Literal, NamedTuple, cast

from msgspec import Struct

from ..conversation import Conversation, ConversationCall, Step
from ..errors import TurnscopeError
from ..events import CallRef, Effect
from ..labels import call_label, parsed
from ..messages import Message
from ..turn import CallRecord
from ..wording import listing, shorten
from .value_search import ValueSearch

Holder = Literal["system", "user", "assistant", "result", "arguments"]

_MOST_VALUES: Final = 50
_AROUND: Final = 40
_HOLDERS: Final[dict[Holder, str]] = {
    "system": "the system prompt",
    "user": "a message from the user",
    "assistant": "its own message",
    "result": "the result of {}",
    "arguments": "the arguments of {}",
}


class Source(Struct, frozen=True):
    """A message or a call that holds a value."""

    turn_id: str
    position: int | None
    """`None` for a message."""
    role: Holder
    excerpt: str
    step: int
    """Its index in `Conversation.steps`."""
    label: str = ""
    """Of the call."""


class WriteBetween(Struct, frozen=True):
    turn_id: str
    position: int
    label: str
    effect: Effect


class Origin(Struct, frozen=True):
    argument: str
    """Such as `order_id` or `items[0].sku`."""
    value: str
    source: Source | None
    """What first held the value, of all that the model had seen or said."""
    latest: Source | None
    """The last message or result to show it to the model before the call."""
    writes_between: list[WriteBetween]
    """The writes that happened, or may have, between `source` and the call."""
    given: bool | None
    """Whether the model was given the value before it used it; `None` if the record cannot say."""
    sentence: str


class _Text(NamedTuple):
    step: int
    role: Holder
    text: str


def origins_of(conversation: Conversation, call: CallRef) -> list[Origin]:
    """One for each text and number in the call's arguments, up to 50."""
    arguments = conversation.turn(call.turn_id).calls[call.position].arguments
    values = islice(_leaves("", parsed(arguments or "")), _MOST_VALUES)
    past = _Past(conversation, call)
    return [past.origin_of(name or "input", value) for name, value in values]


def origin_of(conversation: Conversation, call: CallRef, value: str) -> Origin:
    """For any text, such as one word of a long argument."""
    if not value.strip():
        raise TurnscopeError("give a value to look for")
    return _Past(conversation, call).origin_of("", value)


def _leaves(path: str, value: object) -> Iterator[tuple[str, str | float]]:
    if isinstance(value, dict):
        for name, inner in cast(dict[str, object], value).items():
            yield from _leaves(f"{path}.{name}" if path else name, inner)
    elif isinstance(value, list):
        for index, inner in enumerate(cast(list[object], value)):
            yield from _leaves(f"{path}[{index}]", inner)
    elif isinstance(value, str | int | float) and type(value) is not bool and str(value).strip():
        yield path, value


class _Past:
    """What came before a call, as far as its model could see."""

    def __init__(self, conversation: Conversation, ref: CallRef) -> None:
        self._steps = steps = conversation.steps
        call = conversation.turn(ref.turn_id).calls[ref.position]
        self._end = end = next(at for at, step in enumerate(steps) if step.what is call)
        under = steps[end].under
        # The results of the turns that were still open had not gone back to any model.
        still_open = {ref.turn_id, *(above.turn_id for above in under)}
        self._texts: list[_Text] = []
        unrecorded = False
        for at, (turn, what, inside) in enumerate(steps[:end]):
            if inside != under[: len(inside)]:
                continue  # in another sub-agent
            if isinstance(what, Message):
                self._texts.append(_Text(at, what.role, what.text))
            elif what is not None:
                if turn.id != ref.turn_id:
                    self._texts.append(_Text(at, "arguments", what.arguments or ""))
                if turn.id not in still_open and what.finish:
                    result = what.output or what.error or ""
                    self._texts.append(_Text(at, "result", result))
                    clipped = what.finish.clip is not None
                    unrecorded |= clipped or (what.output is None and what.outcome == "ok")
        self._gap = "some results were not recorded in full" if unrecorded else ""
        if not any(text.role == "user" for text in self._texts):
            self._gap = "the user's messages were not recorded"

    def origin_of(self, argument: str, value: str | float) -> Origin:
        search = ValueSearch(value)
        source = next(self._sources(iter(self._texts), search), None)
        shown = (t for t in reversed(self._texts) if t.role not in ("assistant", "arguments"))
        latest = source and next(self._sources(shown, search), None)
        writes = self._writes_after(source.step) if source else []
        given = source is not None and source.role not in ("assistant", "arguments")
        return Origin(
            argument,
            shorten(str(value), 200),
            source,
            latest,
            writes,
            None if self._gap and not given else given,
            self._sentence(source, latest, writes, given),
        )

    def _sources(self, texts: Iterator[_Text], search: ValueSearch) -> Iterator[Source]:
        for at, role, text in texts:
            if found := search.find(text):
                start, end = found
                excerpt = shorten(text[max(start - _AROUND, 0) : end + _AROUND], 200)
                turn, what, _ = self._steps[at]
                if isinstance(what, CallRecord):
                    label = call_label(what.name, what.arguments)
                    yield Source(turn.id, what.position, role, excerpt, at, label)
                else:
                    yield Source(turn.id, None, role, excerpt, at)

    def _writes_after(self, step: int) -> list[WriteBetween]:
        writes = filter(None, map(_write_in, self._steps[step + 1 : self._end]))
        return [write for write in writes if write.effect != "none"]

    def _sentence(
        self, source: Source | None, latest: Source | None, writes: list[WriteBetween], given: bool
    ) -> str:
        if source is None or not given:
            said = f"The model wrote it in {_place(source)}; nothing" if source else "Nothing"
            if self._gap:
                return f"{said} recorded before holds it, but {self._gap}."
            return f"{said} before holds it: the model made it up or worked it out."
        sentence = f"It first appears in {_place(source)}."
        if latest and latest.step != source.step:
            sentence += f" It was last seen in {_place(latest)}."
            writes = self._writes_after(latest.step)
        if not writes:
            return f"{sentence} No write is known since."
        return f"{sentence} Written since: {listing([shorten(w.label, 60) for w in writes])}."


def _place(source: Source) -> str:
    return _HOLDERS[source.role].format(shorten(source.label, 60))


def _write_in(step: Step) -> WriteBetween | None:
    turn, call, _ = step
    if not isinstance(call, CallRecord) or not call.tags.writes or call.reused:
        return None
    write = ConversationCall(turn, call)
    return WriteBetween(turn.id, call.position, write.label, write.effect)
