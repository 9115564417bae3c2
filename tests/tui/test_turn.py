import asyncio
import re
import runpy

from msgspec.structs import replace

from support import talks
from support.stage import Stage, response, started
from support.tui import BOOKING, DECLINED, SEARCH, START, driving, driving_turns, stocked, turn
from support.turns import observed, timed_out
from turnscope.model import CallArrived, CallRef, Decision
from turnscope.tracer import Executor, tool
from turnscope.tracer.scripted import reply

INCIDENT = "id:0002"


async def test_stepping_shows_who_waits_and_why(bookings):
    async with driving(bookings, "id:0004") as tui:
        assert "✓ replay identical" in tui.lines[0]
        await tui.press("right")
        assert "The turn opens under planned" in tui.text
        while "reserve_seat starts" not in tui.text:
            await tui.press(".")
        await tui.press(".")
        before = tui.text
        assert "reserve_seat" in tui.line("Running")
        assert re.search("charge_card .*reserve_seat", tui.line("Waiting"))
        await tui.press("right", "right", "left", "left")
        assert tui.text == before
        await tui.press("$")
        assert "prior_write_failed" in tui.line("2 ○ W")


async def test_the_context_and_results_grow_with_the_replay(bookings):
    async with driving(bookings, INCIDENT, size=(160, 48)) as tui:
        await tui.press("n")
        assert 'user "u7"' in tui.line("Context")
        assert "none" in tui.line("Results")
        await tui.press("n")
        assert "charge_card fails after 40 ms" in tui.text
        assert '{"seat":"12A"}' in tui.line("Results")


async def test_playing_runs_to_the_end_and_pauses(bookings):
    async with driving(bookings, INCIDENT) as tui:
        await tui.press("<", "space", "space")
        assert re.search(r"▶ Replay .* [12]/16 0.5", tui.line("Replay"))
        await tui.press(*">>>>>>", "space")
        await tui.see("16/16")
        assert "▶" in tui.line("Replay")


async def test_the_mouse_seeks_selects_and_switches_tabs(bookings):
    async with driving(bookings, INCIDENT) as tui:
        await tui.click("╷20 ms")
        assert "charge_card" in tui.line("Running")
        assert "reserve_seat" in tui.line("Done")
        await tui.click("Replay ━", offset=7)
        assert " 1/16" in tui.line("Replay")
        await tui.click("Findings")
        assert "◆ write_after_failure" in tui.text
        await tui.click("W reserve_seat")
        assert "reserve_seat" in tui.selected
        await tui.click("w What if")
        assert "What if" in tui.lines[0]


async def test_a_divergence_is_marked_with_both_values(tmp_path):
    log = turn(1, SEARCH)
    at = next(n for n, event in enumerate(log) if isinstance(event, Decision))
    log[at] = replace(log[at], rule="alone" if log[at].rule != "alone" else "safe")
    async with driving(stocked(tmp_path, log), "id:0001") as tui:
        assert "≠ replay diverged" in tui.lines[0]
        assert f"diverges at step {at + 1}" in tui.text
        assert log[at].rule in tui.line("Recorded")
        assert log[at].rule not in tui.line("Replayed")
        await tui.click("The replay diverges")
        assert "≠ diverged" in tui.text


async def test_a_decision_that_names_no_call_does_not_end_the_app(tmp_path):
    log = [
        replace(event, blockers=(99,)) if getattr(event, "action", "") == "wait" else event
        for event in turn(1, BOOKING)
    ]
    async with driving(stocked(tmp_path, log), "id:0001") as tui:
        await tui.press("down")
        assert "≠ replay diverged" in tui.lines[0]
        assert "This cannot be shown" in tui.text


async def test_an_imported_turn_is_observed_and_claims_nothing_more(tmp_path):
    record = observed("U U! U", [(None, None), (None, None), None])
    async with driving(stocked(tmp_path, record.events), f"id:{record.id}", size=(160, 48)) as tui:
        assert "observed" in tui.lines[0]
        assert "identical" not in tui.text
        assert "not timed" in tui.line("0 ✓ -")
        assert "send_again" not in tui.text
        await tui.press("right", "right")
        assert "arrives (mode unknown)" in tui.text


