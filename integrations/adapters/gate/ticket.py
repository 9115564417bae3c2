"""What an adapter holds for one call: it waits for admission, and reports the call's end."""

import asyncio
import inspect
from collections.abc import Awaitable, Callable, Generator
from contextlib import contextmanager
from dataclasses import dataclass

from ....model import ApprovalDecided, CallFinished
from ....tracer import ToolError
from ....tracer.core.sentences import SENTENCES
from ....tracer.runtime.approvals import call_approver, verdict_on
from ....tracer.runtime.open_turn import current_call
from ....tracer.runtime.outcomes import HandlerEnd
from ....tracer.runtime.threads import in_thread
from ....tracer.tools.context import snapshot
from ....tracer.turn import Call
from .batch import Batch
from .calls import KnownEnd
from .slot import Slot

CallApprover = Callable[[Call], object]
Pauses = tuple[type[Exception], ...]


def ending_with(output: object) -> HandlerEnd:
    """The output need not be JSON data, as only the framework uses it."""
    return HandlerEnd(snapshot({"output": output})["output"])


@dataclass(slots=True)
class Ticket:
    """Wait for `refusal`. If there is none, run the call inside `running` and say how it ended."""

    _batch: Batch
    _slot: Slot

    @property
    def stored(self) -> CallFinished | None:
        """What the write came to in an earlier run, if that is why it does not run now."""
        return self._slot.stored

    async def refusal(self, approver: CallApprover | None, pauses: Pauses = ()) -> str | None:
        """The result to give the model in place of running the call; `None` once it may run.

        `pauses` are the exceptions with which the approver may pause the framework's run.
        """
        with self._waiting():
            while step := self._batch.next_step(self._slot):
                if isinstance(step, Call):
                    with self._asking(pauses):
                        self._decide(approver and await call_approver(approver, step))
                else:
                    await asyncio.wrap_future(step)
            if sync := self._batch.note_start(self._slot):
                await in_thread(sync)
        return self._slot.refusal

    def refusal_sync(self, approver: CallApprover, pauses: Pauses = ()) -> str | None:
        with self._waiting():
            while step := self._batch.next_step(self._slot):
                if isinstance(step, Call):
                    with self._asking(pauses):
                        answer = approver(step)
                        if inspect.isawaitable(answer):
                            answer = asyncio.run(_awaited(answer))
                        self._decide(answer)
                else:
                    step.result()
            if sync := self._batch.note_start(self._slot):
                sync()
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

    @contextmanager
    def _waiting(self) -> Generator[None]:
        try:
            yield
        except OSError as error:  # the ledger cannot be written
            self._slot.refusal = self.answer(ToolError(f"{SENTENCES['not_admitted']} {error}"))
        except BaseException:
            self.stopped(KnownEnd("cancelled"))
            raise

    @contextmanager
    def _asking(self, pauses: Pauses) -> Generator[None]:
        try:
            yield
        except pauses:
            deferral = ApprovalDecided(None, self._slot.position, "deferred")
            self._batch.give_verdict(self._slot, deferral)
            raise
        except Exception as error:
            self._decide(error)

    def _decide(self, answer: object) -> None:
        self._batch.give_verdict(self._slot, verdict_on(self._slot.position, answer))


async def _awaited(answer: Awaitable[object]) -> object:
    return await answer
