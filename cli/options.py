"""Options that many commands share.

def run(*, filters: Filters = NO_FILTERS, store: StoreOption = None, json: JsonOption = False):
    turns = Store(store).records(filters.to_filter())
"""

from dataclasses import dataclass, fields
from pathlib import Path
from typing import Annotated, Final

from cyclopts import Group, Parameter

from ..model import TurnscopeError
from ..storage import QueryError, TurnFilter

StoreOption = Annotated[
    Path | None,
    Parameter(help="The store's folder. Default: $TURNSCOPE_STORE, else ./.turnscope."),
]
JsonOption = Annotated[bool, Parameter(help="Print JSON.", show_default=False)]
FullOption = Annotated[bool, Parameter(help="Cut nothing short.", show_default=False)]


class UsageError(TurnscopeError):
    pass


@Parameter(name="*", group=Group("Filters"))
@dataclass(frozen=True, kw_only=True)
class Filters:
    """Which turns to take.

    Parameters
    ----------
    since
        From this time on: 2h, 7d, 2027-01-31 or 2027-01-31T14:05 (UTC unless it has a zone).
    until
        Before this time.
    tool
        With a call to this tool. --tool, --outcome and --reason must fit the same call.
    outcome
        With a call that ended so: ok, error, timeout, cancelled, skipped, lost, or failed.
    reason
        With a call stopped for this reason, such as prior_write_failed.
    finding
        With this finding, such as write_after_failure, or any.
    model
        Answered by this model.
    conversation
        In this conversation.
    host
        Recorded on this host.
    policy
        Recorded under this policy.
    origin
        executed or imported.
    status
        running, complete, incomplete or lost.
    attribute
        With this attribute, as KEY=VALUE. May be repeated.
    text
        Holding this text, in any case.
    """

    since: str | None = None
    until: str | None = None
    tool: str | None = None
    outcome: str | None = None
    reason: str | None = None
    finding: str | None = None
    model: str | None = None
    conversation: str | None = None
    host: str | None = None
    # `--policy` is what `whatif` changes to.
    policy: Annotated[str | None, Parameter(name="--recorded-policy")] = None
    origin: str | None = None
    status: str | None = None
    attribute: Annotated[
        list[str] | None, Parameter(name=["--attribute", "--attr"], consume_multiple=False)
    ] = None
    text: str | None = None

    def to_filter(self) -> TurnFilter:
        given = {field.name: getattr(self, field.name) for field in fields(self)}
        attributes: dict[str, str] = {}
        for pair in given.pop("attribute") or ():
            key, is_pair, attributes[key] = pair.partition("=")
            if not is_pair:
                raise QueryError(f"--attribute takes KEY=VALUE, not {pair!r}")
        return TurnFilter(attributes=attributes or None, **given)


NO_FILTERS: Final = Filters()


def check_one_or_all(turn: str | None, every: bool, filters: Filters) -> None:
    if (turn is None) != every:
        raise UsageError("give either a turn's ID or --all")
    if turn is not None and filters != NO_FILTERS:
        raise UsageError("filters go with --all, not with an ID")
