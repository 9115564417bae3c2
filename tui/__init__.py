"""The terminal debugger."""

from .app import TurnscopeApp, run_tui
from .browser.search import id_search

__all__ = ["TurnscopeApp", "id_search", "run_tui"]
