"""What a second import of a turn may change, and what it may not."""

import io
import re

import pytest
from pydantic import SecretStr

from support.importing import (
    FIXTURES,
    as_lines,
    asks,
    findings_of,
    outcomes_of,
    result,
    run_import,
    user,
)
from support.turns import executed
from turnscope.integrations.backends.export import write_otlp_json
from turnscope.integrations.importers import batches
from turnscope.model.events import RulesChecked
from turnscope.redaction.search import Search
from turnscope.replay import App
from turnscope.storage import Store
from turnscope.tracer import Executor, Redaction, tool


@tool(failed=lambda output: "declined" in output, touches=lambda: ["card"])
def charge_card(door: SecretStr): ...


@tool(record_content=False)
def send_email(to: str): ...


APP = App.of([charge_card, send_email])
any_ids = pytest.mark.parametrize("prefix", ["call_", "toolu_01Fq7Zk2Lw9XbT4nVc8RdE3h"])


def booking(prefix):
    charge, email = f"{prefix}0", f"{prefix}1"
    asked = asks(charge, door="sesame")
    asked["content"] += asks(email, name="send_email", to="private address")["content"]
    answers = [result(charge, "sesame was declined"), result(email, "private receipt")]
    return [user("go"), asked, *map(user, answers)]


def fates(report):
    return report.added, report.updated, report.unchanged


def assert_the_app_was_heeded(turn):
    assert outcomes_of([turn]) == [["error", "ok"]]
    assert turn.calls[0].tags.touches == ("card",)
    assert "declined" in turn.calls[0].error
    assert "write_after_failure" in findings_of(turn)
    assert "sesame" not in repr(turn.events)
    assert "private" not in repr(turn.events)


@any_ids
@pytest.mark.slow
def test_an_app_updates_a_stored_turn_and_a_plain_import_does_not_undo_it(prefix, tmp_path):
    _, [plain] = run_import(tmp_path, booking(prefix))
    for app, expected in [(APP, (0, 1, 0)), (APP, (0, 0, 1)), (None, (0, 0, 1))]:
        report, [turn] = run_import(tmp_path, booking(prefix), app=app)
        assert (fates(report), report.unknown_modes) == (expected, [])
        assert_the_app_was_heeded(turn)
    assert fates(run_import(tmp_path, spans(plain, content=True))[0]) == (0, 0, 1)


@pytest.mark.parametrize("through", ["history", "store"])
def test_content_that_an_app_takes_out_leaves_the_files(through, tmp_path):
    here, history = tmp_path / "here", booking("toolu_01Fq7Zk2Lw9XbT4nVc8RdE3h")

    def on_disk():
        files = b"".join(path.read_bytes() for path in here.rglob("*") if path.is_file())
        return [text for text in (b"sesame", b"private address") if text in files]

    run_import(here, history)
    assert on_disk() == [b"sesame", b"private address"]
    run_import(here if through == "history" else tmp_path / "there", history, app=APP)
    if through == "store":
        run_import(here, tmp_path / "there")
    assert on_disk() == []
    assert_the_app_was_heeded(*run_import(here)[1])


@any_ids
def test_a_turn_that_grows_keeps_what_an_app_said_of_it(prefix, tmp_path):
    run_import(tmp_path, booking(prefix)[:-1], app=APP)
    _, [turn] = run_import(tmp_path, booking(prefix))
    assert_the_app_was_heeded(turn)


def test_only_another_app_takes_back_a_failure_that_one_found(tmp_path):
    run_import(tmp_path, booking("call_"), app=APP)
    _, turns = run_import(tmp_path, booking("call_"), modes={"charge_card": "exclusive"})
    assert outcomes_of(turns) == [["error", "ok"]]
    _, turns = run_import(tmp_path, booking("call_"), app=App.of([charge_card.handler]))
    assert outcomes_of(turns) == [["ok", "ok"]]


def test_a_history_gives_its_content_to_the_turn_that_its_spans_made(tmp_path):
    history = booking("toolu_01Fq7Zk2Lw9XbT4nVc8RdE3h")
    _, [whole] = run_import(tmp_path / "there", history)
    run_import(tmp_path / "here", spans(whole, content=False))
    assert [turn.events[1:] for turn in run_import(tmp_path / "here", history)[1]] == [
        whole.events[1:]
    ]


def test_a_mode_that_was_given_outlasts_the_well_known_one(tmp_path):
    for given, expected in [(None, "read"), ({"Glob": "write"}, "write"), (None, "write")]:
        _, turns = run_import(tmp_path, FIXTURES / "claude-code.jsonl", modes=given)
        assert {c.tags.mode for t in turns for c in t.calls if c.name == "Glob"} == {expected}


