"""pydantic-ai, as a capability."""

from ..extras import needs_extra

with needs_extra("pydantic-ai"):
    from .capability import TurnscopeCapability

__all__ = ["TurnscopeCapability"]
