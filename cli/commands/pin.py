from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from ...replay import pin
from ...storage import Store
from ..change_options import NO_CHANGES, ChangeOptions
from ..options import JsonOption, StoreOption, TurnId
from ..output import print_json
from ..reports.page import Page
from ..reports.pin import print_pin


def run(
    turn: TurnId,
    /,
    *,
    output: Annotated[Path | None, Parameter(name=["--output", "-o"])] = None,
    store: StoreOption = None,
    json: JsonOption = False,
    change: ChangeOptions = NO_CHANGES,
) -> None:
    """Write a pytest that holds your tools and policy to the right schedule for this turn.

    The test expects the turn to go as recorded, but for the changes given. With no --policy, and a
    write that would still follow a failure, it expects what planned does. --app names the code to
    test; without it, the test asks for a pytest fixture named executor.

    Parameters
    ----------
    output
        The test's file; its fixture goes beside it. Default: tests/test_turn_ID.py.
    """
    record = Store(store).resolve(turn)
    name = f"test_turn_{''.join(filter(str.isalnum, record.id))[:12]}.py"
    test = Path("tests", name) if output is None else output / name if output.is_dir() else output
    written = pin(record, test, app=change.app, fix=change.to_changes())
    if json:
        expected, today = written.expected._asdict(), written.today and written.today._asdict()
        results = {"expected": expected, "today": today, "passes_now": written.passes_now}
        print_json(written._asdict() | results)
    else:
        print_pin(Page(), written)
