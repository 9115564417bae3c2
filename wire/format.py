"""What Turnscope needs to know of a vendor's format. Each format is one subclass, in one module."""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any, ClassVar, NamedTuple

from msgspec import Struct

from ..model import CallArrived
from .arguments import as_text
from .flaws import Checkup, Flaw
from .reader import Draft, Reader, WireCall
from .shapes import Json, blocks_in, text_in

ScriptedCalls = Sequence[tuple[str, str, Json | str]]
"""The ID, name and arguments of each call in a scripted response."""


class Result(Struct, gc=False):
    """What the model is told about one call, in no vendor's shape yet."""

    call: CallArrived
    text: str
    is_error: bool = False
    blocks: list[Json] | None = None
    """Text and media as Anthropic content blocks. `text` then stands in where only text fits."""
    approved: bool = False
    """Whether the call needed approval, was given it, and ran."""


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
    in_place: bool = False
    """Whether it stands with the other results, straight after its response."""
    misplaced: bool = False
    index: int | None = None
    """Of the message that holds it."""
    part: Json = {}
    """The block or message, as it was sent."""

    @property
    def text(self) -> str | None:
        return None if self.content is None else text_in(self.content) or as_text(self.content)


Field = tuple[Json, str]
"""An object in a history, and one of its keys."""


class CallFields(NamedTuple):
    """Where a call or a result in a history holds each of these, if it has a place for it."""

    id: Field | None
    name: Field | None = None
    arguments: Field | None = None


def legal_name(name: str) -> str:
    """The nearest name that every vendor takes."""
    return re.sub(r"[^\w-]", "_", name[:64], flags=re.ASCII) or "unnamed"


def name_to_send(call: CallArrived) -> str:
    """A model can invent a name for which its own vendor refuses every later request."""
    return legal_name(call.name) if call.defect in ("unknown_tool", "truncated") else call.name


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
    tool_name: ClassVar[re.Pattern[str]] = re.compile(r"[\w-]{1,128}", re.ASCII)
    """The names that a call in a history may have."""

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
    def call_fields(self, sent: Json) -> CallFields: ...

    @abstractmethod
    def result_fields(self, part: Json) -> CallFields: ...

    @abstractmethod
    def message_flaws(self, message: Json, checkup: Checkup) -> Iterator[Flaw]:
        """The format's rules for any one message of a history."""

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

    def response_flaws(
        self, said: list[Json], calls: list[Draft], checkup: Checkup
    ) -> Iterator[Flaw]:
        """The format's rules for a response with calls, beyond those that every format has."""
        return iter(())

    def takes_call_id(self, call_id: str, checkup: Checkup) -> bool | str:
        """`True`, `False`, or the name of the one vendor that does not take it."""
        return True

    def refuses_split_results(self, checkup: Checkup) -> bool | str:
        """Whether one response's results must be in one message, or the one vendor who says so."""
        return False

    def restore(self, calls: list[WireCall], skeleton: Any) -> None:
        """Give a stored turn's calls what their events do not hold, such as their routes."""
        return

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

    def merge_adjacent(self, messages: list[Json]) -> list[Json]:
        """Where messages hold blocks, adjacent messages of a role become one, results first."""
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
