"""The one scheduler: a pure state machine that turns inputs into decisions.

It has no I/O, clock or tasks. The executor, the adapters, replay and what-if all drive it.
Calls are admitted strictly in the model's order, so all of its work is at the head of one queue.

Just before it starts a guarded call, it stops with `asking` set, until `answer` tells it what other
turns mean for that call.
"""

from itertools import islice
from typing import Final, NamedTuple

from msgspec import Struct

from ...model import (
    ApprovalDecided,
    CallArrived,
    CallChecked,
    CallFinished,
    Decision,
    Defect,
    EarlierRun,
    Input,
    Interrupted,
    Policy,
    Reason,
    ResponseEnded,
    ResponseStarted,
    Stray,
    StraysChanged,
    Tags,
)
from ...model.events import Action, ApprovalVerdict, GuardInput, StartRule, StopReason, WaitRule

# Keeps the record linear in the number of calls, however many run at once.
MAX_BLOCKERS: Final = 10
_ALL_CLEAR: Final = CallChecked(None, 0)


class _Call(Struct, gc=False):
    position: int
    group: int
    tags: Tags
    defect: Defect | None
    overlaps: bool
    """Whether this policy lets the call run beside others."""
    required: dict[str, int] | None = None
    """For each tool that it requires: the latest call to it before this one in the turn."""
    waiting_on: str | None = None
    checked: CallChecked | None = None
    approval: ApprovalVerdict | None = None
    started: bool = False
    cancelled: bool = False
    succeeded: bool = False


class _Cause(NamedTuple):
    rule: Reason | WaitRule
    blockers: tuple[int, ...] = ()
    stray: str | None = None
    other_call: str | None = None
    requirement: str | None = None


