"""The history of an agent that Turnscope runs tells how each call really ended."""

import asyncio
import io
import json
from typing import get_args

import pytest

from support.importing import asks, findings_of, result, run_import, user
from support.tui import driving
from support.turns import fates
from turnscope.integrations.backends.export import write_otlp_json
from turnscope.integrations.importers import observed
from turnscope.model import Reason
from turnscope.model.report.verdict import verdict_of
from turnscope.replay import Changes, what_if
from turnscope.tracer import Executor, ToolError, tool
from turnscope.tracer.scripted import reply

WRITES = {"charge_card": "write", "send_email": "write"}
REASONS = [reason for kind in get_args(Reason) for reason in get_args(kind)]


@tool
def charge_card():
    raise ToolError("declined")


@tool
def send_email(): ...


def booking(wire):
    response = reply([("charge_card", {}), ("send_email", {})], wire)
    return Executor([charge_card, send_email], store=None).run_sync(response).messages


@pytest.mark.parametrize("wire", ["anthropic", "openai-chat", "openai-responses"])
def test_a_skipped_write_did_not_happen(wire, tmp_path):
    history = booking(wire)
    for _ in range(2):
        _, [turn] = run_import(tmp_path, history, modes=WRITES)
    assert fates(turn) == ["error", "skipped prior_write_failed"]
    assert [write.effect for write in verdict_of(turn).writes] == ["none", "none"]
    assert (turn.calls[1].stopped_by.blockers, findings_of(turn)) == ((0,), {})
    assert what_if(turn, Changes(policy="gather")).simulated.calls[1].started


async def test_the_skip_is_shown_and_survives_an_export(tmp_path):
    history = await asyncio.to_thread(booking, "openai-chat")
    _, [turn] = run_import(tmp_path / "here", history, modes=WRITES)
    async with driving(tmp_path / "here", turn.id) as tui:
        assert "skipped" in tui.text
    write_otlp_json([turn], file := io.BytesIO(), content=True)
    _, [copy] = run_import(tmp_path / "there", file.getvalue())
    assert [(c.fate, c.group) for c in copy.calls] == [(c.fate, None) for c in turn.calls]


def test_a_turn_that_an_earlier_release_misread_makes_no_second_turn(tmp_path, monkeypatch):
    history = booking("openai-chat")
    with monkeypatch.context() as earlier:
        earlier.setattr(observed, "read_failure", lambda text: None)
        assert fates(run_import(tmp_path, history)[1][0]) == ["ok", "ok"]
    assert len(run_import(tmp_path, history)[1]) == 1


@pytest.mark.parametrize("cause", [None, "elsewhere"])
def test_a_skip_whose_cause_is_not_in_the_turn(cause, tmp_path):
    skip = {"outcome": "skipped", "caused_by": cause, "message": "Not run.", "send_again": False}
    said = (json.dumps(skip | {"reason": reason}, separators=(",", ":")) for reason in REASONS)
    history = [asks(*REASONS), user(*map(result, REASONS, said))]
    _, [turn] = run_import(tmp_path, history, modes=WRITES)
    assert [call.reason for call in turn.calls] == REASONS
    assert {write.effect for write in verdict_of(turn).writes} == {"none"}


def test_a_tools_own_outcome_field_is_data(tmp_path):
    _, [turn] = run_import(tmp_path, [asks("a"), user(result("a", '{"outcome":"skipped"}'))])
    assert fates(turn) == ["ok"]
