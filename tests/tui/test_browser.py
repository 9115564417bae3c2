import asyncio
import json
import re
from datetime import datetime

import duckdb
import pytest

from support.otlp import Receiver
from support.stage import Stage, response, started
from support.tui import BOOKING, SEARCH, START, driving, driving_turns, stocked, turn
from turnscope.integrations.bundle import read_bundle
from turnscope.storage import QueryError, Store, TurnFilter
from turnscope.storage.db import database
from turnscope.tui.browser.search import parse, term, with_terms


def listed(tui):
    """The numbers of the listed turns, each of which started that many minutes after START."""
    times = re.findall(r"^.(\d\d-\d\d \d\d:\d\d)", tui.text, re.MULTILINE)
    moments = (datetime.fromisoformat(f"2023-{time}Z") for time in times)
    return [int(moment.timestamp()) // 60 - START // 60_000_000 for moment in moments]


async def test_the_footer_leads_to_the_cause_in_two_keys(bookings):
    async with driving(bookings) as tui:
        assert "i Incidents" in tui.lines[-1]
        await tui.press("i")
        assert "⏎ Open" in tui.lines[-1]
        await tui.press("enter")
        assert "send_confirmation started 40 ms before charge_card failed" in tui.lines[1]
        assert "card declined" in tui.line("✗ X charge_card")
        await tui.press("enter")
        assert "Timeline" in tui.text


async def test_turns_show_what_was_done_before_any_id(bookings):
    async with driving_turns(bookings) as tui:
        assert "find_seats 0 · get_fare 1" in tui.selected
    async with driving_turns(bookings, size=(160, 24)) as tui:
        assert tui.selected.index("find_seats") < tui.selected.index("msg_0005")


async def test_q_quits_from_a_menu(bookings):
    async with driving(bookings) as tui:
        await tui.press("s")
        assert "oldest first" in tui.text
        tui.send("q")
        await asyncio.wait_for(tui.app._task, 20)
    assert tui.app.return_code == 0


async def test_incidents_go_from_the_worst_finding_back_to_all(bookings):
    async with driving_turns(bookings) as tui:
        for expected in ([2], [3, 2], [5, 4, 3, 2, 1]):
            await tui.press("i")
            assert listed(tui) == expected
        await tui.click("2 overlapping_writes")
        assert listed(tui) == [3, 2]


@pytest.mark.slow
async def test_filters_apply_while_they_are_typed(bookings):
    searches = {
        "tool:get_fare": [5, 1],
        "tool:cha outcome:": [],
        "outcome:error model:model-b": [4],
        "finding:wr": [2],
        'attr:"team=on call"': [3],
        "until:2023-11-14T22:15Z": [1],
        "until:2023-11-14T22:16": [2, 1],
        "until:2023-11-15T00:15+02:00": [1],
        "DECLINED": [4, 2],
        "no result for toolu_3_1.": [3],
    }
    async with driving_turns(bookings) as tui:
        for search, expected in searches.items():
            await tui.press("/")
            await tui.paste(search[:-1])
            await tui.type(search[-1])
            assert listed(tui) == expected, search
            await tui.press("escape")
        assert listed(tui) == [5, 4, 3, 2, 1]


async def test_a_bad_filter_is_explained_and_the_list_stays(bookings):
    async with driving_turns(bookings) as tui:
        await tui.filter("since:teatime")
        assert "cannot read the time 'teatime'" in tui.text
        assert listed(tui) == [5, 4, 3, 2, 1]


async def test_keys_typed_ahead_act_on_the_filtered_list(bookings):
    async with driving_turns(bookings) as tui:
        await tui.press("/")
        await tui.type([*"toolu_3_2", "enter", "enter"])
        assert "msg_0003" in tui.lines[0]
        assert "send_confirmation" in tui.selected


@pytest.mark.parametrize("value", ["plain", "two words", 'a "quote"', "tool:x", '"'])
def test_any_value_survives_being_written_as_a_term(value):
    assert parse(f"some {term('tool', value)} text") == TurnFilter(tool=value, text="some text")


def test_a_key_has_one_value():
    assert with_terms("tool:a since:2h", {"tool": "b"}) == "since:2h tool:b"
    with pytest.raises(QueryError, match="only one"):
        parse("tool:a tool:b")


async def test_an_id_opens_its_turn_or_lists_those_it_fits(bookings):
    async with driving(bookings, term("id", "0004")) as tui:
        assert "msg_0004" in tui.lines[0]
    async with driving(bookings, term("id", "toolu_")) as tui:
        assert listed(tui) == [5, 4, 3, 2, 1]
        assert "by ID" in tui.lines[0]


async def test_sorting(bookings):
    async with driving_turns(bookings) as tui:
        await tui.press("s", "2")
        assert listed(tui) == [1, 2, 3, 4, 5]
        await tui.press("v")
        assert "3 conversations" in tui.lines[0]
        assert listed(tui) == [3, 4, 5]


@pytest.mark.slow
async def test_a_long_list_is_read_a_few_pages_at_a_time(tmp_path):
    stocked(tmp_path, *(turn(number, SEARCH[:1]) for number in range(1500)))
    async with driving_turns(tmp_path) as tui:
        await tui.press("G")
        assert "msg_0000" in tui.text
        await tui.press(*["pageup"] * 8)
        assert listed(tui) == [*range(listed(tui)[0], listed(tui)[0] - 15, -1)]
        assert len(tui.app.screen.query_one("#list").listing.pages) <= 4


async def test_an_empty_store_says_what_to_do_and_then_follows(tmp_path):
    folder = tmp_path / "store"
    async with driving(folder, poll_seconds=0.02) as tui:
        assert "turnscope import FILE" in tui.text
        assert "Executor(" in tui.text
        assert not folder.exists()
        stocked(folder, turn(1, SEARCH), turn(2, SEARCH))
        await tui.see("2 conversations")
        await tui.press("down")
        Store(folder).add([turn(3, BOOKING)])
        await tui.see("3 conversations")
        assert "22:14" in tui.selected
        await tui.press("F")
        assert "paused" in tui.lines[0]


async def test_a_store_that_cannot_be_read_gives_a_message(tmp_path, monkeypatch):
    monkeypatch.setattr(database, "FOREIGN_SECONDS", 0)
    stocked(tmp_path, turn(1, SEARCH))
    async with driving_turns(tmp_path) as tui:
        stored = (tmp_path / "traces.duckdb").read_bytes()
        (tmp_path / "traces.duckdb").write_bytes(b"not a database" * 1000)
        await tui.press("ctrl+r")
        assert "cannot use the store" in tui.text
        await tui.press("enter")
        assert "cannot use the store" in tui.messages[-1]
        (tmp_path / "traces.duckdb").write_bytes(stored)
        await tui.press("ctrl+r")
        assert "cannot use the store" not in tui.text


@pytest.mark.slow
async def test_the_overview_leads_to_its_turns(bookings):
    async with driving_turns(bookings) as tui:
        await tui.press("o", "G")
        assert re.search(r"charge_card +4 +2 +40 ms +40 ms", tui.text)
        await tui.press("enter")
        assert "model:model-b" in tui.lines[1]
        assert listed(tui) == [5, 4]
        await tui.press("escape", "o", "right", "enter")
        assert listed(tui) == [1]


async def test_copying(bookings):
    async with driving_turns(bookings, "finding:overlapping_writes") as tui:
        await tui.press("down", "y", "1")
        assert tui.app.clipboard == "msg_0002".ljust(28, "x")
        await tui.press("y", "3")
        assert tui.app.clipboard.startswith("## send_confirmation started")
        await tui.press("y", "4")
        assert json.loads(tui.app.clipboard)["calls"][1]["error"] == "card declined"


@pytest.mark.slow
async def test_exporting_takes_the_listed_turns_and_replaces_no_file(
    bookings, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    async with driving_turns(bookings, "finding:overlapping_writes") as tui:
        await tui.press("e", "1", "enter")
        with (tmp_path / "turns.bundle").open("rb") as file:
            assert [log[0].turn_id[:4] for log in read_bundle(file)] == ["0002", "0003"]
        await tui.press("e", "1", "enter")
        assert "exists" in tui.messages[-1]
        await tui.press("e", "2", "enter")
        assert "execute_tool charge_card" in (tmp_path / "spans.jsonl").read_text()
        await tui.press("e", "3", "enter")
        assert duckdb.sql("SELECT count(*) FROM 'calls.parquet'").fetchall() == [(6,)]


async def test_sending_spans_to_the_configured_endpoint(tmp_path, monkeypatch):
    with Receiver() as receiver:
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", receiver.url)
        async with driving_turns(stocked(tmp_path, turn(1, SEARCH))) as tui:
            await tui.press("e", "5")
            assert f"accepted {len(receiver.spans)} spans of" in tui.messages[-1]
        assert len(receiver.spans) >= 3


async def test_help_the_palette_and_themes(bookings):
    async with driving_turns(bookings, size=(120, 60)) as tui:
        await tui.press("?")
        for expected in (
            "Filter the list",
            "outcome:error",
            "time in UTC",
            "on the critical path",
        ):
            assert expected in tui.text
        await tui.press("escape", ":")
        await tui.type("light or dark")
        await tui.until(lambda: "Key: t" in tui.text and "Key: /" not in tui.text)
        await tui.press("enter")
        await tui.until(lambda: not tui.app.current_theme.dark)


async def test_a_new_theme_reaches_the_screens_underneath(bookings):
    async with driving_turns(bookings) as tui:
        await tui.press("enter", "t", "escape")
        strips = tui.app.screen._compositor.render_strips()
        grounds = {segment.style.bgcolor for strip in strips[1:] for segment in strip}
        assert all(sum(colour.get_truecolor()) > 500 for colour in grounds if colour)


async def test_the_time_of_a_hung_turn_goes_on(tmp_path):
    stage = Stage()
    async with stage.executor(store=tmp_path) as executor:
        task = await started(executor.turn(response("W W")))
        try:
            async with driving_turns(tmp_path, size=(120, 24), poll_seconds=0.05) as tui:
                before = tui.line("……"), tui.line("Still running after")
                await tui.until(lambda: set(before).isdisjoint(tui.lines))
                assert "Still running after" in tui.text
        finally:
            await stage.finish(0, 1)
            await task
