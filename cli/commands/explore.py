from msgspec import structs

from ...model import TurnRecord
from ...replay import Schedule, explore
from ...replay.stored import earlier_turns
from ...storage import Store
from ..change_options import NO_CHANGES, ChangeOptions
from ..options import JsonOption, StoreOption, TurnId, UsageError
from ..output import print_json
from ..pasting import pasteable
from ..reports.exploration import print_exploration
from ..reports.page import Page


def run(
    turn: TurnId,
    /,
    *,
    budget: int | None = None,
    seed: int = 0,
    store: StoreOption = None,
    json: JsonOption = False,
    change: ChangeOptions = NO_CHANGES,
) -> int:
    """Try a turn's other completion orders, failures, interrupts and denials. No handler runs.

    Exits with 1 if a finding of severity error can be reached, or a call has no result on record.

    Parameters
    ----------
    budget
        Try every schedule up to this many, and sample this many beyond it. Default: 10,000, and
        fewer for a turn of over 20 calls.
    seed
        For sampling.
    """
    source = Store(store)
    record = source.look_up(turn)
    if not isinstance(record, TurnRecord):
        raise UsageError(
            f"explore takes one turn, and {turn!r} is a conversation; `show` lists its turns"
        )
    earlier = earlier_turns(source, record)
    found = explore(record, change.to_changes(), budget=budget, seed=seed, earlier=earlier)

    def command_for(schedule: Schedule) -> str:
        words = ["whatif", record.id, *change.arguments()]
        if schedule.fail is not None:
            words += ["--fail", str(schedule.fail)]
        if schedule.deny is not None:
            words += ["--deny", str(schedule.deny)]
        if schedule.interrupt_after is not None:
            words += ["--interrupt-after", str(schedule.interrupt_after)]
        if schedule.order or schedule.interrupt_after is None:
            words += ["--order", ",".join(map(str, schedule.order))]
        return pasteable(*words, store=store)

    if json:
        reachable = [
            structs.asdict(each) | {"command": command_for(each.shortest)}
            for each in found.reachable
        ]
        print_json({"turn_id": record.id} | structs.asdict(found) | {"reachable": reachable})
    else:
        print_exploration(Page(), found, record, command_for)
    return int(not found.clear)
