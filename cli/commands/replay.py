from collections import Counter
from typing import Annotated

from cyclopts import Parameter
from msgspec import structs

from ...integrations.settings import chosen_app
from ...model import TurnRecord
from ...replay import App, LiveRun, run_live
from ...replay.replayer import ReplayReport
from ...replay.stored import StoredReplayer, damage_report, replay_conversation
from ...storage import DamagedTurnError, Store
from ...storage.layout import Layout
from ..options import NO_FILTERS, Filters, FullOption, JsonOption, StoreOption, UsageError
from ..output import print_json
from ..pasting import pasteable
from ..progress import records_in_context, records_with_progress
from ..reports.page import Page
from ..reports.replay import print_replay, print_replays


def run(
    turn: Annotated[str | None, Parameter(name="ID")] = None,
    /,
    *,
    every: Annotated[bool, Parameter(name="--all", show_default=False)] = False,
    app: str | None = None,
    live: Annotated[list[str] | None, Parameter(consume_multiple=False)] = None,
    full: FullOption = False,
    store: StoreOption = None,
    json: JsonOption = False,
    filters: Filters = NO_FILTERS,
) -> int:
    """Re-execute a turn or conversation and compare with its record. Exits with 1 if they differ.

    Parameters
    ----------
    turn
        A conversation, turn, response, call or trace ID, or the start of one.
    every
        Replay every turn that the filters match.
    app
        Use today's tools and policy, from this MODULE:ATTRIBUTE: an Executor or a list of tools.
    live
        Really run this read tool of the app's on its recorded arguments. May be repeated.
    """
    filters.check_one_or_all(turn, every)
    app = chosen_app(app)
    if live and (app is None or every):
        raise UsageError("--live needs one turn's ID, and --app to find the handler in")
    source = Store(store)
    today = None if app is None else App.of(app)
    if turn is None:
        replayer = StoredReplayer(source, today, filters.to_filter())
        damaged: list[DamagedTurnError] = []
        if today:  # today's guards go by the turns before each
            records, only = records_in_context(source, filters, "Replaying", damaged.append)
        else:
            records, only = (
                records_with_progress(source, filters, "Replaying", damaged.append),
                None,
            )
        reports = replayer.replay_each(records, only)
        return _report_all([*map(damage_report, damaged), *reports], full, json)

    try:
        record = source.look_up(turn)
    except DamagedTurnError as error:
        if not json:
            return _report_all([damage_report(error)], full, json)
        print_json({**structs.asdict(damage_report(error)), "emitted": [], "live": []})
        return 1
    if not isinstance(record, TurnRecord):
        if live:
            raise UsageError("--live needs one turn's ID, not a conversation's")
        return _report_all(replay_conversation(source, record, today), full, json)
    result = StoredReplayer(source, today).replay(record)
    runs: list[LiveRun] = []
    if today and live:
        key = Layout(source.folder).key
        runs = run_live(
            record, today, live, redaction_key=key.read_bytes() if key.exists() else None
        )
    if json:
        print_json(
            {**structs.asdict(result.report()), "emitted": result.turn.emitted, "live": runs}
        )
    else:
        next_step = app and pasteable("whatif", record.id, "--app", app, store=store)
        print_replay(Page(full=full), record, result, runs, next_step)
    return int(result.status == "diverged" or not all(run.same for run in runs))


def _report_all(reports: list[ReplayReport], full: bool, json: bool) -> int:
    counts = Counter(report.status for report in reports)
    if json:
        totals = {status: counts[status] for status in ("identical", "diverged", "observed")}
        print_json(totals | {"turns": reports})
    else:
        print_replays(Page(full=full), reports)
    return int(counts["diverged"] > 0)
