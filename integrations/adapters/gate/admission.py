"""The gate, which admits a framework's calls, and the base class that gives an adapter one."""

import logging
import os
import threading
import time
import weakref
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping
from typing import Any, ClassVar, Final, Generic, Self, TypedDict, TypeVar, Unpack

from ....model import Policy
from ....model.findings import Rule
from ....model.wording import listing
from ....storage import Redaction, Retention
from ....tracer import Executor, Tracing
from ....tracer.runtime.once import Ledger
from ....tracer.runtime.outcomes import finish_of
from ....tracer.runtime.watcher import OnFinding
from ....tracer.tools.tool import AnyTool
from ....wire.arguments import parsed_or_empty
from .batch import Batch
from .calls import ANSWERED, KnownEnd, Reply, ToolCall, failed_before
from .hosted_turn import HostedTurn
from .modes import UNTAGGED, Modes, check_modes, stand_in
from .ticket import CallApprover, Ticket, ending_with

V = TypeVar("V")

logger: Final = logging.getLogger("turnscope")


class ExecutorOptions(TypedDict, total=False):
    policy: Policy | str
    store: str | os.PathLike[str] | None
    redaction: Redaction | None
    retention: Retention | None
    tracing: Tracing | None
    approver: CallApprover | None
    record_messages: bool
    on_finding: OnFinding | None
    rules: Iterable[Rule]
    silence: Iterable[str]


class AdapterOptions(ExecutorOptions, total=False):
    attributes: Mapping[str, Any] | None
    patience: float


