"""Recorded text stays text, and columns stay aligned."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from rich.cells import cell_len

from support.tui import driving, stocked, turn
from turnscope.model.text import printable
from turnscope.tui.cells import Text, fit, width_of, wrap
from turnscope.tui.document import Document

AWKWARD = "[bold red]検索🙂[/]\x1b[2J\x07\u202e[@click=app.quit]e\u0301"
texts = st.text(st.sampled_from([*'ab "{}[]:,1\\\n\t\x1b検🙂\u0301']), max_size=120)


@given(st.lists(texts, max_size=4), st.integers(0, 60))
def test_a_line_is_fitted_to_the_cell(parts, width):
    assert width_of(fit([Text(part) for part in parts], width)) == width


@given(texts, st.integers(4, 40))
def test_wrapping_loses_nothing_and_never_overflows(text, width):
    rows = wrap([Text(text)], width)
    assert "".join(piece.text for row in rows for piece in row) == printable(text)
    assert all(width_of(row) <= width for row in rows)


@given(texts, st.integers(4, 40))
def test_highlighting_and_marking_change_no_character(text, width):
    document = Document("{" + text, width, indent=False)
    matches = document.find("A")
    rows = [document.marked_row(at, matches, 1, -1) for at in range(len(document))]
    assert "".join(piece.text for row in rows for piece in row) == document.text.replace("\n", "")
    assert sum("underline" in piece.role for row in rows for piece in row) == text.count("a")


@pytest.mark.parametrize("no_colour", [False, True])
async def test_every_screen_shows_awkward_text_as_text(tmp_path, monkeypatch, no_colour):
    if no_colour:
        monkeypatch.setenv("NO_COLOR", "1")
    calls = [(AWKWARD, "write", 5, ValueError(AWKWARD)), ("plain", "write", 9, AWKWARD)]
    awkward = turn(1, calls, "gather", model=AWKWARD, conversation=AWKWARD, context={AWKWARD: 1})
    stocked(tmp_path, awkward, turn(0, calls[1:]))
    async with driving(tmp_path, size=(160, 48)) as tui:
        await tui.press("v")
        rows = [tui.line("11-14 22:14"), tui.line("11-14 22:13")]
        assert len({cell_len(row[: row.index(" ms")]) for row in rows}) == 1
        visits = ["v", "o", "escape enter", "o", "escape w", "escape enter", "enter", "escape w"]
        for keys in map(str.split, visits):
            await tui.press(*keys)
            assert "[bold red]検索" in tui.text
            assert not {"\x1b", "\x07", "\u202e"} & set(tui.text)
            strips = tui.app.screen._compositor.render_strips()
            assert {cell_len(strip.text) for strip in strips} == {160}
            if no_colour:
                colours = {s.style.color for strip in strips for s in strip if s.style}
                assert all(len(set(colour.get_truecolor())) == 1 for colour in colours if colour)
