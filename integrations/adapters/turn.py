"""A live turn whose calls a framework runs."""

from collections.abc import Mapping
from typing import Any

from ...model import CallArrived, Decision, Defect, Input, ResponseEnded, ResponseStarted
from ...model.text import well_formed
from ...tracer.execution import Execution, Setup
from ...tracer.handler import HandlerRun
from ...tracer.toolbox import Prepared
from ...tracer.tools import AnyTool
from ...tracer.wire.arguments import BadArgumentsError, parse_arguments
from .calls import Reply, ToolCall


class HostedTurn(Execution):
    """The executor's turn without its tasks, so that it needs no event loop.

    It decides and records as ever, but hands its decisions out in place of acting on them.
    """

    def __init__(self, setup: Setup, reply: Reply, attributes: Mapping[str, Any]) -> None:
        super().__init__(setup, reply.conversation, None, attributes)
        self._parent = None  # the record names it, but only the framework can stop these calls
        self._decisions: list[Decision] = []
        self.submit(ResponseStarted(self.now(), None, reply.response_id, reply.model))

    def add(self, call: ToolCall, tool: AnyTool) -> HandlerRun:
        """Submit a call. Its `HandlerRun` never runs, but words the call's end."""
        defect: Defect | None = None
        error = None
        if call.absence and call.absence.kind in ("invalid_arguments", "unknown_tool"):
            defect, error = call.absence.kind, well_formed(call.absence.detail or "")
        identity, name, raw = map(well_formed, call[:3])
        try:
            tags = tool.doubtful_tags if defect else tool.tags(parse_arguments(raw))
        except BadArgumentsError:
            tags = tool.doubtful_tags
        position = len(self.record.calls)
        arrival = CallArrived(
            self.now(), position, identity, name, raw, tags, defect=defect, error=error
        )
        if self._recording:
            self._recording.protect_call(Prepared(arrival, tool, {}))
        self.submit(arrival)
        return HandlerRun(self, arrival, tool, {}, None)

    def end_response(self, reply: Reply) -> None:
        # A policy that only observes must not refuse the calls of a broken response.
        error = None if self._setup.policy.name == "gather" else reply.error
        self.submit(ResponseEnded(self.now(), None, reply.stop_reason, error))

    def take_decisions(self) -> list[Decision]:
        decisions, self._decisions = self._decisions, []
        return decisions

    def commit(self) -> None:
        """Journal what has happened, and close the turn if it is over."""
        self._commit()

    def _feed(self, event: Input) -> None:
        self._decisions += self._engine.feed(event)