def spans(turn, *, content):
    write_otlp_json([turn], file := io.BytesIO(), content=content)
    return file.getvalue()


def test_a_turn_gains_its_content_and_never_loses_it(tmp_path):
    whole = executed("R W! W")
    bare, full = (spans(whole, content=content) for content in (False, True))
    reports = [run_import(tmp_path, copy)[0] for copy in (bare, bare, full, full, bare)]
    assert [report.updated for report in reports] == [0, 0, 1, 0, 0]
    assert [turn.events for turn in run_import(tmp_path)[1]] == [whole.events]


@pytest.mark.parametrize("batch_bytes", [0, 10**6])
def test_a_turn_that_a_log_repeats_counts_once(batch_bytes, tmp_path, monkeypatch):
    monkeypatch.setattr(batches, "_BATCH_BYTES", batch_bytes)
    log = as_lines({"messages": booking("call_")[:length]} for length in (2, 3, 4, 4))
    for expected in [(1, 0, 0), (0, 0, 1)]:
        report, _ = run_import(tmp_path, log)
        assert (fates(report), report.calls) == (expected, 2)


def test_a_secret_that_an_earlier_release_kept_makes_no_second_turn(tmp_path, monkeypatch):
    history = [asks("call_0", run="mysql -phunter22"), user(result("call_0", "hunter22 denied"))]
    with monkeypatch.context() as earlier:
        earlier.setattr(Search, "find", lambda self, text: iter(()))
        assert "hunter22" in run_import(tmp_path, history)[1][0].calls[0].arguments
    assert len(run_import(tmp_path, history)[1]) == 1


@any_ids
@pytest.mark.slow
def test_an_apps_own_redaction_applies_and_a_plain_import_does_not_undo_it(prefix, tmp_path):
    redaction = Redaction(keys=["born"], patterns=[r"EMP-\d+", "open sesame"])
    app = App.of(Executor([], store=None, redaction=redaction))
    badge = "EMP-" + "7" * 40
    history = [asks(f"{prefix}0", born="1980-02-03"), user(result(f"{prefix}0", f"is {badge}"))]
    run_import(tmp_path, history)
    for given, expected in [(app, (0, 1, 0)), (app, (0, 0, 1)), (None, (0, 0, 1))]:
        report, [turn] = run_import(tmp_path, history, app=given)
        assert fates(report) == expected
        assert not re.search("1980-02|EMP-|sesame", repr(turn.events))
    other_run = [history[0], user(result(f"{prefix}0", "is EMP-8"))]
    assert fates(run_import(tmp_path, other_run, app=app)[0]) == (1, 0, 0)


@pytest.mark.parametrize("order", [1, -1])
def test_a_result_that_was_cleared_from_a_later_request_is_the_same_turn(order, tmp_path):
    call_id = "toolu_01Fq7Zk2Lw9XbT4nVc8RdE3h"
    outputs = ["ok", "[Old tool result content cleared]"][::order]
    requests = [[asks(call_id), user(result(call_id, output))] for output in outputs]
    for request in requests:
        run_import(tmp_path / "apart", request)
    for folder in ("apart", "together"):
        _, [turn] = run_import(tmp_path / folder, *requests)
        assert turn.calls[0].output == "ok"


def test_failed_gets_a_result_as_data_if_it_cannot_read_the_text(tmp_path):
    @tool(failed=lambda output: output["status"] == "declined")
    def charge_card(): ...

    outputs = {"a": '{"status": "declined"}', "b": '{"status": "paid"}', "c": "Gateway timeout"}
    for ids, unjudged in [("ab", []), ("cb", ["charge_card"])]:
        history = [asks(*ids), user(*(result(id_, outputs[id_]) for id_ in ids))]
        report, turns = run_import(tmp_path, history, app=App.of([charge_card]))
        assert report.unjudged == unjudged
    assert outcomes_of(turns) == [["error", "ok"], ["ok", "ok"]]


def test_a_turn_that_grows_keeps_the_findings_that_a_check_saved(tmp_path):
    _, [turn] = run_import(tmp_path, booking("call_")[:-1])
    checks = [RulesChecked(None)] * 2
    Store(tmp_path).add([[*turn.events, *checks]])
    _, [grown] = run_import(tmp_path, booking("call_"))
    assert (outcomes_of([grown]), grown.events[-2:]) == ([["ok", "ok"]], checks)
