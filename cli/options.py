"""Options that many commands share.

def run(*, filters: Filters = NO_FILTERS, store: StoreOption = None, json: JsonOption = False):
    turns = Store(store).records(filters.to_filter())
"""

from dataclasses import asdict, field, make_dataclass
from pathlib import Path
from typing import Annotated, Any, Final

from cyclopts import Group, Parameter

from ..model import TurnscopeError
from ..storage import TurnFilter
from ..storage.query.filters import FILTERS

TURN_ID: Final = Parameter("ID", help="A turn, response, call or trace ID, or the start of one.")
TurnId = Annotated[str, TURN_ID]
StoreOption = Annotated[
    Path | None,
    Parameter(help="The store's folder. Default: $TURNSCOPE_STORE, else ./.turnscope."),
]
JsonOption = Annotated[bool, Parameter(help="Print JSON.", show_default=False)]
FullOption = Annotated[bool, Parameter(help="Cut nothing short.", show_default=False)]


class UsageError(TurnscopeError):
    pass


def _filter_option(name: str) -> tuple[str, Any, Any]:
    # `--policy` is what `whatif` changes to.
    flags = {"policy": ["--recorded-policy"], "attributes": ["--attribute", "--attr"]}.get(name)
    option = Parameter(name=flags, help=FILTERS[name].help, consume_multiple=False)
    kind: Any = list[str] if name == "attributes" else str
    return name, Annotated[kind | None, option], field(default=None)


# A command takes an ID as its argument, so that filter has no option.
_FIELDS: Final = [_filter_option(name) for name in FILTERS if name != "id"]
_Options: Any = make_dataclass("_Options", _FIELDS, frozen=True, kw_only=True)


@Parameter(name="*", group=Group("Filters"))
class Filters(_Options):
    """Which turns to take."""

    def to_filter(self) -> TurnFilter:
        return TurnFilter.parse(**asdict(self))

    def check_one_or_all(self, turn: str | None, every: bool) -> None:
        if (turn is None) != every:
            raise UsageError("give either a turn's ID or --all")
        if turn is not None and self != NO_FILTERS:
            raise UsageError("filters go with --all, not with an ID")


NO_FILTERS: Final = Filters()
