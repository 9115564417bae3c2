"""What every screen is built from."""

from .dialogs import Menu, Prompt
from .lines import Blocks, Page, Panel, Rows, Scroller, paint
from .view import View, tab_title

__all__ = [
    "Blocks",
    "Menu",
    "Page",
    "Panel",
    "Prompt",
    "Rows",
    "Scroller",
    "View",
    "paint",
    "tab_title",
]
