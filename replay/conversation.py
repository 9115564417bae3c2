"""Run an agent's own loop over a recorded conversation: no model is called and no handler runs."""

from collections import deque
from collections.abc import Iterable
from typing import Any, Unpack

from ..model import TurnRecord, TurnscopeError
from ..model.wording import short_id
from ..tracer import Turn
from ..tracer.executor import TurnOptions
from ..wire import Json, as_sent, read_whole, whole_response
from ..wire.arguments import parsed_or_empty
from .app import App, AppLike
from .changes import Changes
from .guards import Past
from .replayer import replay_after


class ConversationDivergedError(TurnscopeError):
    """The loop, or today's tools, did something that the record does not hold."""


class EndOfRecordError(TurnscopeError):
    """The loop asked for a response after the last recorded one."""


class RecordedConversation:
    """Stands in for both the model (`respond`) and the executor (`run`, `run_sync`, `turn`).

    `turns` are a conversation's records, oldest first. With `app`, each is also checked against
    today's tools and policy.
    """

    def __init__(self, turns: Iterable[TurnRecord], app: AppLike | None = None) -> None:
        self._unserved = deque(turns)
        self._unrun = self._unserved.copy()
        self._total = len(self._unrun)
        self._app = None if app is None else App.of(app)
        self._past = Past()

    @property
    def remaining(self) -> int:
        """How many responses are yet to be served."""
        return len(self._unserved)

    def respond(self, *_: Any, **__: Any) -> Json:
        """The model's next response, whole and in its recorded format, whatever it is asked."""
        if not self._unserved:
            raise EndOfRecordError(f"all {self._total} recorded responses have been served")
        return _response_of(self._unserved.popleft())

    def turn(self, response: object, **_: Unpack[TurnOptions]) -> Turn:
        if not self._unrun:
            raise ConversationDivergedError(f"the record has only {self._total} turns")
        record = self._unrun.popleft()
        where = f"turn {self._total - len(self._unrun)} of {self._total} ({short_id(record.id)})"
        body = as_sent(response)
        given = None if body is None else _calls_in(body)
        if given != (expected := _calls_in(_response_of(record))):
            raise ConversationDivergedError(
                f"{where} was given the calls {given}, but the recorded response has {expected}"
            )
        result = replay_after(self._past, record, self._app)
        if self._app:
            self._past = self._past.after(record, Changes(app=self._app).retagged(record))
        if found := result.divergence:
            raise ConversationDivergedError(
                f"{where} diverged at step {found.step}. Recorded: {found.recorded}. "
                f"Replayed: {found.replayed}."
            )
        return Turn(result.turn)

    async def run(self, response: object, **options: Unpack[TurnOptions]) -> Turn:
        return self.turn(response, **options)

    def run_sync(self, response: object, **options: Unpack[TurnOptions]) -> Turn:
        return self.turn(response, **options)


def _calls_in(body: Json) -> list[tuple[str, Json]]:
    return [(call.name, parsed_or_empty(call.arguments)) for call in read_whole(body).end()]


def _response_of(record: TurnRecord) -> Json:
    if (body := whole_response(record)) is None:
        raise ConversationDivergedError(
            f"turn {short_id(record.id)} does not hold the model's response"
        )
    return body