class Gate(Executor):
    """An executor whose tools are stand-ins: it says when a framework may run each of its calls."""

    def __init__(
        self,
        modes: Modes | None,
        attributes: Mapping[str, Any],
        patience: object,
        **options: Unpack[ExecutorOptions],
    ) -> None:
        check_modes(modes)
        if not (isinstance(patience, int | float) and patience > 0):
            raise ValueError(f"patience must be a positive number of seconds, not {patience!r}")
        self._tagged = {name: stand_in(name, modes) for name in modes or ()}
        self._modes = modes
        required = {name for tool in self._tagged.values() for name in tool.requires}
        self._unmatched = {*self._tagged, *required}
        self._known: dict[str, AnyTool] = {}
        others = (stand_in(name, None) for name in required.difference(self._tagged))
        super().__init__([*self._tagged.values(), *others], **options)
        self.approver = options.get("approver")
        self._attributes = attributes
        self._patience = patience
        self._open: set[Batch] = set()
        self._lock = threading.Lock()
        self._watchdog: threading.Thread | None = None
        weakref.finalize(self, _end_all, self._open)  # at exit, as the watchdog holds a busy gate

    def open(self, reply: Reply) -> Batch | None:
        """Start a turn for the response; `None` if earlier turns have recorded all of it."""
        calls = self._outstanding(reply)
        if not (calls or reply.said):
            return None
        reply = reply._replace(succeeded={**reply.succeeded, **self._ended_before(reply)})
        try:
            turn = HostedTurn(self._setup, reply, self._attributes)
        except TypeError as error:
            if reply.history is None:
                raise
            logger.warning("a turn goes without its history, which cannot be read: %s", error)
            turn = HostedTurn(self._setup, reply._replace(history=None), self._attributes)
        batch = Batch(turn, reply, calls, self._open.discard)
        with self._lock:
            self._open.add(batch)
            if not (self._watchdog and self._watchdog.is_alive()):
                self._watchdog = threading.Thread(target=self._watch, name="turnscope-gate")
                self._watchdog.daemon = True
                self._watchdog.start()
        batch.begin()
        return batch

    def ticket(self, batch: Batch | None, call: ToolCall, alone: Callable[[], Reply]) -> Ticket:
        """A call that its batch does not wait for, such as a retry, is a turn of its own.

        `alone` gives that turn's response, without its calls.
        """
        while not (batch and (slot := batch.claim(call))):
            batch = self.open(alone()._replace(calls=[call]))
        return Ticket(batch, slot)

    def ledger(self, response: bytes) -> Ledger:
        return self._setup.ledgers.named(response)

    def returned_before(self, name: str, output: object) -> KnownEnd:
        """Judge an output from before a pause: the tool's `failed` may find it a failure."""
        if (tool := self._tagged.get(name)) and tool.failed:
            finish = finish_of(ending_with(output), tool, 0, 0)
            if finish.outcome != "ok":
                return failed_before(finish.error, finish.effect)
        return ANSWERED

    def check_names(self, tools: Collection[str]) -> None:
        """Warn, once, of names in `modes` that may be misspellings of an agent's tools.

        This is not an error, as the adapter may serve another agent that has such a tool.
        """
        if not self._unmatched:
            return
        with self._lock:
            unmatched = self._unmatched = self._unmatched.difference(tools)
            if untagged := [name for name in tools if name not in self._tagged]:
                self._unmatched = set[str]()
        if unmatched and untagged:
            logger.warning(
                "modes names %s, but this agent has no such tool; modes leaves out %s",
                listing(sorted(unmatched)),
                listing(untagged),
            )

    def close(self) -> None:
        _end_all(self._open)
        super().close()

    def _ended_before(self, reply: Reply) -> dict[str, bool]:
        """The history ends before the response, so it lacks the calls from before a pause."""
        return {
            call.name: call.known_end == ANSWERED
            for call in reply.calls
            if call.known_end and call.known_end.kind in ("answered", "failed", "skipped")
        }

    def _outstanding(self, reply: Reply) -> list[tuple[ToolCall, AnyTool | None]]:
        """The calls that are not recorded yet, and the earlier writes that may stop them."""
        calls: list[tuple[ToolCall, AnyTool | None]] = []
        call_to_come = write_to_come = False
        for call in reversed(reply.calls):
            known = self._tool(call.name, reply)
            tool = known or UNTAGGED
            match call.known_end and call.known_end.kind:
                case "answered":
                    belongs = False
                case "failed":
                    belongs = call_to_come and tool.mode != "read"
                case "skipped":
                    belongs = write_to_come and tool.tags(parsed_or_empty(call.arguments)).writes
                case "denied":
                    belongs = True
                case _:
                    belongs = call_to_come = True
                    write_to_come |= tool.mode != "read"
            if belongs:
                calls.append((call, known))
        return calls[::-1]

    def _tool(self, name: str, reply: Reply) -> AnyTool | None:
        """Only real tools are remembered, as a model can make up names without end."""
        if name not in self._known and (schema := reply.schema_of(name)):
            self._known[name] = stand_in(name, self._modes, schema)
        return self._known.get(name) or self._tagged.get(name)

    def _watch(self) -> None:
        """End stalled batches. Other code can answer a call, which then never reaches the gate."""
        while True:
            time.sleep(min(self._patience / 4, 1))
            with self._lock:
                if not (batches := self._open.copy()):
                    self._watchdog = None
                    return
            for batch in batches:
                batch.end_if_stalled(self._patience)


def _end_all(batches: set[Batch]) -> None:
    for batch in batches.copy():
        batch.end()
        batch.wait_for_journal()


class Adapter:
    """`modes` tags the framework's tools by name, and an untagged tool is a write.

    `policy="gather"` only observes. `patience` is how many seconds a turn in which nothing runs
    waits for a call that the framework has yet to hand over. The other options are `Executor`'s.
    One adapter serves any number of runs at once.
    """

    _framework: ClassVar[str]

    def __init__(
        self,
        modes: Modes | None = None,
        *,
        attributes: Mapping[str, Any] | None = None,
        patience: float = 30.0,
        **options: Unpack[ExecutorOptions],
    ) -> None:
        labels = {"framework": self._framework, **(attributes or {})}
        self._gate = Gate(modes, labels, patience, **options)

    def close(self) -> None:
        """Fold what was recorded into DuckDB. The end of the process does so too."""
        self._gate.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class ByRun(Generic[V]):
    """A table for each run, which lives as long as the run's object does."""

    def __init__(self) -> None:
        self._tables: dict[int, dict[Hashable, V]] = {}

    def of(self, run: object) -> dict[Hashable, V]:
        if id(run) not in self._tables:
            weakref.finalize(run, self._tables.pop, id(run), None).atexit = False
        return self._tables.setdefault(id(run), {})
