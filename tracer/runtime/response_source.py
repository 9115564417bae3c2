"""Takes a response in, whole or streamed, and submits its calls as they arrive."""

import asyncio
import inspect
from collections.abc import AsyncIterable, Iterable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, Final, cast

from anyio import CancelScope, move_on_after

from ...model import ResponseEnded, ResponseStarted
from ...wire import (
    MALFORMED,
    NotAResponseError,
    Reader,
    as_sent,
    read_whole,
    stream_in,
    stream_reader,
)
from .execution import Execution
from .outcomes import describe_exception
from .threads import in_thread

_SECONDS_TO_CLOSE: Final = 5
_INTERRUPTED: Final = "the turn was interrupted before the response ended"


def source_of(response: object) -> "WholeResponse | StreamedResponse":
    body = as_sent(response)
    if body is not None and (response := stream_in(body)) is None:
        return WholeResponse(read_whole(body))
    if isinstance(response, AsyncIterable | Iterable) and not isinstance(response, str | bytes):
        return StreamedResponse(cast("Iterable[object]", response))
    hint = " (await it first)" if inspect.isawaitable(response) else ""
    raise NotAResponseError(type(response).__name__ + hint)


class WholeResponse:
    exception = None

    def __init__(self, reader: Reader) -> None:
        self.reader = reader

    def begin(self, turn: Execution) -> None:
        turn.submit(_started(turn, self.reader, streamed=False))
        _end(turn, self.reader, None)


class StreamedResponse:
    def __init__(self, stream: Iterable[object] | AsyncIterable[object]) -> None:
        self.reader: Reader | None = None
        self.exception: BaseException | None = None
        self._stream = stream
        self._error: str | None = None
        self._stopped = False

    def begin(self, turn: Execution) -> None:
        self._turn = turn
        self._scope = CancelScope()
        turn.hold_stream(partial(self._stop, _INTERRUPTED))
        self._task = asyncio.Task(self._pump())
        self._task.add_done_callback(self._finish)

    def _stop(self, error: str | None) -> None:
        if not self._stopped:
            self._stopped, self._error = True, error
            self._scope.cancel()

    async def _pump(self) -> None:
        self._turn.catch_up()
        try:
            with self._scope:
                if not self._stopped:
                    await self._read_all()
        except (KeyboardInterrupt, SystemExit) as error:
            self._turn.note_exit(error)
        except BaseException as error:
            self._fail(error, "the stream raised")
        if self._stopped:
            # Calls must not go on starting while a broken stream takes its time to close.
            self._end_response()
            with move_on_after(_SECONDS_TO_CLOSE), suppress(Exception):
                if inspect.isawaitable(closing := _close(self._stream)):
                    await closing

    async def _read_all(self) -> None:
        stream = self._stream
        if isinstance(stream, AsyncIterable):
            async for event in stream:
                if not self._read(event):
                    break
        elif isinstance(stream, Sequence):
            all(map(self._read, stream))
        else:
            await in_thread(partial(self._relay, stream, asyncio.get_running_loop()))

    def _relay(self, stream: Iterable[object], loop: asyncio.AbstractEventLoop) -> None:
        """A blocking stream is read in a thread, so that early calls can run meanwhile."""
        for event in stream:
            if self._stopped:
                _close(stream)
                return
            loop.call_soon_threadsafe(self._read, as_sent(event) or event)

    def _read(self, event: object) -> bool:
        """Take one event; false once no more are wanted."""
        turn = self._turn
        turn.catch_up()
        if self._stopped:
            return False
        try:
            self.reader = reader = self.reader or stream_reader(event)
            if reader is None:
                return True
            reader.read_event(cast(Any, as_sent(event)))
        except MALFORMED as error:
            self._fail(error, "the stream held a malformed event:")
            return False
        said = turn.record.response
        is_news = (said.format, said.response_id, said.model) != reader.identity
        if is_news or said.withdrawn != reader.withdrawn:
            turn.submit(_started(turn, reader, streamed=True))
        if not reader.error and (calls := reader.arrivals()):
            turn.submit_calls(calls)
        if reader.error:
            self._stop(None)
        return not self._stopped

    def _fail(self, error: BaseException, how: str) -> None:
        if not self._stopped:
            self.exception = error
            self._stop(f"{how} {describe_exception(error)}")

    def _finish(self, task: asyncio.Task[None]) -> None:
        if task.cancelled():
            self._stop(_INTERRUPTED)
        self._end_response()
        self._turn.release_stream()

    def _end_response(self) -> None:
        turn = self._turn
        turn.catch_up()
        if turn.record.ended or turn.done:
            return
        if self.reader:
            _end(turn, self.reader, self._error)
        elif isinstance(self.exception, NotAResponseError):
            turn.refuse(self.exception)
        else:
            turn.submit(ResponseEnded(turn.now(), error=self._error or "the stream was empty"))


def _started(turn: Execution, reader: Reader, *, streamed: bool) -> ResponseStarted:
    return ResponseStarted(turn.now(), *reader.identity, streamed, reader.withdrawn)


def _end(turn: Execution, reader: Reader, error: str | None) -> None:
    turn.submit_calls(reader.end(error))
    turn.submit(reader.ended(turn.now()))


def _close(stream: object) -> object:
    close = getattr(stream, "aclose", None) or getattr(stream, "close", None)
    return close() if close else None
