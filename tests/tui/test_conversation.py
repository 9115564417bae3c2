import asyncio
import json
import random
import re
import runpy

import pytest

from support.talks import read, turn, write
from support.tui import driving, stocked
from turnscope.cli.demo import support
from turnscope.integrations.bundle import read_bundle
from turnscope.storage import Store
from turnscope.tui.cells import width_of
from turnscope.tui.conversation.story import StoryLayout
from turnscope.tui.loaded import LoadedConversation


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    """The demo's support agent. No test changes its store."""
    folder = tmp_path_factory.mktemp("shop")
    asyncio.run(support.record(folder, {}))
    return folder


def talked(folder, *turns):
    return stocked(folder, *(each.events for each in turns))


def prose(tui):
    return " ".join(re.sub("[│▌]", " ", tui.text).split())


CAUSES = {
    4711: (
        [],
        "refund ran again with no check, although it may already have taken effect in turn 2",
    ),
    5038: ([], "track_parcel got the same arguments and result"),
    6120: ([], "email_receipt ran although take_payment, which it requires, had not succeeded"),
    7355: (["]", "o"], "Nothing before holds it"),
    8203: (["[", "o"], "result of get_customer 8203. Written since: change_address 8203"),
}


@pytest.mark.parametrize("customer", support.INCIDENTS)
@pytest.mark.slow
async def test_a_customers_number_leads_to_the_cause(shop, customer):
    keys, cause = CAUSES[customer]
    async with driving(shop) as tui:
        await tui.filter(str(customer))
        assert "1 conversation " in tui.lines[0]
        await tui.press("enter", *keys)
        assert cause in prose(tui)


async def test_the_list_says_what_was_asked_and_written(shop):
    async with driving(shop) as tui:
        assert "20 conversations" in tui.lines[0]
        assert re.search(r"arrived broken.* ✓1 \?1 +◆ retry_after", tui.line("◆ retry_after"))


async def test_keys_jump_among_findings_writes_and_failures(shop):
    async with driving(shop, "conversation:ticket-6120") as tui:
        assert "email_receipt" in tui.selected
        assert re.search("✗ did not happen +take_payment", tui.text)
        await tui.press("f")
        assert "card declined: expired" in tui.selected
        await tui.press("n")
        assert "unmet_requirement" in tui.selected
        await tui.press("]")
        assert "take_payment" in tui.selected
        await tui.press("tab", "down")
        assert "✓ W email_receipt" in tui.selected


async def test_the_timeline_moves_among_turns_and_the_story_follows(shop):
    async with driving(shop, "conversation:ticket-4711") as tui:
        await tui.press("enter")
        assert "turn 3 of 4" in tui.lines[0]
        await tui.press("K")
        assert "◔ W refund" in tui.selected
        await tui.press("K", "K")
        assert tui.messages == ["This is the first turn"]
        await tui.press("escape")
        assert "list_orders" in tui.selected
        assert len(tui.app.screen_stack) == 2


@pytest.mark.slow
async def test_a_turn_found_by_id_leads_to_its_story_and_origins(shop):
    cancelling = Store(shop).conversation("ticket-7355").turns[1]
    async with driving(shop, f"id:{cancelling.calls[0].id}") as tui:
        await tui.press("o")
        assert "Nothing before holds it" in tui.text
        await tui.press("escape", "s")
        assert "Please cancel my order" in tui.text
        assert "cancel_order" in tui.selected


@pytest.mark.slow
async def test_an_origin_leads_to_the_result_or_message_that_held_it(shop):
    async with driving(shop, "conversation:ticket-8203") as tui:
        await tui.press("[", "o", "down", "enter")
        assert "get_customer" in tui.selected
        await tui.press("]", "o", "G", "enter")
        assert "Yes, I have moved" in tui.selected


async def test_search_finds_text_that_the_story_has_no_room_for(tmp_path):
    long = "straw " * 500 + "Nädel"
    folder = talked(tmp_path, turn(read("cat", {"a": long}), user="Hi"), turn(says=long + "!"))
    async with driving(folder, "conversation:c") as tui:
        await tui.filter("nädel")
        assert "match 1 of 2" in tui.lines[0]
        assert "R cat" in tui.selected
        await tui.press("n", "v", "G")
        assert "Nädel!" in tui.text
        await tui.press("escape", "escape")
        assert "match" not in tui.lines[0]


