import runpy

import pytest
from msgspec.structs import replace

from support.turns import executed, observed
from turnscope.model import CallArrived, CallFinished
from turnscope.replay import Changes, PinError, Rerun, pin, rerun
from turnscope.tracer import Executor, tool


def never(**_):
    raise AssertionError("a pinned test ran a handler")


def executor(policy="planned", **options):
    modes = {"R": "read", "W": "write", "X": "exclusive"}
    tools = [tool(never, name=n, **{"mode": m} | options.get(n, {})) for n, m in modes.items()]
    return Executor(tools, policy=policy, store=None)


def pinned_test(record, tmp_path, **options):
    written = pin(record, tmp_path / "test_pinned.py", **options)
    (test,) = (v for name, v in runpy.run_path(written.test).items() if name.startswith("test_"))
    return test


def test_a_pinned_incident_fails_until_the_policy_is_fixed(tmp_path):
    test = pinned_test(executed("W X! W", "gather"), tmp_path)
    assert test.__name__ == "test_no_write_after_failure"
    test(executor("planned"))
    for unfixed in (executor("gather"), executor(W={"mode": "read"})):
        with pytest.raises(AssertionError):
            test(unfixed)


def test_a_pin_can_expect_a_new_tag_or_a_new_failed_function(tmp_path):
    test = pinned_test(executed("W R"), tmp_path / "tag", fix=Changes(modes={"W": "read"}))
    test(executor(W={"mode": "read"}))
    with pytest.raises(AssertionError):
        test(executor())
    test = pinned_test(executed("X W", "gather"), tmp_path, fix=Changes(fail=["X"]))
    test(executor(X={"failed": lambda output: output == "output 0"}))
    with pytest.raises(AssertionError):
        test(executor())


@pytest.mark.parametrize(
    "regressed",
    [executor("gather"), executor(W={"timeout": 1e-4}), Executor([], store=None)],
    ids=["policy", "timeout", "tool gone"],
)
def test_a_good_turn_is_pinned_as_recorded_whatever_today_does(tmp_path, monkeypatch, regressed):
    monkeypatch.setattr(runpy, "app", regressed, raising=False)
    record = executed("W W R")
    written = pin(record, tmp_path / "test_good.py", app="runpy:app")
    assert (written.expected, written.passes_now) == (Rerun.of(record), False)
    test = runpy.run_path(written.test)["test_schedule_is_unchanged"]
    with pytest.raises(AssertionError):
        test()
    runpy.app = executor()
    test()


def test_an_imported_turn_is_not_pinned_to_an_app_that_rejects_it(tmp_path, monkeypatch):
    monkeypatch.setattr(runpy, "app", executor(), raising=False)
    with pytest.raises(PinError, match=r"rejects call #1 \(unknown_tool\)"):
        pin(observed("R U", [(0, 1), (0, 1)]), tmp_path / "test_it.py", app="runpy:app")


def test_recorded_text_stays_text_and_secrets_stay_out(tmp_path):
    nasty = '\'"""\\\n\r raise SystemExit {x}\x00'

    def edit(event):
        if isinstance(event, CallArrived):
            return replace(event, name=nasty, arguments='{"password": "hunter2-hunter2"}')
        return replace(event, error=nasty) if isinstance(event, CallFinished) else event

    test = pinned_test(executed("W! W", "gather", edit=edit), tmp_path)
    test(Executor([tool(never, name=nasty)], store=None))
    assert not any("hunter2" in path.read_text("utf-8") for path in tmp_path.glob("test_*"))


def test_nothing_is_overwritten(tmp_path):
    (tmp_path / "test_mine.py").write_text("mine")
    with pytest.raises(PinError, match="exists already"):
        pin(executed("W"), tmp_path / "test_mine.py")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


def test_a_fixture_survives_an_editor_and_a_broken_one_is_named(tmp_path):
    written = pin(executed("R W"), tmp_path / "test_it.py")
    clean = written.fixture.read_bytes()
    written.fixture.write_bytes(b"\xef\xbb\xbf" + clean.replace(b"\n", b"\r\n\r\n"))
    assert rerun(written.fixture, executor()) == written.expected
    for damaged in (clean[:-40], b"[]", b""):
        written.fixture.write_bytes(damaged)
        with pytest.raises(PinError, match="is not a pinned turn"):
            rerun(written.fixture, executor())
