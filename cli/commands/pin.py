import re
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from ...integrations.settings import chosen_app
from ...model import TurnRecord
from ...replay import pin
from ...replay.stored import turns_to_pin
from ...storage import Store
from ..change_options import NO_CHANGES, ChangeOptions
from ..options import JsonOption, StoreOption
from ..output import print_json
from ..reports.page import Page
from ..reports.pin import print_pin


def run(
    turn: Annotated[str, Parameter(name="ID")],
    /,
    *,
    output: Annotated[Path | None, Parameter(name=["--output", "-o"])] = None,
    store: StoreOption = None,
    json: JsonOption = False,
    change: ChangeOptions = NO_CHANGES,
) -> None:
    """Write a pytest that fails while your tools and policy would let this happen again.

    The test expects the turn or conversation to go as recorded, except for the changes given, and
    no write to take effect twice. If there is no --policy and a write would still follow a failure,
    it expects what planned does. --app names the code to test; without it, the test asks for a
    pytest fixture named executor.

    Parameters
    ----------
    turn
        A conversation, turn, response, call or trace ID, or the start of one. A turn that repeats
        an earlier one's write is pinned together with the turns before it.
    output
        The test's file; its fixture goes beside it. Default: tests/test_turn_ID.py, or
        tests/test_conversation_ID.py.
    """
    source, fix = Store(store), change.to_changes()
    found = source.look_up(turn)
    if isinstance(found, TurnRecord):
        recorded, name = turns_to_pin(source, found, fix), f"turn_{_as_name(found.id)[:12]}"
    else:
        recorded, name = found.turns, f"conversation_{_as_name(found.id or '')[:60]}"
    name = f"test_{name}.py"
    test = Path("tests", name) if output is None else output / name if output.is_dir() else output
    written = pin(recorded, test, app=chosen_app(change.app), fix=fix)
    if json:
        expected, today = written.expected._asdict(), written.today and written.today._asdict()
        results = {"expected": expected, "today": today, "passes_now": written.passes_now}
        print_json(written._asdict() | results)
    else:
        print_pin(Page(full=True), written)  # it cannot be run again for more


def _as_name(text: str) -> str:
    return re.sub(r"[^A-Za-z0-9]+", "_", text).strip("_")
