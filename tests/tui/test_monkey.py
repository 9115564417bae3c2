import random

import pytest
from textual import events
from textual.geometry import Size

from support import talks
from support.tui import BOOKING, DECLINED, SEARCH, driving, stocked, turn
from support.turns import observed
from turnscope.model import CallRef

KEYS = [
    *["enter"] * 5,
    *["escape", "down", "right"] * 4,
    *["up", "left", "tab", "shift+tab", "pagedown", "pageup", "home", "end", "space", "backspace"],
    *"iiwwxoosvvddyperumnNzfFgGHLJKb+-<>[].,0$123/?",
]
SIZES = [(80, 24), (80, 24), (100, 30), (120, 36), (200, 60), (40, 10), (12, 4), (1, 1)]


@pytest.mark.slow
async def test_two_thousand_random_keys_and_resizes(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    first = turn(1, DECLINED, "gather", conversation="a")
    folder = stocked(
        tmp_path / "store",
        first,
        turn(2, SEARCH + BOOKING, streamed=True, parent=CallRef(first[0].turn_id, 1)),
        turn(3, []),
        turn(6, [], conversation="empty"),
        talks.turn(talks.write("検索[b]", "\x1b", id="é"), user="é\n" * 900, says="\x9b").events,
        turn(4, BOOKING, until=9),
        turn(5, [("検索[b]\x1b", "write", 0, "x" * 5000)] * 10),
        observed("U W! R", [(None, None), (5, 9), None]).events,
    )
    chance, screens = random.Random(6), set()
    async with driving(folder, poll_seconds=0.5) as tui:
        for _ in range(2000):
            if chance.random() < 0.02:
                size = Size(*chance.choice(SIZES))
                tui.app.post_message(events.Resize(size, size))
            else:
                # A slash in a dialog would name a file outside the test's folder.
                typing = tui.app.screen.is_modal
                tui.send(chance.choice([key for key in KEYS if key != "/" or not typing]))
            await tui.pilot.pause(0)
            if chance.random() < 0.1:
                await tui.settle()
                assert "Error(" not in "".join([tui.text, *tui.messages])
            screens.add(type(tui.app.screen).__name__.removesuffix("Screen"))
        await tui.settle()
        assert tui.app.is_running
    assert screens >= {
        "Browser",
        "Conversation",
        "Turn",
        "Viewer",
        "WhatIf",
        "Explore",
        "Overview",
        "Help",
    }
