"""The OpenAI Agents SDK, as run hooks."""

from ..extras import needs_extra

with needs_extra("openai-agents"):
    from .hooks import TurnscopeHooks

__all__ = ["TurnscopeHooks"]
