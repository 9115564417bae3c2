"""The main screens as plain text. To accept a change, run with UPDATE_SNAPSHOTS=1."""

import os
import re
from pathlib import Path

import pytest

from support.tui import driving

SCREENS = {
    "conversations": [],
    "conversation": ["i", "enter"],
    "turns": ["escape", "escape", "v"],
    "overview": ["o"],
    "streamed turn": ["escape", "enter"],
    "incident": ["escape", "i", "enter"],
    "replay": ["n", "right", "right"],
    "what if": ["w"],
    "explore": ["escape", "x"],
}
# How a scrollbar's ends are drawn is Textual's business.
_SCROLLBAR = re.compile(r"[▁▂▃▄▅▆▇](?= ?│| ?$)")


@pytest.mark.parametrize("size", [(80, 24), (160, 40)], ids=["80", "160"])
@pytest.mark.slow
async def test_the_main_screens(bookings, size):
    shots = []
    async with driving(bookings, size=size) as tui:
        for name, keys in SCREENS.items():
            await tui.press(*keys)
            shots += [f"=== {name}", *(_SCROLLBAR.sub(" ", line).rstrip() for line in tui.lines)]
    snapshot = Path(__file__).with_name("snapshots") / f"{size[0]}.txt"
    if os.environ.get("UPDATE_SNAPSHOTS"):
        snapshot.write_text("\n".join(shots) + "\n", encoding="utf-8")
    assert shots == snapshot.read_text(encoding="utf-8").splitlines()
