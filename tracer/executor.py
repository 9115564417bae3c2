"""The entry point: a set of tools, a policy and a store."""

import os
from collections.abc import Callable, Iterable, Mapping
from enum import Enum
from typing import Any, Self, TypedDict, Unpack, cast

from anyio import CancelScope, to_thread
from msgspec import structs

from ..model import Policy, WireFormat
from ..model.findings import Rule
from ..storage import Recorder, Redaction, Retention, store_folder
from ..wire import Json
from .runtime.approvals import Approvals, Approver, call_approver
from .runtime.execution import Execution
from .runtime.response_source import source_of
from .runtime.setup import Setup
from .runtime.watcher import OnFinding, Watcher
from .tools.tool import ToolError, check_timeout
from .tools.toolbox import Toolbox
from .tracing import LiveSpans, Tracing
from .turn import Call, LiveTurn, Turn


class _Default(Enum):
    STORE = "$TURNSCOPE_STORE, else ./.turnscope"


class TurnOptions(TypedDict, total=False):
    conversation: str | None
    history: Iterable[object] | Mapping[str, Any] | None
    """The messages that were sent for this response, or the whole request body."""
    approvals: Mapping[str, bool | ToolError] | None
    """By call ID, the answers to what was `pending` when the response last ran."""
    context: Mapping[str, Any] | None
    attributes: Mapping[str, Any] | None
    """The caller's labels to filter by, such as customer or deploy."""


class Executor:
    """Runs the tool calls of a model's response safely, and records each turn.

    One executor serves any number of turns at once, from any threads and event loops.
    `store=None` records nothing. `timeout` is for tools that set none of their own.
    `tracing=None` makes no spans, whatever provider or `OTEL_` variables are set.
    `approver` decides on calls that need approval; without one, their turn pauses.
    `once=True` runs each write of a response at most once, across all processes on the store.
    `on_finding` is called with each finding as its turn ends. `rules` adds rules of your own, and
    `silence` names rules to ignore, each as `rule` or `rule:tool`.
    """

    def __init__(
        self,
        tools: Iterable[Callable[..., Any]],
        *,
        policy: Policy | str = "planned",
        store: str | os.PathLike[str] | _Default | None = _Default.STORE,
        timeout: float | None = None,
        redaction: Redaction | None = None,
        retention: Retention | None = None,
        tracing: Tracing | None = Tracing(),  # noqa: B008
        approver: Callable[[Call], object] | None = None,
        once: bool = False,
        record_messages: bool = True,
        on_finding: OnFinding | None = None,
        rules: Iterable[Rule] = (),
        silence: Iterable[str] = (),
    ) -> None:
        check_timeout(timeout)
        if not (approver is None or callable(approver)):
            raise TypeError(f"approver takes a function of the call, not {approver!r}")
        if once and store is None:
            raise ValueError("once=True needs a store, in which it notes the writes that have run")
        for given, kind in ((redaction, Redaction), (retention, Retention), (tracing, Tracing)):
            _check_kind(given, kind)
        watcher = Watcher(rules, silence, on_finding)
        self.policy = resolve_policy(policy)
        self.toolbox = Toolbox(tools)
        self.timeout = timeout
        self.redaction = redaction
        recorder = None
        if store is not None:
            folder = store_folder(None if store is _Default.STORE else os.fspath(store))
            recorder = Recorder(folder, redaction=redaction, retention=retention)
        spans = tracing and LiveSpans(tracing, recorder and recorder.folder, redaction)
        self._approver = approver
        self._setup = Setup(
            self.toolbox,
            self.policy,
            recorder,
            timeout,
            spans,
            once=once,
            record_messages=record_messages,
            watcher=watcher,
        )

    def turn(
        self,
        response: object,
        *,
        conversation: str | None = None,
        history: Iterable[object] | Mapping[str, Any] | None = None,
        approvals: Mapping[str, bool | ToolError] | None = None,
        context: Mapping[str, Any] | None = None,
        attributes: Mapping[str, Any] | None = None,
    ) -> Turn:
        """The turn for a whole or streamed response, before it runs."""
        source = source_of(response)
        conversation = None if conversation is None else str(conversation)
        if not isinstance(cast(object, approvals), Mapping | None):
            raise TypeError(f"approvals takes a dict, as in {{call.id: True}}, not {approvals!r}")
        execution = Execution(self._setup, conversation, context, attributes, history)
        turn = LiveTurn(execution, source)
        if (approver := self._approver) or approvals is not None:
            ask: Approver | None = approver and (lambda at: call_approver(approver, turn.calls[at]))
            execution.approvals = Approvals(execution, ask, dict(approvals or {}))
            execution.runs_once |= approvals is not None
        return turn

    async def run(self, response: object, **options: Unpack[TurnOptions]) -> Turn:
        return await self.turn(response, **options).run()

    def run_sync(self, response: object, **options: Unpack[TurnOptions]) -> Turn:
        """`run` for a program, or a thread, with no event loop."""
        return self.turn(response, **options).run_sync()

    def request(
        self,
        format: WireFormat,  # noqa: A002
        *,
        only: Iterable[str] | None = None,
        serial_writes: bool = False,
    ) -> Json:
        """The tool parameters for a request: `client.messages.create(..., **request)`.

        `only` names the tools to expose. `serial_writes` also asks the model for one call a turn,
        exactly when an exposed tool can write.
        """
        return self.toolbox.request(format, only, serial_writes)

    def close(self) -> None:
        """Fold what was recorded into DuckDB and send waiting spans, as the process's end does."""
        if self._setup.spans:
            self._setup.spans.flush()
        if self._setup.recorder:
            self._setup.recorder.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        """As `close`, but in a program that leaves such blocks often, the fold comes later."""
        if self._setup.spans:
            self._setup.spans.flush()
        if self._setup.recorder:
            self._setup.recorder.release()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        with CancelScope(shield=True):
            await to_thread.run_sync(self.__exit__)


def _check_kind(given: object, kind: type) -> None:
    if not (given is None or isinstance(given, kind)):
        raise TypeError(f"{kind.__name__.lower()} takes a {kind.__name__}, not {given!r}")


def resolve_policy(policy: Policy | str) -> Policy:
    """The policy with its cap made a number, so that replay need not ask the environment."""
    resolved = Policy.of(policy)
    if resolved.max_concurrency != "auto":
        return resolved
    setting = os.environ.get("MAX_TOOL_CONCURRENCY", "").strip()
    if setting and not (setting.isdecimal() and int(setting) > 0):
        raise ValueError(f"MAX_TOOL_CONCURRENCY must be a whole number above 0, not {setting!r}")
    return structs.replace(resolved, max_concurrency=int(setting) if setting else resolved.cap)