async def test_zoom_makes_a_short_call_readable_beside_a_long_one(tmp_path):
    calls = [("slow", "write", 30_000, ""), ("quick", "write", 2, "")]
    async with driving(stocked(tmp_path, turn(1, calls)), "id:0001") as tui:
        await tui.press("down")
        assert tui.selected.count("█") == 1
        await tui.press("z")
        assert tui.selected.count("█") > 25
        assert "2.8 ms of 30 s" in tui.text
        await tui.press(*"HHHHH")
        assert "█" not in tui.selected
        await tui.press("z", "z")
        assert " of 30 s" not in tui.text


async def test_a_call_with_no_recorded_start_is_not_drawn_as_running(tmp_path):
    log = [
        replace(event, at=0) if isinstance(event, CallArrived) else event
        for event in observed("U", [(None, 5000)]).events
    ]
    async with driving(stocked(tmp_path, log), f"id:{log[0].turn_id}") as tui:
        assert re.search("╍{20,}✓", tui.selected)


async def test_a_sub_agents_turn_is_nested_and_can_be_entered(tmp_path):
    parent = turn(1, [("delegate", "read", 30, "done")])
    child = turn(2, SEARCH, parent=CallRef(parent[0].turn_id, 0), started_at=START + 60_015_000)
    async with driving(stocked(tmp_path, parent, child), "id:0001") as tui:
        assert tui.line("find_seats").index("█") > tui.line("R delegate").index("█") + 15
        await tui.press("down", "enter")
        assert "msg_0002" in tui.lines[0]
        await tui.press("u")
        assert "R delegate" in tui.text


async def test_an_incident_in_a_sub_agent_is_in_the_verdict(tmp_path):
    parent = turn(1, [("delegate", "read", 30, "done")])
    child = turn(2, DECLINED, "gather", parent=CallRef(parent[0].turn_id, 0))
    async with driving(stocked(tmp_path, parent, child), "id:0001") as tui:
        assert "◆ delegate succeeded" in tui.text
        assert "write_after_failure" in tui.line("0002ffffffff")


async def test_a_write_that_runs_on_is_drawn_to_its_end(tmp_path):
    record = timed_out("W R", ran_until=3000)
    async with driving(stocked(tmp_path, record.events), f"id:{record.id}") as tui:
        assert "ran on, ended ok at 3 ms" in tui.line("░░░")
        await tui.press("left")
        assert "a stray write" in tui.line("Running")


async def test_exploring_a_turn_whose_process_died_gives_no_all_clear(tmp_path):
    async with driving(stocked(tmp_path, turn(1, BOOKING, until=9)), "id:0001") as tui:
        await tui.press("x")
        assert "✓ None" not in tui.text
        assert "Assumed to succeed, as the process died" in tui.text


async def test_a_running_turn_is_followed_to_its_end(tmp_path):
    stage = Stage()
    async with stage.executor(store=tmp_path) as executor:
        task = await started(executor.turn(response("W W")))
        async with driving(tmp_path, "status:running", poll_seconds=0.05) as tui:
            assert "Still running after" in tui.text
            assert "s+" in tui.line("W W")
            await stage.finish(0, 1)
            await task
            await tui.see("Both calls succeeded")


async def test_details_show_each_value_and_the_exact_result(bookings):
    async with driving(bookings, INCIDENT) as tui:
        await tui.press("enter")
        assert "card declined" in tui.lines[2]
        for expected in ('"n": 1', 'File "a.py", line 7', "starts [unchecked]", '"is_error": true'):
            await tui.press("right")
            assert expected in tui.text
        await tui.press("y")
        assert '"tool_use_id":"toolu_2_1"' in tui.app.clipboard


