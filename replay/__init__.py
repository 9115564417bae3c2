"""The debugger: replay a turn or a conversation, ask what if, explore it, compare it and pin it."""

from .alignment import (
    AlignedPair,
    ArgumentDifference,
    ConversationDiff,
    PlacedCall,
    WriteDifference,
    diff_conversations,
)
from .app import App, AppError, Unverifiable
from .backtesting import Backtest, backtest
from .changes import Changes, SimulationError
from .comparison import CallDiff, Diff, diff
from .conversation import ConversationDivergedError, EndOfRecordError, RecordedConversation
from .conversation_whatif import ConversationWhatIf, Departure, what_if_conversation
from .exploration import Exploration, Reachable, Schedule, explore
from .live import LiveRefusedError, LiveRun, run_live
from .pinning import Pin, pin
from .replayer import Divergence, Replay, replay
from .rerunning import ConversationRerun, PinError, Rerun, rerun, rerun_conversation
from .whatif import Assumption, WhatIf, what_if

__all__ = [
    "AlignedPair",
    "App",
    "AppError",
    "ArgumentDifference",
    "Assumption",
    "Backtest",
    "CallDiff",
    "Changes",
    "ConversationDiff",
    "ConversationDivergedError",
    "ConversationRerun",
    "ConversationWhatIf",
    "Departure",
    "Diff",
    "Divergence",
    "EndOfRecordError",
    "Exploration",
    "LiveRefusedError",
    "LiveRun",
    "Pin",
    "PinError",
    "PlacedCall",
    "Reachable",
    "RecordedConversation",
    "Replay",
    "Rerun",
    "Schedule",
    "SimulationError",
    "Unverifiable",
    "WhatIf",
    "WriteDifference",
    "backtest",
    "diff",
    "diff_conversations",
    "explore",
    "pin",
    "replay",
    "rerun",
    "rerun_conversation",
    "run_live",
    "what_if",
    "what_if_conversation",
]
