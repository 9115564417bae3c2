"""What a what-if changes about a recorded turn."""

from collections.abc import Iterable, Mapping, Sequence
from typing import get_args

import msgspec
from msgspec import Struct, structs

from ..model import CallArrived, Mode, Policy, Tags, TurnRecord, TurnscopeError
from ..model.wording import listing
from .app import App

Selector = str | int
"""A call's position, its ID, or a tool's name, which stands for every call to that tool."""


class SimulationError(TurnscopeError, ValueError):
    pass


class Changes(Struct, frozen=True, kw_only=True):
    policy: Policy | str | None = None
    """The default is `app`'s, else the recorded one, else `planned`."""
    switches: Mapping[str, object] = {}
    """Fields of the policy to change, such as `{"exclusive": "alone"}`."""
    cap: int | None = None
    modes: Mapping[str, Mode] = {}
    """By tool. A new mode brings that mode's defaults for safety and interrupts."""
    safe: Mapping[str, bool] = {}
    """`concurrency_safe`, by tool."""
    fail: Sequence[Selector] = ()
    """These fail cleanly, as if they raised `ToolError`."""
    succeed: Sequence[Selector] = ()
    order: Sequence[int] | None = None
    """Positions: of the calls that are running, the one listed first ends next."""
    interrupt_after: int | None = None
    """Interrupt the turn once this many calls have ended."""
    app: App | None = None
    """Take tags, validation and `failed` functions from today's tools."""

    def __post_init__(self) -> None:
        if self.cap is not None and self.cap < 1:
            raise SimulationError(f"the cap must be at least 1, not {self.cap}")
        if self.interrupt_after is not None and self.interrupt_after < 0:
            raise SimulationError("the number of calls before the interrupt cannot be negative")
        if unknown := [mode for mode in self.modes.values() if mode not in get_args(Mode)]:
            raise SimulationError(f"a mode must be read, write or exclusive, not {unknown[0]}")
        if unknown := self.switches.keys() - set(Policy.__struct_fields__):
            known = ", ".join(Policy.__struct_fields__)
            raise SimulationError(f"a policy has no switch {min(unknown)}; use one of {known}")
        try:
            policy = None if self.policy is None else Policy.of(self.policy)
            switched = Policy.of(msgspec.convert(self.switches, Policy, strict=False))
        except msgspec.ValidationError as error:
            raise SimulationError(f"a switch of the policy has a bad value: {error}") from None
        except ValueError as error:
            raise SimulationError(str(error)) from None
        structs.force_setattr(self, "policy", policy)
        switches = {name: getattr(switched, name) for name in self.switches}
        structs.force_setattr(self, "switches", switches)

    def policy_for(self, record: TurnRecord) -> Policy:
        given = self.policy if isinstance(self.policy, Policy) else None
        policy = given or (self.app and self.app.policy) or record.policy or Policy()
        if self.switches:
            policy = structs.replace(policy, **self.switches)
        return policy if self.cap is None else structs.replace(policy, max_concurrency=self.cap)

    def retag(self, arrival: CallArrived) -> CallArrived:
        tags = arrival.tags
        if (mode := self.modes.get(arrival.name)) and mode != tags.mode:
            tags = structs.replace(
                Tags.of(mode), touches=tags.touches, aborts_siblings=tags.aborts_siblings
            )
        if arrival.name in self.safe:
            tags = structs.replace(tags, safe=self.safe[arrival.name] and tags.mode != "exclusive")
        return arrival if tags is arrival.tags else structs.replace(arrival, tags=tags)

    def forced_outcomes(self, record: TurnRecord) -> dict[int, bool]:
        """Whether each call that was picked is to succeed."""
        failing, succeeding = _select(record, self.fail), _select(record, self.succeed)
        if both := failing & succeeding:
            raise SimulationError(f"call #{min(both)} cannot both fail and succeed")
        return dict.fromkeys(failing, False) | dict.fromkeys(succeeding, True)

    @property
    def selectors(self) -> set[Selector]:
        return {*self.modes, *self.safe, *self.fail, *self.succeed, *(self.order or ())}

    def unmatched(self, record: TurnRecord) -> set[Selector]:
        """The names and positions that pick no call of this turn."""
        return {selector for selector in self.selectors if not _select(record, [selector])}

    def check_against(self, record: TurnRecord) -> None:
        if unmatched := self.unmatched(record):
            calls = listing([f"#{call.position} {call.name}" for call in record.calls]) or "none"
            raise SimulationError(
                f"the turn has no call {min(map(str, unmatched))}; its calls are {calls}"
            )


def _select(record: TurnRecord, selectors: Iterable[Selector]) -> set[int]:
    picked: set[int] = set()
    for selector in selectors:
        named = isinstance(selector, str) and [
            call.position for call in record.calls if selector in (call.name, call.id)
        ]
        number = str(selector).removeprefix("#")
        if named:
            picked.update(named)
        elif number.isdecimal() and int(number) < len(record.calls):
            picked.add(int(number))
    return picked
