"""The options with which `whatif`, `explore` and `pin` change what was recorded."""

from collections.abc import Iterator
from dataclasses import dataclass, fields
from typing import Annotated, Any, Final

from cyclopts import Group, Parameter

from ..integrations.settings import chosen_app
from ..replay import App, Changes
from .options import UsageError

_Repeated = Annotated[list[str] | None, Parameter(consume_multiple=False)]


@Parameter(name="*", group=Group("Changes"))
@dataclass(frozen=True, kw_only=True)
class ChangeOptions:
    """What to change.

    Parameters
    ----------
    policy
        planned, streaming, serial or gather.
    switch
        One switch of the policy, as NAME=VALUE, such as exclusive=alone. May be repeated.
    cap
        How many calls may run at once.
    mode
        TOOL=read, TOOL=write or TOOL=exclusive. May be repeated.
    safe
        Declare this tool concurrency_safe. May be repeated.
    unsafe
        Declare this tool not concurrency_safe. May be repeated.
    requires
        TOOL=OTHER: the latest call to OTHER must have succeeded. May be repeated.
    needs_approval
        Declare that this tool needs approval. May be repeated.
    idempotent
        Declare this tool idempotent. May be repeated.
    fail
        Make this call fail: a position, a call ID, or a tool for all its calls. In a conversation,
        a position follows its turn's number, as in 3:0. May be repeated.
    succeed
        Make this call succeed. May be repeated.
    deny
        Deny this call if it needs approval. May be repeated.
    approve
        Approve this call, whatever the recorded verdict. May be repeated.
    app
        Take today's tools and policy from this MODULE:ATTRIBUTE, an Executor or a list of tools.
    """

    policy: str | None = None
    switch: _Repeated = None
    cap: int | None = None
    mode: _Repeated = None
    safe: _Repeated = None
    unsafe: _Repeated = None
    requires: _Repeated = None
    needs_approval: _Repeated = None
    idempotent: _Repeated = None
    fail: _Repeated = None
    succeed: _Repeated = None
    deny: _Repeated = None
    approve: _Repeated = None
    app: str | None = None

    def to_changes(self) -> Changes:
        requires: dict[str, list[str]] = {}
        for pair in self.requires or ():
            ((tool, other),) = _pairs("--requires", "TOOL=OTHER", [pair]).items()
            requires.setdefault(tool, []).append(other)
        return Changes(
            policy=self.policy,
            switches=_pairs("--switch", "NAME=VALUE", self.switch),
            cap=self.cap,
            modes=_pairs("--mode", "TOOL=MODE", self.mode),
            safe=dict.fromkeys(self.safe or (), True) | dict.fromkeys(self.unsafe or (), False),
            requires=requires,
            needs_approval=self.needs_approval or (),
            idempotent=self.idempotent or (),
            deny=self.deny or (),
            approve=self.approve or (),
            fail=self.fail or (),
            succeed=self.succeed or (),
            app=App.of(app) if (app := chosen_app(self.app)) else None,
        )

    def arguments(self) -> Iterator[str]:
        """As they were given on the command line."""
        for field in fields(self):
            given: list[str] | str | int | None = getattr(self, field.name)
            for value in given if isinstance(given, list) else [] if given is None else [given]:
                yield from (f"--{field.name.replace('_', '-')}", str(value))


NO_CHANGES: Final = ChangeOptions()


def _pairs(option: str, form: str, given: list[str] | None) -> dict[str, Any]:
    if bad := [pair for pair in given or () if "=" not in pair]:
        raise UsageError(f"{option} takes {form}, not {bad[0]!r}")
    return dict(pair.rsplit("=", 1) for pair in given or ())
