"""The debugger: replay a recorded turn, ask what if, explore its schedules, and pin it."""

from .app import App, AppError, Unverifiable
from .backtesting import Backtest, backtest
from .changes import Changes, SimulationError
from .comparison import CallDiff, Diff, diff
from .conversation import ConversationDivergedError, EndOfRecordError, RecordedConversation
from .exploration import Exploration, Reachable, Schedule, explore
from .live import LiveRefusedError, LiveRun, run_live
from .pinning import Pin, PinError, Rerun, pin, rerun
from .replayer import Divergence, Replay, replay
from .whatif import Assumption, WhatIf, what_if

__all__ = [
    "App",
    "AppError",
    "Assumption",
    "Backtest",
    "CallDiff",
    "Changes",
    "ConversationDivergedError",
    "Diff",
    "Divergence",
    "EndOfRecordError",
    "Exploration",
    "LiveRefusedError",
    "LiveRun",
    "Pin",
    "PinError",
    "Reachable",
    "RecordedConversation",
    "Replay",
    "Rerun",
    "Schedule",
    "SimulationError",
    "Unverifiable",
    "WhatIf",
    "backtest",
    "diff",
    "explore",
    "pin",
    "replay",
    "rerun",
    "run_live",
    "what_if",
]
