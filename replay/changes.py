"""What a what-if changes about a recorded turn."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Final, Self, get_args

import msgspec
from msgspec import Struct, structs

from ..model import CallArrived, Mode, Policy, Tags, TurnRecord, TurnscopeError
from ..model.events import ApprovalVerdict
from ..model.wording import Names, count, listing, shorten
from .app import App

Selector = str | int
"""A call's position, its ID, or a tool's name, which stands for every call to that tool.

In a conversation, a position follows the number of its turn, as in `3:0`.
"""

_CALL_OPTIONS: Final = ("fail", "succeed", "deny", "approve")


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
    requires: Mapping[str, Sequence[str]] = {}
    """By tool: the tools that it requires."""
    needs_approval: Sequence[str] = ()
    idempotent: Sequence[str] = ()
    fail: Sequence[Selector] = ()
    """These fail cleanly, as if they raised `ToolError`."""
    succeed: Sequence[Selector] = ()
    deny: Sequence[Selector] = ()
    """These are denied if they need approval. One with no verdict on record is approved."""
    approve: Sequence[Selector] = ()
    order: Sequence[int] | None = None
    """Positions: of the calls that are running, the one listed first ends next."""
    interrupt_after: int | None = None
    """Interrupt the turn once this many calls have ended."""
    app: App | None = None
    """Take tags, guards, validation and `failed` functions from today's tools."""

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

    @property
    def adds_guards(self) -> bool:
        """Whether a turn from before the guards existed is to be simulated with them."""
        return bool(self.app or self.policy or self.switches)

    @property
    def tools(self) -> set[str]:
        """The tools whose options are changed."""
        return {*self.modes, *self.safe, *self.requires, *self.needs_approval, *self.idempotent}

    def retag(self, arrival: CallArrived) -> CallArrived:
        tags, name = arrival.tags, arrival.name
        if (mode := self.modes.get(name)) and mode != tags.mode:
            usual = Tags.of(mode)
            tags = structs.replace(
                tags, mode=mode, safe=usual.safe, on_interrupt=usual.on_interrupt
            )
        if name in self.safe:
            tags = structs.replace(tags, safe=self.safe[name] and tags.mode != "exclusive")
        if name in self.requires:
            tags = structs.replace(tags, requires=tuple(self.requires[name]))
        if name in self.needs_approval:
            tags = structs.replace(tags, needs_approval=True)
        if name in self.idempotent:
            tags = structs.replace(tags, idempotent=tags.mode != "read")
        return arrival if tags is arrival.tags else structs.replace(arrival, tags=tags)

    def retagged(self, record: TurnRecord) -> TurnRecord:
        """The turn as it went, but tagged, and judged by `failed`, as it would be now."""
        if not (self.app or self.tools):
            return record
        log = self.app.revise(record).log if self.app else record.events
        turn = TurnRecord.from_events(self.retag(e) if type(e) is CallArrived else e for e in log)
        if record.recorder_gone:
            turn.mark_recorder_gone()
        return turn

    def forced_outcomes(self, record: TurnRecord) -> dict[int, bool]:
        """Whether each call that was picked is to succeed."""
        return _either(record, self.succeed, self.fail, "fail and succeed")

    def forced_verdicts(self, record: TurnRecord) -> dict[int, ApprovalVerdict]:
        approved = _either(record, self.approve, self.deny, "be approved and denied")
        return {position: "approved" if yes else "denied" for position, yes in approved.items()}

    @property
    def selectors(self) -> set[Selector]:
        picked = (selector for option in _CALL_OPTIONS for selector in getattr(self, option))
        return {*self.tools, *picked, *(self.order or ())}

    def unmatched(self, record: TurnRecord) -> set[Selector]:
        """The names and positions that pick no call of this turn."""
        return {selector for selector in self.selectors if not _select(record, [selector])}

    def check_against(self, record: TurnRecord, earlier: Sequence[TurnRecord] = ()) -> None:
        elsewhere = self.tools & {call.name for turn in earlier for call in turn.calls}
        if unmatched := self.unmatched(record) - elsewhere:
            calls = listing([f"#{call.position} {call.name}" for call in record.calls]) or "none"
            raise SimulationError(
                f"the turn has no call {min(map(str, unmatched))}; its calls are {calls}"
            )

    def for_each(self, turns: Sequence[TurnRecord]) -> list[Self]:
        """The changes to each turn of a conversation."""
        if self.order is not None or self.interrupt_after is not None:
            raise SimulationError("an order or an interrupt applies to one turn, so give its ID")
        names = {name for turn in turns for call in turn.calls for name in (call.name, call.id)}
        places = {
            f"{number}:{call.position}": (number, call.position)
            for number, turn in enumerate(turns, 1)
            for call in turn.calls
        }
        if unmatched := {str(each) for each in self.selectors} - names - places.keys():
            raise SimulationError(
                f"the conversation has no call {min(unmatched)}; "
                "give a tool, a call's ID, or a turn's number and a position, such as 3:0"
            )

        def within(number: int, turn: TurnRecord, given: Sequence[Selector]) -> list[int]:
            named = [c.position for c in turn.calls if c.name in given or c.id in given]
            placed = (places[str(each)] for each in given if each not in names)
            return named + [position for where, position in placed if where == number]

        given = {option: picks for option in _CALL_OPTIONS if (picks := getattr(self, option))}
        return [
            structs.replace(self, **{option: within(*turn, each) for option, each in given.items()})
            for turn in enumerate(turns, 1)
        ]

    def describe(self, turns: Sequence[TurnRecord]) -> str:
        """The start of a sentence that names what changed, such as `If charge had succeeded`."""

        def calls(selectors: Sequence[Selector]) -> str:
            if len(turns) == 1 and (positions := _select(turns[0], selectors)):
                return Names(turns[0]).of(sorted(positions))
            return listing([shorten(str(each), 64) for each in selectors])

        kinds = {"read": "a read", "write": "a write", "exclusive": "exclusive"}
        picked = {
            "needed approval": self.needs_approval,
            "been idempotent": self.idempotent,
            "failed": self.fail,
            "succeeded": self.succeed,
            "been denied": self.deny,
            "been approved": self.approve,
        }
        had = [f"{tool} had been {kinds[mode]}" for tool, mode in self.modes.items()]
        had += [f"{tool} had {'' if yes else 'not '}been safe" for tool, yes in self.safe.items()]
        had += [f"{tool} had required {listing(others)}" for tool, others in self.requires.items()]
        had += [f"{calls(selectors)} had {what}" for what, selectors in picked.items() if selectors]
        if self.order is not None:
            had.append("the calls had ended in that order")
        if self.interrupt_after is not None:
            had.append(f"an interrupt had come after {count(self.interrupt_after, 'call')}")
        parts = [self._describe_policy(turns), f"if {listing(had)}" if had else None]
        phrase = ", and ".join(part for part in parts if part) or "with no change"
        return phrase[0].upper() + phrase[1:]

    def _describe_policy(self, turns: Sequence[TurnRecord]) -> str | None:
        """A policy that is the recorded one gets no credit, unless the user named it."""
        changed = [turn for turn in turns if self.policy_for(turn) != turn.policy]
        policy = self.policy_for((changed or turns)[0])
        name = "that policy" if policy.name == "custom" else policy.name
        if self.cap is not None:
            name += f" with a cap of {self.cap}"
        named = self.policy or self.switches or self.cap
        if self.app:
            return f"under today's code and {name}" if named else "under today's code"
        alone = not self.selectors and self.interrupt_after is None
        return f"under {name}" if changed or (named and alone) else None


def _either(
    record: TurnRecord, yes: Sequence[Selector], no: Sequence[Selector], both: str
) -> dict[int, bool]:
    if not (yes or no):
        return {}
    picked, refused = _select(record, yes), _select(record, no)
    if clash := picked & refused:
        raise SimulationError(f"call #{min(clash)} cannot both {both}")
    return dict.fromkeys(refused, False) | dict.fromkeys(picked, True)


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
