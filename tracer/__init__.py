"""Run a model's tool calls safely, and record every decision."""

from ..model import Policy
from ..storage import Redaction, Retention
from ..wire import NotAResponseError, normalize
from .executor import Executor
from .tools.context import CallId, Context, ContextModifier, IdempotencyKey
from .tools.outputs import Image
from .tools.tool import Tool, ToolError, tool
from .tracing import Tracing
from .turn import Call, Turn

__all__ = [
    "Call",
    "CallId",
    "Context",
    "ContextModifier",
    "Executor",
    "IdempotencyKey",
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