async def test_search_reaches_the_end_of_a_large_output(tmp_path):
    output = "a needle\n" + "straw and hay\n" * 150_000 + "the last NEEDLE"
    async with driving(stocked(tmp_path, turn(1, [("read", "read", 1, output)])), "id:0001") as tui:
        await tui.press("enter")
        await tui.filter("needle")
        assert "match 1 of 2" in tui.lines[0]
        await tui.press("n")
        assert "the last NEEDLE" in tui.text
        await tui.press("escape", "escape")
        assert "Timeline" in tui.text


async def test_what_if_starts_from_the_suggested_fix(bookings):
    async with driving(bookings, INCIDENT) as tui:
        await tui.press("w")
        assert "● planned" in tui.text
        assert "✓ no write_after_failure" in tui.text
        assert "✓ ok → ○ skipped (prior_write_failed)" in tui.line("≠ #2")
        await tui.press("down", "o")
        assert "#1 charge_card succeeds" in tui.line("Changes")
        assert "1 more model round trip" in tui.line("Latency")
        await tui.press("m", "m")
        assert "charge_card is a write" in tui.line("Changes")
        await tui.press("r")
        assert "Every call ends the same way" in tui.text
        await tui.press("p", "p", "p")
        assert "● serial" in tui.text


async def test_a_what_if_of_an_untimed_turn_claims_no_latency(tmp_path):
    record = observed("R R", [(None, None), (None, None)])
    async with driving(stocked(tmp_path, record.events), f"id:{record.id}") as tui:
        await tui.press("w")
        assert tui.line("Latency").endswith("unknown → unknown")


async def test_a_call_that_never_ran_is_labelled_as_assumed(bookings):
    async with driving(bookings, "id:0004", size=(120, 40)) as tui:
        await tui.press("w")
        await tui.click("○ gather")
        assert "new write_after_failure" in tui.text
        assert "at least" in tui.line("Latency")
        assert "never ran, so assumed to succeed" in tui.text


async def test_explore_finds_a_latent_fault_and_shows_it(bookings):
    async with driving(bookings, "id:0003") as tui:
        await tui.press("x")
        assert "latent" in tui.line("◆ write_after_failure")
        await tui.press("enter")
        assert "new write_after_failure" in tui.text
        await tui.press("escape", "p")
        assert "write_after_failure" not in tui.text


async def test_diff_compares_two_marked_turns(bookings):
    async with driving_turns(bookings) as tui:
        await tui.press("down", "down", "d", "down", "d")
        assert "✓ ok → ✗ error" in tui.line("≠ #1")
        assert "new write_after_failure" in tui.text


async def test_pin_writes_a_test(bookings, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    async with driving(bookings, INCIDENT) as tui:
        await tui.press("p", "enter")
        assert "test_no_write_after_failure" in runpy.run_path("tests/test_turn_0002ffff.py")
        await tui.press("p", "enter")
        assert "exists already" in tui.messages[-1]


async def test_enter_on_the_response_of_a_text_only_turn_shows_the_text(tmp_path):
    record = talks.turn(user="Is it late?", says="It comes on Monday.")
    async with driving(stocked(tmp_path, record.events), f"id:{record.id}") as tui:
        await tui.press("enter")
        assert "It comes on Monday." in tui.lines[2]
        await tui.press("right")
        assert "Is it late?" in tui.text


async def test_the_timeline_shows_what_the_guards_did(tmp_path):
    @tool(needs_approval=True)
    async def refund(order_id: str):
        return "refunded"

    @tool(requires="verify")
    async def close_account():
        return "closed"

    @tool(mode="read")
    async def verify():
        return "verified"

    async def approve(call):
        await asyncio.sleep(0.01)
        return True

    tools = [refund, close_account, verify]
    async with Executor(tools, store=tmp_path, approver=approve) as executor:
        ran = await executor.run(reply([("refund", {"order_id": "O-17"}), ("close_account", {})]))
    async with driving(tmp_path, f"id:{ran.id}", size=(120, 40)) as tui:
        assert "waited for approval" in tui.line("W refund O-17")
        assert "requirement_not_met" in tui.line("W close_account")
        await tui.click("W close_account")
        assert "requires verify" in tui.text
