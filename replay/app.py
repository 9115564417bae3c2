"""Today's code: the tools and policy that a recorded turn is checked against."""

import pkgutil
import sys
from collections.abc import Callable, Iterable
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any, Final, NamedTuple, Self, cast

from msgspec import Struct, structs

from ..model import (
    CallArrived,
    CallFinished,
    CallRecord,
    Event,
    Policy,
    Tags,
    TurnRecord,
    TurnscopeError,
)
from ..storage import Redaction, holds_token
from ..tracer import Executor, Tool
from ..tracer.runtime.outcomes import describe_exception
from ..tracer.tools.tool import AnyTool
from ..tracer.tools.toolbox import Prepared, Toolbox
from ..tracer.turn import recorded_output
from ..wire import wire_calls
from .timeouts import Retimed, retime

FAILED_RAISED: Final = "`failed`, which cannot read the stored output"


class AppError(TurnscopeError):
    pass


class Unverifiable(Struct, frozen=True):
    """Something that today's code would decide from data that the record does not hold."""

    position: int
    what: str


class Revised(NamedTuple):
    log: list[Event]
    """Event for event as recorded, and at the recorded times."""
    unverifiable: list[Unverifiable]
    retimed: dict[int, Retimed]
    """The calls that end differently under today's timeouts, by position."""
    takes_key: frozenset[int] | None = None
    """The calls whose tools take an `IdempotencyKey` today."""


class App(Struct, frozen=True):
    toolbox: Toolbox
    policy: Policy | None = None
    """`None` for bare tools, which then run under the recorded policy."""
    timeout: float | None = None
    """The executor's, for tools that set none."""
    redaction: Redaction | None = None

    @classmethod
    def of(cls, app: "AppLike") -> "App":
        """From an executor, a list of tools, or the `module:attribute` of either."""
        if isinstance(app, App):
            return app
        if isinstance(app, str):
            return cls._load(app)
        return cls._from_object(app)

    @classmethod
    def _from_object(cls, app: object) -> Self:
        if isinstance(app, Executor):
            return cls(app.toolbox, app.policy, app.timeout, app.redaction)
        if isinstance(app, list | tuple | set):
            return cls(Toolbox(cast("Iterable[Callable[..., Any]]", app)))
        raise TypeError(f"expected an Executor or a list of tools, not {type(app).__name__}")

    @classmethod
    def _load(cls, reference: str) -> Self:
        module, _, attribute = reference.partition(":")
        if not (module and attribute) or module.endswith(".py"):
            raise AppError(
                f"name the app as module:attribute, such as agent:executor, not {reference}"
            )
        if (here := str(Path.cwd())) not in sys.path:
            sys.path.insert(0, here)
        try:
            with redirect_stdout(sys.stderr):  # what it prints must not get into a report
                return cls._from_object(pkgutil.resolve_name(reference))
        except (Exception, SystemExit) as error:
            raise AppError(f"cannot load {reference}: {describe_exception(error)}") from error

    def revise(self, record: TurnRecord) -> Revised:
        """The turn's log, with each call tagged, validated and judged by today's tools."""
        prepared = self.prepare(record)
        revision = _Revision(prepared)
        log = [revision.of(event) for event in record.events]
        timed = ((call.position, revision.timed(call, self.timeout)) for call in record.calls)
        retimed = {position: new for position, new in timed if new}
        tools = enumerate(each.tool for each in prepared)
        takes_key = frozenset(at for at, tool in tools if tool and tool.parameters.key_names)
        return Revised(log, revision.unverifiable, retimed, takes_key)

    def prepare(self, record: TurnRecord) -> list[Prepared]:
        """Each call as today's tools take it. No handler runs."""
        calls = zip(wire_calls(record), record.calls, strict=True)
        return [self.toolbox.prepare(sent, call.position, call.arrival.at) for sent, call in calls]


AppLike = App | Executor | Iterable[Callable[..., Any]] | str


def is_redacted(arguments: str | None) -> bool:
    return arguments is None or holds_token(arguments)


