"""A turn and its calls, as the program that runs them sees them."""

from collections.abc import AsyncIterator, Sequence
from typing import Any, Self

import msgspec

from ..model import CallFinished, CallRecord, Outcome, Reason, TurnRecord
from ..model.findings import Finding, check_conversation
from ..wire import Json, assistant_messages
from ..wire.arguments import parsed_or_empty
from .core.results import result_messages
from .runtime.execution import Execution
from .runtime.response_source import StreamedResponse, WholeResponse
from .runtime.signals import run_blocking


class Call:
    """One tool call. `outcome` is `None` until it has ended."""

    __slots__ = ("_record",)

    def __init__(self, record: CallRecord) -> None:
        self._record = record

    @property
    def position(self) -> int:
        return self._record.position

    @property
    def id(self) -> str:
        return self._record.id

    @property
    def name(self) -> str:
        return self._record.name

    @property
    def arguments(self) -> Json:
        """As the model sent them; `{}` if they were cut or were not a JSON object."""
        return parsed_or_empty(self._record.arguments)

    @property
    def group(self) -> int | None:
        return self._record.group

    @property
    def outcome(self) -> Outcome | None:
        return self._record.outcome

    @property
    def reason(self) -> Reason | None:
        return self._record.reason

    @property
    def output(self) -> Any:
        """What the handler returned; `None` if it did not return."""
        return self._record.finish and recorded_output(self._record.finish)

    @property
    def error(self) -> str | None:
        return self._record.error

    def __repr__(self) -> str:
        return f"<Call {self.position} {self.name} {self._record.fate}>"


class Turn:
    """One response's calls. Run it with `await turn.run()`, or with `async for call in turn`.

    This class only reads a record, so by itself it is a turn that has ended, as replay gives one.
    `LiveTurn` adds running it.
    """

    def __init__(self, record: TurnRecord) -> None:
        self.record = record
        """Every event so far. Those of a live turn are not redacted."""
        self._calls: list[Call] = []

    async def run(self) -> Self:
        """Run the turn to its end, or wait for that if it is under way. It runs only once."""
        return self

    def run_sync(self) -> Self:
        """`run` on an event loop of its own. Ctrl-C interrupts the turn, and then propagates."""
        return self

    def __aiter__(self) -> AsyncIterator[Call]:
        """Each call as its result is emitted. Leaving the loop early interrupts the turn."""
        return _each([self.calls[position] for position in self.record.emitted])

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        """However the block is left, the turn has ended by the time it is."""
        self.interrupt()
        await self.run()

    def interrupt(self, *, force: bool = False) -> None:
        """Stop the turn, from any thread. `block` calls run to their end unless it is forced."""

    @property
    def id(self) -> str:
        return self.record.id

    @property
    def response_id(self) -> str | None:
        return self.record.response_id

    @property
    def done(self) -> bool:
        return True

    @property
    def calls(self) -> list[Call]:
        self._calls += map(self._call, self.record.calls[len(self._calls) :])
        return self._calls

    @property
    def pending(self) -> list[Call]:
        """The calls to ask about, if the turn paused. Run its response again with `approvals`."""
        paused = (call for call in self.record.calls if call.reason == "awaiting_approval")
        return [self.calls[call.position] for call in paused if call.tags.needs_approval]

    @property
    def findings(self) -> Sequence[Finding]:
        """Worst first. Those of a live turn include what spans its conversation so far."""
        return check_conversation([self.record])[0]

    @property
    def results(self) -> list[Json]:
        """The result messages or items, in the response's format."""
        return result_messages(self.record) if self.record.ended else []

    @property
    def messages(self) -> list[Json]:
        """The assistant's part and then the results: always valid to add to the history."""
        return assistant_messages(self.record) + self.results

    @property
    def context(self) -> dict[str, Any]:
        return self.record.context

    @property
    def error(self) -> str | None:
        """Why the response broke."""
        return self.record.error

    @property
    def exception(self) -> BaseException | None:
        """What the stream raised, for a caller that retries by its type. No record keeps it."""
        return None

    def __repr__(self) -> str:
        return f"<Turn {self.id[:8]} {self.calls}>"

    def _call(self, record: CallRecord) -> Call:
        return Call(record)


class LiveTurn(Turn):
    def __init__(self, execution: Execution, source: WholeResponse | StreamedResponse) -> None:
        super().__init__(execution.record)
        self._execution = execution
        self._source = source

    async def run(self) -> Self:
        self._begin()
        await self._execution.wait()
        return self

    def run_sync(self) -> Self:
        run_blocking(self.run, self.interrupt)
        return self

    def __aiter__(self) -> AsyncIterator[Call]:
        self._begin()
        return _Results(self, self._execution)

    def interrupt(self, *, force: bool = False) -> None:
        self._execution.interrupt(force=force)

    @property
    def response_id(self) -> str | None:
        return self._source.reader.response_id if self._source.reader else None

    @property
    def done(self) -> bool:
        return self._execution.done

    @property
    def context(self) -> dict[str, Any]:
        return self._execution.context

    @property
    def exception(self) -> BaseException | None:
        return self._source.exception

    @property
    def findings(self) -> Sequence[Finding]:
        return self._execution.findings()

    def _call(self, record: CallRecord) -> Call:
        return _LiveCall(record, self._execution)

    def _begin(self) -> None:
        if self._execution.begin():
            self._source.begin(self._execution)


class _LiveCall(Call):
    __slots__ = ("_execution",)

    def __init__(self, record: CallRecord, execution: Execution) -> None:
        self._record = record
        self._execution = execution

    @property
    def output(self) -> Any:
        if self._record.reused:
            return super().output
        ending = self._execution.endings.get(self.position)
        return ending.output if ending else None


def recorded_output(finish: CallFinished) -> Any:
    """What the handler returned, as it was recorded in JSON or as text."""
    if finish.output is None or finish.output_type == "text" or finish.clip:
        return finish.output
    return msgspec.json.decode(finish.output)


async def _each(calls: list[Call]) -> AsyncIterator[Call]:
    for call in calls:
        yield call


class _Results(AsyncIterator[Call]):
    def __init__(self, turn: Turn, execution: Execution) -> None:
        self._turn = turn
        self._execution = execution
        self._seen = 0

    async def __anext__(self) -> Call:
        execution = self._execution
        while self._seen == execution.handed_out:
            await execution.wait(for_next_result=True)
            if execution.done and self._seen == execution.handed_out:
                raise StopAsyncIteration
        self._seen += 1
        return self._turn.calls[execution.record.emitted[self._seen - 1]]

    def __del__(self) -> None:
        # An async generator is finalised a few passes of the loop later, by when the next write
        # could have started with nobody left to take its result.
        self._execution.interrupt()
