"""What an adapter holds for one call: it waits for admission, and reports the call's end."""

import asyncio
from collections.abc import Generator
from contextlib import contextmanager
from dataclasses import dataclass

from ....tracer import ToolError
from ....tracer.runtime.open_turn import current_call
from ....tracer.runtime.outcomes import HandlerEnd
from ....tracer.tools.context import snapshot
from .batch import Batch
from .calls import KnownEnd
from .slot import Slot


def ending_with(output: object) -> HandlerEnd:
    """The output need not be JSON data, as only the framework uses it."""
    return HandlerEnd(snapshot({"output": output})["output"])


@dataclass(slots=True)
class Ticket:
    """Wait for `refusal`. If there is none, run the call inside `running` and say how it ended."""

    _batch: Batch
    _slot: Slot

    async def refusal(self) -> str | None:
        """The result to give the model in place of running the call; `None` once it may run."""
        if decision := self._batch.decision(self._slot):
            try:
                await asyncio.wrap_future(decision)
            except asyncio.CancelledError:
                self.stopped(KnownEnd("cancelled"))
                raise
        return self._slot.refusal

    def refusal_sync(self) -> str | None:
        if decision := self._batch.decision(self._slot):
            decision.result()
        return self._slot.refusal

    @contextmanager
    def running(self) -> Generator[None]:
        """An exception that leaves the block ends the call, unless it has ended already."""
        outer = current_call.get()
        call, under_its_span = self._batch.enter(self._slot)
        current_call.set(call)
        try:
            with under_its_span:
                yield
        except Exception as error:
            self._batch.finish(self._slot, HandlerEnd(error=error), fatal=True)
            raise
        except BaseException:
            self.stopped(KnownEnd("cancelled", effect="unknown"))
            raise
        finally:
            current_call.set(outer)
            self._batch.leave(self._slot)

    def returned(self, output: object) -> None:
        self._batch.finish(self._slot, ending_with(output))

    def answer(self, error: ToolError) -> str:
        """The error result to give the model, as no framework knows what a `ToolError` means."""
        return self._batch.answer(self._slot, error)

    def raised(self, error: Exception) -> None:
        """Report an exception that the framework turns into a result for the model."""
        self._batch.finish(self._slot, HandlerEnd(error=error))

    def stopped(self, why: KnownEnd, *, fatal: bool = False) -> None:
        self._batch.finish(self._slot, why, fatal=fatal)
