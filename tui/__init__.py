"""The terminal debugger."""

from .app import TurnscopeApp, run_tui
from .browser.search import term

__all__ = ["TurnscopeApp", "run_tui", "term"]