class Scheduler:
    def __init__(self, policy: Policy) -> None:
        self._policy = policy
        self._cap = policy.cap
        self.asking: int | None = None
        """The call that is ready to start, but for what lies outside the turn."""
        self._calls: list[_Call] = []
        self._head = 0
        """The first call that has neither started nor been turned away."""
        self._told = 0
        """The calls before this one have each had a decision."""
        self._running: dict[int, _Call] = {}
        self._unsafe_running: int | None = None
        self._streamed = False
        self._response_open = True
        self._withdrawn = 0
        self._stop: _Cause | None = None
        self._failed_write: int | None = None
        self._exclusive: int | None = None
        self._strays: tuple[Stray, ...] = ()
        self._latest_calls: dict[str, int] = {}
        self._paused_at: int | None = None
        self._earlier_run_pending = False
        self._already_ran: set[int] = set()
        self._now: int | None = None
        self._decisions: list[Decision] = []

    @property
    def done(self) -> bool:
        return not (self._response_open or self._running or self._head < len(self._calls))

    def feed(self, event: Input) -> list[Decision]:
        """Take one input and give the decisions that follow from it, in order."""
        self._now = event.at
        self._decisions = []
        if isinstance(event, CallFinished):
            self._finish(event)
        elif isinstance(event, CallArrived):
            self._arrive(event)
        elif isinstance(event, ResponseStarted):
            self._streamed = event.streamed
            if event.withdrawn:
                self._withdraw(event.withdrawn)
        elif isinstance(event, ResponseEnded):
            self._response_open = False
            if event.error is not None:
                self._stop_turn("model_error")
        elif isinstance(event, Interrupted):
            self._stop_turn("interrupted", force=event.force)
        elif isinstance(event, StraysChanged):
            self._strays = event.strays
        else:
            self._hear_from_guards(event)
        # A whole response is judged whole: nothing starts only to learn that it was broken.
        if self._head < len(self._calls) and (self._streamed or not self._response_open):
            self._admit()
        return self._decisions

    def answer(self, checked: CallChecked | None) -> list[Decision]:
        """Go on with the call in `asking`. `None` says that no other turn bears on it."""
        self._calls[self._head].checked, self.asking = checked or _ALL_CLEAR, None
        self._decisions = []
        self._admit()
        return self._decisions

    def _hear_from_guards(self, event: GuardInput) -> None:
        if isinstance(event, EarlierRun):
            self._earlier_run_pending = event.pending
            self._already_ran.update(event.positions)
            return
        call = self._calls[event.position]
        call.checked = None  # other turns may have gone on while it waited
        if isinstance(event, ApprovalDecided):
            call.approval = event.verdict

    def _arrive(self, event: CallArrived) -> None:
        overlap, tags = self._policy.overlap, event.tags
        safe = tags.safe and event.defect is None and tags.mode != "exclusive"
        overlaps = overlap == "all" or (overlap == "safe" and safe)
        group = 0
        if self._calls:
            previous = self._calls[-1]
            group = previous.group if overlaps and previous.overlaps else previous.group + 1
        call = _Call(event.position, group, tags, event.defect, overlaps)
        self._calls.append(call)
        latest = self._latest_calls
        if tags.requires and self._policy.enforces_guards:
            call.required = {tool: latest[tool] for tool in tags.requires if tool in latest}
        latest[event.name] = event.position
        if (
            tags.mode == "exclusive"
            and self._exclusive is None
            and event.position >= self._withdrawn
        ):
            self._exclusive = None if self._policy.exclusive == "ignore" else event.position
        if event.defect == "truncated":
            self._stop_turn("model_error")

    def _withdraw(self, count: int) -> None:
        """The first calls no longer count, so they stand in the way of none after them."""
        self._withdrawn = count
        if any(call.started and call.tags.mode != "read" for call in self._calls[:count]):
            self._stop_turn("model_error")  # the calls that replace that write would repeat it
        if self._failed_write is not None and self._failed_write < count:
            self._failed_write = None
        if self._exclusive is not None and self._exclusive < count:
            self._exclusive = None

    def _finish(self, event: CallFinished) -> None:
        call = self._running.pop(event.position, None)
        if call is None:
            raise ValueError(f"call {event.position} finished, but it is not running")
        self._unsafe_running = None
        self._decide(call, "emit")
        call.succeeded = event.outcome == "ok"
        if not call.succeeded:
            self._note_failure(call)
            if call.tags.aborts_siblings and self._policy.honour_aborts:
                self._stop_turn("sibling_failed", (call.position,))

    def _note_failure(self, call: _Call) -> None:
        if call.tags.mode != "read" and self._failed_write is None:
            self._failed_write = call.position

    def _stop_turn(
        self, reason: StopReason, blockers: tuple[int, ...] = (), *, force: bool = False
    ) -> None:
        self._stop = self._stop or _Cause(reason, blockers)
        for call in self._running.values():
            if not call.cancelled and (force or call.tags.on_interrupt == "cancel"):
                call.cancelled = True
                self._decide(call, "cancel", *self._stop)

    def _admit(self) -> None:
        calls = self._calls
        while self._head < len(calls):
            call = calls[self._head]
            if self._unsafe_running is not None:
                # Even a skip waits: how that call ends may change the skip's reason.
                self._hold(call, _Cause("unsafe_running", (self._unsafe_running,)))
                break
            if call.position in self._already_ran:
                # It has happened, so nothing in this turn is a reason to say that it has not.
                if self._running:
                    self._hold(call, self._until_idle())
                    break
                self._reuse(call)
            elif self._earlier_run_pending and not self._stop and call.tags.is_in_ledger:
                self._hold(call, _Cause("earlier_run"))
                break
            elif cause := self._reason_to_skip(call):
                self._skip(call, cause)
            elif cause := self._reason_to_wait(call):
                self._hold(call, cause)
                break
            elif call.defect:
                self._reject(call)
            elif not _is_guarded(call.tags):
                self._start(call)
            elif not self._admit_guarded(call):
                break
            self._head += 1

    def _admit_guarded(self, call: _Call) -> bool:
        """Start the call or skip it; false if it has to wait."""
        if (checked := call.checked) is None:
            self.asking = call.position
            return False
        if cause := self._refusal_by_guard(call, checked):
            self._skip(call, cause)
            if cause.rule != "awaiting_approval":
                self._note_failure(call)
            elif self._paused_at is None:
                self._paused_at = call.position
        elif call.tags.needs_approval and call.approval is None:
            self._hold(call, _Cause("approval"))
            return False
        elif checked.held_by and self._policy.honour_touches:
            self._hold(call, _Cause("other_turn", other_call=checked.held_by))
            return False
        else:
            self._start(call)
        return True

    def _refusal_by_guard(self, call: _Call, checked: CallChecked) -> _Cause | None:
        if call.approval in ("denied", "deferred"):
            return _Cause("denied" if call.approval == "denied" else "awaiting_approval")
        if checked.unconfirmed and not call.tags.idempotent and self._policy.enforces_guards:
            return _Cause("unconfirmed_retry", other_call=checked.unconfirmed)
        if call.required is not None:
            for tool in call.tags.requires:
                if (latest := call.required.get(tool)) is None:
                    if tool not in checked.met:
                        return _Cause("requirement_not_met", requirement=tool)
                elif not self._calls[latest].succeeded:
                    return _Cause("requirement_not_met", (latest,), requirement=tool)
        if checked.held_for_good and self._policy.honour_touches:
            return _Cause("key_unavailable", other_call=checked.held_by)
        return None

    def _reason_to_skip(self, call: _Call) -> _Cause | None:
        """Where several reasons fit, the first here wins."""
        if call.position < self._withdrawn:
            return _Cause("withdrawn")
        if self._stop:
            return _Cause("truncated") if call.defect == "truncated" else self._stop
        policy = self._policy
        failed, exclusive = self._failed_write, self._exclusive
        if self._paused_at is not None and call.tags.mode != "read":
            return _Cause("awaiting_approval", (self._paused_at,))
        if failed is not None and policy.skip_writes_after_failure and call.tags.mode != "read":
            return _Cause("prior_write_failed", (failed,))
        for stray in self._strays:
            in_its_way = stray.blocks_reads or call.tags.mode != "read"
            if in_its_way and not self._may_overlap(call, stray.tags):
                return _Cause("prior_write_failed", stray=stray.call_id)
        if exclusive is None or call.position == exclusive:
            return None
        if call.position > exclusive or (policy.exclusive == "alone" and not self._response_open):
            return _Cause("exclusive_collapsed", (exclusive,))
        return None

    def _reason_to_wait(self, call: _Call) -> _Cause | None:
        if self._response_open and not self._may_start_early(call):
            return _Cause("response_open")
        running = self._running
        if not running:
            return None
        if not call.overlaps:
            return self._until_idle()
        if call.required and (blockers := tuple(p for p in call.required.values() if p in running)):
            return _Cause("requirement_running", blockers)
        if call.tags.touches and self._policy.honour_touches:
            holders = (at for at, other in running.items() if self._contend(call, other.tags))
            if blockers := tuple(islice(holders, MAX_BLOCKERS)):
                return _Cause("shared_key", blockers)
        if self._cap is not None and len(running) >= self._cap:
            return _Cause("cap", tuple(islice(running, MAX_BLOCKERS)))
        return None

    def _until_idle(self) -> _Cause:
        return _Cause("needs_idle", tuple(islice(self._running, MAX_BLOCKERS)))

    def _may_start_early(self, call: _Call) -> bool:
        early = "none" if self._policy.exclusive == "alone" else self._policy.start_early
        return early == "all" or (early == "reads" and call.tags.mode == "read")

    def _may_overlap(self, call: _Call, other: Tags) -> bool:
        both_safe = call.overlaps and (other.safe or self._policy.overlap == "all")
        return both_safe and not self._contend(call, other)

    def _contend(self, call: _Call, other: Tags) -> bool:
        return self._policy.honour_touches and call.tags.contends_with(other)

    def _start(self, call: _Call) -> None:
        self._running[call.position], call.started = call, True
        if not call.overlaps:
            self._unsafe_running = call.position
            self._decide(call, "start", "alone")
        else:
            self._decide(call, "start", "safe" if self._policy.overlap == "safe" else "unchecked")

    def _reuse(self, call: _Call) -> None:
        """Its stored result comes as the next `CallFinished`. There is no handler to cancel."""
        self._running[call.position], self._unsafe_running = call, call.position
        call.cancelled = True
        self._decide(call, "reuse", "already_ran")

    def _skip(self, call: _Call, cause: _Cause) -> None:
        self._decide(call, "skip", *cause)
        self._decide(call, "emit")

    def _reject(self, call: _Call) -> None:
        self._decide(call, "reject", call.defect)
        self._decide(call, "emit")
        if call.defect != "too_many_calls":
            self._note_failure(call)

    def _hold(self, head: _Call, cause: _Cause) -> None:
        """Record why the head waits, if that is news, and that new arrivals queue behind it."""
        if head.waiting_on != cause.rule:
            head.waiting_on = cause.rule
            self._decide(head, "wait", *cause)
        for call in self._calls[max(self._told, head.position + 1) :]:
            self._decide(call, "wait", "order", (call.position - 1,))
        self._told = len(self._calls)

    def _decide(
        self,
        call: _Call,
        action: Action,
        rule: StartRule | WaitRule | Reason | None = None,
        blockers: tuple[int, ...] = (),
        *details: str | None,
    ) -> None:
        self._decisions.append(
            Decision(self._now, call.position, call.group, action, rule, blockers, *details)
        )


def _is_guarded(tags: Tags) -> bool:
    return tags.is_in_ledger or bool(tags.touches or tags.requires)
