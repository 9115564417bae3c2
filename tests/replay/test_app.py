"""Replay against today's code: tags, policy, `failed`, and live reads."""

import pytest
from pydantic import Field

from support.turns import fates
from turnscope.model import TurnRecord
from turnscope.replay import App, AppError, Changes, LiveRefusedError, replay, run_live, what_if
from turnscope.storage import TurnRedactor
from turnscope.tracer import Context, ContextModifier, Executor, tool
from turnscope.tracer.scripted import reply

KEY = b"k" * 32


def never(**_):
    raise AssertionError("a debugger ran a handler")


def named(name, handler=never, **options):
    return tool(handler, name=name, **options)


def answering(name, output, **options):
    return named(name, lambda **_: output, **options)


def recorded(tools, calls, policy="planned", **options):
    """In the form in which a store keeps it, less the digest."""
    turn = Executor(tools, policy=policy, store=None).run_sync(reply(calls), **options)
    return TurnRecord.from_events(TurnRedactor(key=KEY).redact(turn.record.events))


@pytest.fixture
def booking():
    tools = [answering("charge", {"status": "declined"}), answering("email", "sent")]
    return recorded(tools, [("charge", {}), ("email", {})])


def test_unchanged_tools_replay_identically(booking):
    result = replay(booking, [named("charge"), named("email")])
    assert (result.status, result.unverifiable) == ("identical", [])


@pytest.mark.parametrize(
    ("app", "aspect", "position", "replayed"),
    [
        ([named("charge"), named("email", mode="read")], "tags", 1, "email is a read"),
        (
            [named("charge", aborts_siblings=True), named("email")],
            "tags",
            0,
            "aborts_siblings=True",
        ),
        ([named("charge")], "tags", 1, "unknown_tool"),
        ([named("charge"), named("email", lambda to: 0)], "tags", 1, "invalid_arguments"),
        ([named("charge", failed=bool), named("email")], "outcome", 0, "charge fails"),
        (
            Executor([named("charge"), named("email")], policy="gather", store=None),
            "decision",
            0,
            "[unchecked]",
        ),
    ],
)
def test_a_change_in_the_code_is_a_divergence(booking, app, aspect, position, replayed):
    found = replay(booking, app).divergence
    assert (found.aspect, found.position) == (aspect, position)
    assert replayed in found.replayed


def test_a_what_if_shows_the_effect_of_a_new_failed_function(booking):
    charge = named("charge", failed=lambda output: output["status"] == "declined")
    result = what_if(booking, Changes(app=App.of([charge, named("email")])))
    assert fates(result.simulated) == ["error", "skipped prior_write_failed"]


def test_what_depends_on_a_redacted_argument_is_unverifiable():
    def sign_in(password: str = Field(max_length=12)):
        return "in"

    options = {"mode": lambda password: "read" if password == "guest-pass" else "write"}
    record = recorded([tool(sign_in, **options)], [("sign_in", {"password": "guest-pass"})])
    result = replay(record, [tool(sign_in, **options)])
    assert result.status == "identical"
    assert [each.what.split()[0] for each in result.unverifiable] == ["the", "`mode`,"]
    assert replay(record, [tool(sign_in, mode="exclusive")]).status == "diverged"


@pytest.mark.parametrize(
    ("reference", "message"),
    [
        ("agent.py", "module:attribute"),
        ("no_such_module:executor", "No module named"),
        ("json:nothing", "no attribute"),
        ("json:loads", "expected an Executor or a list of tools"),
    ],
)
def test_a_bad_app_is_named(reference, message):
    with pytest.raises(AppError, match=message):
        App.of(reference)


def test_a_live_read_is_compared_by_value_and_redacted():
    def fare(output):
        return [answering("fare", output | {"api_key": "hunter2-hunter2"}, mode="read")]

    record = recorded(fare({"cents": 1, "tax": 2}), [("fare", {})])
    (same,) = run_live(record, fare({"tax": 2, "cents": 1}), ["fare"], redaction_key=KEY)
    (changed,) = run_live(record, fare({"cents": 9, "tax": 2}), ["fare"], redaction_key=KEY)
    assert (same.same, changed.same) == (True, False)
    assert '"cents":9' in changed.live.text
    assert "hunter2" not in changed.live.text


def test_a_live_read_sees_the_context_as_of_its_start():
    def seat(context: Context):
        return context["seat"]

    tools = [answering("move", ContextModifier("ok", set={"seat": "9C"})), tool(seat, mode="read")]
    record = recorded(tools, [("seat", {}), ("move", {}), ("seat", {})], context={"seat": "3A"})
    assert [run.live.text for run in run_live(record, tools, ["seat"])] == ["3A", "9C"]


@pytest.mark.parametrize(
    ("then", "now", "arguments", "message"),
    [
        ("write", "write", {}, "never repeats"),
        ("write", "read", {}, "never repeats"),
        ("read", "write", {}, "never repeats"),
        ("read", "read", {"password": "hunter2-hunter2"}, "arguments were redacted"),
    ],
)
def test_if_one_live_call_is_refused_none_runs(then, now, arguments, message):
    ran = []
    record = recorded(
        [answering("look", 1, mode="read"), answering("act", 1, mode=then)],
        [("look", {}), ("act", arguments)],
    )
    today = [
        named(name, lambda **_: ran.append(1), mode=mode)
        for name, mode in (("look", "read"), ("act", now))
    ]
    with pytest.raises(LiveRefusedError, match=message):
        run_live(record, today, ["look", "act"])
    assert ran == []