async def test_a_sub_agent_is_nested_under_its_call(tmp_path):
    outer = turn(read("Agent", "two files", description="look around"), user="Tidy up")
    inner = turn(write("Bash", "Exit code 1\nrm: refused", "error", command="rm a"), under=outer)
    async with driving(talked(tmp_path, outer, inner, turn(says="Done")), "conversation:c") as tui:
        at = tui.lines.index(tui.line("R Agent look around"))
        assert re.search(r"│ +✗ W Bash rm a → exit 1: rm: refused", tui.lines[at + 1][1:])


async def test_an_open_conversation_follows_its_new_turns(tmp_path):
    folder = talked(tmp_path, turn(user="Hello", says="Yes?"))
    async with driving(folder, "conversation:c", poll_seconds=0.02) as tui:
        await tui.press("G")
        talked(folder, turn(write("refund", order_id="O-17"), user="Refund it"))
        await tui.see("1 happened")
        assert "refund O-17" in tui.selected


async def test_what_if_shows_the_guard_and_where_it_stops_being_exact(shop):
    async with driving(shop, "conversation:ticket-4711") as tui:
        await tui.press("w")
        assert "no retry_after_unknown_effect" in prose(tui)
        assert "In turn 3" in tui.line("Departs")
        assert re.search("✓ ok +≠ ○ skipped unconfirmed_retry", tui.selected)
        await tui.press("enter")
        assert "what if: planned" in tui.text
        await tui.press("escape", "r", "up", "o")
        assert re.search("◔ timeout +≠ ✓ ok", tui.selected)


async def test_diff_leads_with_the_first_write_that_differs(tmp_path):
    turns = [
        turn(read("find", id="O-1"), write("refund", id="O-1", cents=cents), conversation=name)
        for name, cents in (("good", 500), ("bad", 5000))
    ]
    async with driving(talked(tmp_path, *turns)) as tui:
        await tui.press("down", "d", "up", "d")
        assert "refund differs in cents" in tui.lines[1]
        assert "cents 500 → 5000" in tui.text
        assert re.search("refund O-1 +≠ ✓ W refund O-1", tui.selected)


async def test_pin_export_and_copy_take_the_whole_conversation(shop, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    async with driving(shop, "conversation:ticket-4711") as tui:
        await tui.press("p", "enter")
        pinned = runpy.run_path("tests/test_conversation_ticket_4711.py")
        assert any(name.startswith("test_") for name in pinned)
        await tui.press("e", "1", "enter")
        with (tmp_path / "turns.bundle").open("rb") as file:
            assert [log[0].conversation for log in read_bundle(file)] == ["ticket-4711"] * 4
        await tui.press("y", "3")
        assert len(json.loads(tui.app.clipboard)["writes"]) == 2


@pytest.mark.slow
async def test_the_overview_groups_failures_and_attributes(shop):
    async with driving(shop, size=(100, 50)) as tui:
        await tui.press("o")
        assert re.search(r"scripted-support +\d+ +2 +3 +[\d,]+ +\d\d% +[\d,]+ +unknown", tui.text)
        await tui.click("card declined")
        await tui.press("enter")
        assert 'text:"card declined: expired"' in tui.lines[1]
        assert "1 conversation " in tui.lines[0]
        await tui.press("escape", "o", "b")
        await tui.click("deploy")
        await tui.press("enter")
        assert "v42" in tui.selected
        await tui.press("enter")
        assert "attr:deploy=v42" in tui.lines[1]
        assert "10 conversations" in tui.lines[0]


def test_an_entry_is_as_high_as_was_worked_out_without_drawing_it(tmp_path):
    chance = random.Random(3)
    words = ["a", "word ", "検索", "\x1b[2J", "\n", "\t", "long" * 12, " ", "é", "\u202e"]

    def text():
        return "x" + "".join(chance.choices(words, k=chance.choice([1, 5, 20, 200])))

    def call():
        return write(text(), text(), chance.choice(["ok", "error", "timeout"]), query=text())

    turns = [turn(call(), call(), user=text(), says=text()) for _ in range(30)]
    layout = StoryLayout(LoadedConversation(Store(talked(tmp_path, *turns)), "c"))
    for width in (30, 75, 120):
        for at, height in enumerate(layout.heights(width)):
            lines = layout.lines(at, width)
            assert len(lines) == height
            assert all(width_of(line) <= width for line in lines)
