"""What Turnscope needs to know of a vendor's format. Each format is one subclass, in one module."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any, ClassVar

from msgspec import Struct

from ..model import CallArrived
from .arguments import as_text
from .reader import Reader, WireCall
from .shapes import Json, blocks_in, text_in

ScriptedCalls = Sequence[tuple[str, str, Json | str]]
"""The ID, name and arguments of each call in a scripted response."""


class Result(Struct, gc=False):
    """What the model is told about one call, in no vendor's shape yet."""

    call: CallArrived
    text: str
    is_error: bool = False
    blocks: list[Json] | None = None
    """Text and images as Anthropic content blocks. `text` then stands in where only text fits."""


class HistoryResult(Struct, gc=False):
    """A result that a history holds."""

    call_id: str
    content: Any
    failed: bool | None = None
    """`None` where the format has no flag for failure."""
    name: str | None = None
    """The tool's name, where the format pairs by it."""
    running: bool = False
    """Whether the call goes on, so that a later result will replace this one."""
    call: WireCall | None = None
    """The call that it answers, once it is paired. An orphan or a duplicate has none."""
    position: int | None = None
    later: bool = False
    index: int | None = None
    """Of the message that holds it."""
    part: Json = {}
    """The block or message, as it was sent."""

    @property
    def text(self) -> str | None:
        return None if self.content is None else text_in(self.content) or as_text(self.content)


class Format(ABC):
    reader: ClassVar[type[Reader]]
    id_prefixes: ClassVar[tuple[str, str]]
    """How the vendor begins the ID of a response, and that of a call."""
    messages_field: ClassVar[str] = "messages"
    """The field of a request that holds the history."""
    parts_field: ClassVar[str | None] = None
    """The field of a message that holds its blocks, if results are blocks and not messages."""
    spans_messages: ClassVar[bool] = False
    """Whether the model's adjacent messages are one response."""
    results_follow_calls: ClassVar[bool] = True
    """Whether the vendor refuses anything between a response and its results."""
    pairs_by_order: ClassVar[bool] = False
    """Whether results must be in the order of their calls."""

    @property
    def name(self) -> str:
        return self.reader.format

    @abstractmethod
    def is_response(self, body: Json) -> bool: ...

    @abstractmethod
    def opens_stream(self, event: Json) -> bool: ...

    @abstractmethod
    def owns_message(self, message: Json) -> bool:
        """Whether a history's message has a shape that only this format has."""

    @abstractmethod
    def request(self, tools: Sequence[tuple[str, str, Json]], *, one_call: bool) -> Json:
        """Request parameters that offer tools, given the name, description and schema of each."""

    @abstractmethod
    def assistant(self, skeleton: Any, calls: Sequence[CallArrived]) -> list[Json]:
        """The model's messages: the calls, put back into what `Reader.assistant` gave."""

    @abstractmethod
    def result_part(self, result: Result) -> Json: ...

    @abstractmethod
    def read_result(self, part: Json) -> HistoryResult | None:
        """The result that one of a message's `parts` is, if it is one."""

    @abstractmethod
    def response(self, said: list[Json], head: Json, stop_reason: str | None) -> Json:
        """A whole response around the model's messages. `head` has its `id` and `model`."""

    @abstractmethod
    def scripted(self, head: Json, text: str | None, calls: ScriptedCalls) -> Json: ...

    @abstractmethod
    def events(self, whole: Json, size: int) -> Iterator[Json]:
        """The stream of a scripted response, with `size` characters in each fragment."""

    def is_entry(self, document: Json) -> bool:
        """Whether a file's record is surely a message or a saved response in this format."""
        return isinstance(document.get("role"), str) and "content" in document

    def routes(self, skeleton: Any, calls: Sequence[CallArrived]) -> dict[str, tuple[str, ...]]:
        """The `WireCall.routes` of a stored response's calls, by ID."""
        return {}

    def stream_in(self, body: Json) -> object:
        return None

    def system_in(self, body: Json) -> str:
        return text_in(body.get("system") or body.get("instructions"))

    def role_of(self, message: Json) -> str:
        return message.get("role", "user")

    def parts(self, message: Json) -> list[Json]:
        """The pieces of a client's message, each of which is a result or something else."""
        return blocks_in(message.get(self.parts_field)) if self.parts_field else [message]

    def results(self, results: Sequence[Result]) -> list[Json]:
        return self.result_messages([self.result_part(result) for result in results])

    def result_messages(self, parts: list[Json]) -> list[Json]:
        return [{"role": "user", self.parts_field: parts}] if self.parts_field and parts else parts

    def tidy(self, messages: list[Json]) -> list[Json]:
        """Repair what needs no pairing. Adjacent messages of a role become one, results first."""
        if not (field := self.parts_field):
            return messages
        merged: list[Json] = []
        for role, run in groupby(messages, self.role_of):
            first, *rest = run
            parts = [part for message in (first, *rest) for part in self.parts(message)]
            if role == "user":
                parts.sort(key=lambda part: self.read_result(part) is None)
            merged.append(first if parts == self.parts(first) else first | {field: parts})
        return merged
