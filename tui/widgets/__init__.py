"""What every screen is built from."""

from .dialogs import Menu, Prompt
from .lines import Board, Page, Rows, Scroller, paint
from .view import View, tab_title

__all__ = ["Board", "Menu", "Page", "Prompt", "Rows", "Scroller", "View", "paint", "tab_title"]
