"""The `turnscope` command."""

from .app import main

__all__ = ["main"]
