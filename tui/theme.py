"""The two palettes. Widgets name roles, such as `error bold`, and never colours."""

from functools import lru_cache
from typing import Final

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


def _theme(name: str, *, dark: bool) -> Theme:
    colours = _palette(dark)
    return Theme(
        name=name,
        dark=dark,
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


DARK: Final = _theme("turnscope-dark", dark=True)
LIGHT: Final = _theme("turnscope-light", dark=False)


@lru_cache(maxsize=1024)
def style_of(role: str, dark: bool, base: Style) -> Style:
    """A role's words are colours of the palette, `on-` and a colour, or attributes like `bold`."""
    colours = _palette(dark)
    words = role.replace("on-", "on ").split()
    return base + Style.parse(" ".join(colours.get(word, word) for word in words) or "none")