class _Revision:
    def __init__(self, prepared: list[Prepared]) -> None:
        self._prepared = prepared
        self.unverifiable: list[Unverifiable] = []

    def of(self, event: Event) -> Event:
        if isinstance(event, CallArrived):
            return self._arrival(event)
        return self._finish(event) if isinstance(event, CallFinished) else event

    def timed(self, call: CallRecord, default: float | None) -> Retimed | None:
        prepared = self._prepared[call.position]
        if (tool := prepared.tool) is None:
            return None
        if "timeout" not in tool.options and default is None:
            if call.outcome == "timeout":
                self._cannot_verify(call.position, "its timeout, which the app does not set")
            return None
        today = structs.replace(
            call, tags=prepared.arrival.tags, late=call.late and self._finish(call.late)
        )
        return retime(today, tool.options.get("timeout", default), threaded=not tool.is_async)

    def _arrival(self, recorded: CallArrived) -> CallArrived:
        prepared = self._prepared[recorded.position]
        today, tool = prepared.arrival, prepared.tool
        tags, defect = today.tags, today.defect
        if tool and defect in (None, "invalid_arguments") and is_redacted(recorded.arguments):
            was_invalid = recorded.defect == "invalid_arguments"
            if defect or was_invalid:
                self._cannot_verify(recorded.position, "the validation of its redacted arguments")
            defect = "invalid_arguments" if was_invalid else None
            tags = (
                tool.doubtful_tags
                if was_invalid
                else self._tags_without_arguments(tool, recorded, tags)
            )
        else:
            if any(map(holds_token, recorded.tags.touches)):
                tags = structs.replace(tags, touches=recorded.tags.touches)
            if tags.identity and holds_token(recorded.tags.identity or ""):
                tags = structs.replace(tags, identity=recorded.tags.identity)
        error = recorded.error if defect == recorded.defect else today.error
        return structs.replace(recorded, tags=tags, defect=defect, error=error)

    def _tags_without_arguments(self, tool: AnyTool, recorded: CallArrived, today: Tags) -> Tags:
        """Today's constant options, with recorded values for those that read the arguments."""
        was = recorded.tags
        answers = {
            "mode": was.mode or "write",
            "concurrency_safe": was.safe,
            "touches": was.touches,
            "idempotent": was.idempotent,
            "needs_approval": was.needs_approval,
        }
        options: dict[str, Any] = {**tool.options}
        for option, answer in answers.items():
            if callable(options.get(option)):
                self._cannot_verify(
                    recorded.position, f"`{option}`, a function of its redacted arguments"
                )
                options[option] = _always(answer)
        identity = None
        if options.pop("identity", None):
            # Equal secrets have equal tokens, so redacted arguments still tell writes apart.
            identity = was.identity or today.identity
            self._cannot_verify(
                recorded.position, "`identity`, a function of its redacted arguments"
            )
        return structs.replace(Tool(tool.handler, **options).tags({}), identity=identity)

    def _finish(self, recorded: CallFinished) -> CallFinished:
        """Today's `failed` function decides whether a returned output is a failure."""
        tool = self._prepared[recorded.position].tool
        if tool is None or (recorded.output is None and recorded.outcome != "ok"):
            return recorded
        failed = False
        if tool.failed:
            if recorded.clip and recorded.output_type != "text":  # half a JSON value is no value
                self._cannot_verify(recorded.position, FAILED_RAISED)
                return recorded
            try:
                failed = tool.is_failure(recorded_output(recorded))
            except Exception:
                self._cannot_verify(recorded.position, FAILED_RAISED)
                return recorded
            if recorded.clip or is_redacted(recorded.output):
                self._cannot_verify(
                    recorded.position, "`failed`, as the stored output is not whole"
                )
                failed = failed if recorded.output is not None else recorded.outcome != "ok"
        if failed == (recorded.outcome != "ok"):
            return recorded
        if failed:
            return structs.replace(
                recorded, outcome="error", effect="none", error=recorded.output, change=None
            )
        return structs.replace(recorded, outcome="ok", effect="done", error=None)

    def _cannot_verify(self, position: int, what: str) -> None:
        self.unverifiable.append(Unverifiable(position, what))


def _always(answer: object) -> Callable[[], object]:
    return lambda: answer
