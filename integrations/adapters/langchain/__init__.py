"""LangChain's `create_agent` and LangGraph's `ToolNode`."""

from ..extras import needs_extra

with needs_extra("langchain"):
    from .middleware import TurnscopeMiddleware

__all__ = ["TurnscopeMiddleware"]
