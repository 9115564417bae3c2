"""Run a model's tool calls safely, and record every decision."""

from ..model import Policy
from ..storage import Redaction, Retention
from .context import CallId, Context, ContextModifier
from .executor import Executor
from .history import normalize
from .outputs import Image
from .tools import Tool, ToolError, tool
from .tracing import Tracing
from .turn import Call, Turn
from .wire import NotAResponseError

__all__ = [
    "Call",
    "CallId",
    "Context",
    "ContextModifier",
    "Executor",
    "Image",
    "NotAResponseError",
    "Policy",
    "Redaction",
    "Retention",
    "Tool",
    "ToolError",
    "Tracing",
    "Turn",
    "normalize",
    "tool",
]
