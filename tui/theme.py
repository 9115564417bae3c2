"""The two palettes. Widgets name roles, such as `error bold`, and never colours."""

from functools import lru_cache
from typing import Any, Final

from rich.style import Style
from textual.theme import Theme

_COLOURS: Final = {  # in the dark theme, and in the light one
    "background": ("#10141c", "#fcfcfd"),
    "surface": ("#181e29", "#edf0f5"),
    "selection": ("#25324a", "#dae6f8"),
    "text": ("#d7deea", "#1f2735"),
    "muted": ("#8b97ac", "#586478"),
    "faint": ("#445066", "#b0b9c8"),
    "primary": ("#70b4ff", "#135fc0"),
    "accent": ("#c0a3ff", "#6d3fd0"),
    "ok": ("#5fd3a0", "#0d7549"),
    "warning": ("#f0be64", "#8f5c00"),
    "error": ("#ff7a8a", "#c2213a"),
}


def _palette(dark: bool) -> dict[str, str]:
    return {name: pair[0 if dark else 1] for name, pair in _COLOURS.items()}


# Textual's own variables, by the colour of the palette that they take.
_VARIABLES: Final = {
    "primary": ("border", "scrollbar-active"),
    "faint": ("border-blurred", "scrollbar"),
    "muted": ("text-muted", "scrollbar-hover"),
    "text": ("block-cursor-foreground",),
    "selection": tuple(
        f"{part}-background" for part in ("block-cursor", "block-cursor-blurred", "input-selection")
    ),
    "background": tuple(f"scrollbar-background{state}" for state in ("", "-hover", "-active")),
}


def _theme(name: str, *, dark: bool) -> Theme:
    colours = _palette(dark)
    alike = ("primary", "accent", "warning", "error", "background", "surface")
    roles = {"success": "ok", "foreground": "text", "panel": "surface"} | {x: x for x in alike}
    fields: dict[str, Any] = {field: colours[role] for field, role in roles.items()}
    variables = {each: colours[role] for role, names in _VARIABLES.items() for each in names}
    return Theme(name, dark=dark, variables=variables, **fields)


DARK: Final = _theme("turnscope-dark", dark=True)
LIGHT: Final = _theme("turnscope-light", dark=False)


@lru_cache(maxsize=1024)
def style_of(role: str, dark: bool, base: Style) -> Style:
    """A role's words are colours of the palette, `on-` and a colour, or attributes like `bold`."""
    colours = _palette(dark)
    words = role.replace("on-", "on ").split()
    return base + Style.parse(" ".join(colours.get(word, word) for word in words) or "none")
