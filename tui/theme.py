"""The two palettes. Widgets name roles, such as `error bold`, and never colours."""

from functools import lru_cache
from typing import Final

from rich.style import Style
from textual.theme import Theme

_DARK: Final = {
    "background": "#10141c",
    "surface": "#181e29",
    "selection": "#25324a",
    "text": "#d7deea",
    "muted": "#8b97ac",
    "faint": "#445066",
    "primary": "#70b4ff",
    "accent": "#c0a3ff",
    "ok": "#5fd3a0",
    "warning": "#f0be64",
    "error": "#ff7a8a",
}
_LIGHT: Final = {
    "background": "#fcfcfd",
    "surface": "#edf0f5",
    "selection": "#dae6f8",
    "text": "#1f2735",
    "muted": "#586478",
    "faint": "#b0b9c8",
    "primary": "#135fc0",
    "accent": "#6d3fd0",
    "ok": "#0d7549",
    "warning": "#8f5c00",
    "error": "#c2213a",
}


def _theme(name: str, colours: dict[str, str]) -> Theme:
    return Theme(
        name=name,
        dark=colours is _DARK,
        primary=colours["primary"],
        accent=colours["accent"],
        success=colours["ok"],
        warning=colours["warning"],
        error=colours["error"],
        foreground=colours["text"],
        background=colours["background"],
        surface=colours["surface"],
        panel=colours["surface"],
        variables={
            "border": colours["primary"],
            "border-blurred": colours["faint"],
            "text-muted": colours["muted"],
            "block-cursor-background": colours["selection"],
            "block-cursor-blurred-background": colours["selection"],
            "block-cursor-foreground": colours["text"],
            "input-selection-background": colours["selection"],
            "scrollbar": colours["faint"],
            "scrollbar-hover": colours["muted"],
            "scrollbar-active": colours["primary"],
            "scrollbar-background": colours["background"],
            "scrollbar-background-hover": colours["background"],
            "scrollbar-background-active": colours["background"],
        },
    )


DARK: Final = _theme("turnscope-dark", _DARK)
LIGHT: Final = _theme("turnscope-light", _LIGHT)


@lru_cache(maxsize=1024)
def style_of(role: str, dark: bool, base: Style) -> Style:
    """A role's words are colours of the palette, `on-` and a colour, or attributes like `bold`."""
    colours = _DARK if dark else _LIGHT
    words = role.replace("on-", "on ").split()
    return base + Style.parse(" ".join(colours.get(word, word) for word in words) or "none")
