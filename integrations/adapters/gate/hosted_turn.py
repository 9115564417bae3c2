"""A live turn whose calls a framework runs."""

from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from ....model import CallArrived, Decision, Defect, Input, ResponseEnded, ResponseStarted
from ....model.text import well_formed
from ....tracer.core.results import result_of
from ....tracer.runtime.open_turn import ActiveCall, OpenTurn
from ....tracer.runtime.setup import Setup
from ....tracer.tools.tool import AnyTool
from ....tracer.tools.toolbox import Prepared
from ....wire.arguments import BadArgumentsError, parse_arguments
from .calls import Reply, ToolCall


class HostedTurn(OpenTurn):
    """The executor's turn without its tasks, so that it needs no event loop.

    It decides and records as usual, but returns its decisions instead of acting on them.
    """

    def __init__(self, setup: Setup, reply: Reply, attributes: Mapping[str, Any]) -> None:
        super().__init__(setup, reply.conversation, None, attributes, caller=self)
        self._decisions: list[Decision] = []
        # A policy that only observes must not refuse the calls of a broken response.
        self._breakage = None if setup.policy.name == "gather" else reply.breakage
        self._cut_call = self._breakage and reply.cut_call
        self.submit(ResponseStarted(self.now(), None, reply.response_id, reply.model))

    def add(self, call: ToolCall, tool: AnyTool) -> ActiveCall:
        defect: Defect | None = None
        error = None
        if call is self._cut_call:
            defect = "truncated"
        elif call.known_end and call.known_end.kind in ("invalid_arguments", "unknown_tool"):
            defect, error = call.known_end.kind, well_formed(call.known_end.detail or "")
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
        self._expect(arrival, tool)
        self.submit(arrival)
        return ActiveCall(self, arrival, tool)

    def end_response(self, reply: Reply, error: str | None = None) -> None:
        error, cause = self._breakage or ((well_formed(error), "other") if error else (None, None))
        self.submit(ResponseEnded(self.now(), None, reply.stop_reason, error, cause))

    def result_text(self, position: int) -> str:
        return result_of(self.record, self.record.calls[position]).text

    def under_call(self, position: int) -> AbstractContextManager[object]:
        return self._spans.under_call(position) if self._spans else nullcontext()

    def take_decisions(self) -> list[Decision]:
        decisions, self._decisions = self._decisions, []
        return decisions

    def _feed(self, event: Input) -> None:
        self._decisions += self._decide(event)

    def _catch_up_soon(self) -> None:
        pass
