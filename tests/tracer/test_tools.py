"""Declaring tools: schemas, validation, what a handler is given, and what it may return."""

import datetime
import functools
import json
import threading
from typing import Annotated

import pytest
from pydantic import BaseModel, Field, field_validator

from support.turns import fates
from turnscope.tracer import CallId, Context, Executor, Policy, tool
from turnscope.tracer.scripted import reply


class Seat(BaseModel):
    row: int

    @field_validator("row")
    @classmethod
    def _not_thirteen(cls, row):
        return {13: lambda: [][0]}.get(row, lambda: row)()


@tool(mode="read")
def find(schema: str, seat: Seat, limit: Annotated[int, Field(description="At most", gt=0)] = 3):
    """Find seats."""
    return [schema, seat.row, limit, threading.current_thread() is threading.main_thread()]


def run_one(handler, arguments=None, **options):
    executor = Executor([handler], store=None)
    (name,) = executor.toolbox.tools
    return executor.run_sync(reply([(name, arguments or {}, "call-1")]), **options)


def sent(turn):
    return turn.results[0]["content"][0]["content"]


def test_a_plain_handler_gets_validated_arguments_in_a_thread():
    turn = run_one(find, {"schema": "s", "seat": {"row": "12"}})
    assert turn.calls[0].output == ["s", 12, 3, False]
    assert find("s", Seat(row=1))[:3] == ["s", 1, 3]


@pytest.mark.parametrize(
    ("arguments", "says"),
    [
        ({"seat": {"row": 1}}, "schema: Missing required"),
        ({"schema": "s", "seat": {"row": "x"}}, "seat.row: Input should be a valid integer"),
        ({"schema": "s", "seat": {"row": 1}, "limt": 1}, "limt: Unexpected keyword"),
        ({"schema": "s", "seat": {"row": 13}}, "IndexError"),
    ],
)
def test_invalid_arguments_are_named(arguments, says):
    turn = run_one(find, arguments)
    assert (fates(turn), says in sent(turn)) == (["error invalid_arguments"], True)


def test_a_handler_can_ask_for_its_call_id_and_the_context_and_the_model_cannot_forge_them():
    async def charge(key: CallId, context: Context, **rest):
        return [key, context["user"], rest]

    turn = run_one(charge, {"key": "forged", "x": 1}, context={"user": 7})
    assert turn.calls[0].output == ["call-1", 7, {"x": 1}]
    assert tool(charge).schema["properties"] == {}


def test_a_model_neither_sees_nor_replaces_what_a_partial_binds():
    async def refund(account: str, cents: int, **rest):
        """Refund."""
        return [account, cents, rest]

    bound = functools.partial(refund, account="ours")
    assert "ours" not in json.dumps(Executor([bound], store=None).request("anthropic"))
    assert (tool(bound).name, tool(bound).description) == ("refund", "Refund.")
    assert run_one(bound, {"account": "theirs", "cents": 5}).calls[0].output == ["ours", 5, {}]


def test_a_method_can_be_a_tool():
    class Desk:
        seats = 3

        @tool(mode="read")
        async def count(self, extra: int):
            return self.seats + extra

    turn = run_one(Desk().count, {"extra": 1})
    assert (sent(turn), turn.record.calls[0].tags.mode) == ("4", "read")


def test_an_async_handler_behind_a_plain_decorator_is_awaited():
    async def pay():
        return "paid"

    assert sent(run_one(functools.wraps(pay)(lambda: pay()))) == "paid"


@pytest.mark.parametrize(
    "mode",
    [
        lambda command: command,
        lambda arguments: arguments["command"],
        lambda **arguments: arguments["command"],
    ],
)
def test_an_options_function_takes_arguments_by_name_or_as_a_dict(mode):
    shell = tool(lambda command, cwd=".": None, name="shell", mode=mode)
    assert run_one(shell, {"command": "read"}).record.calls[0].tags.mode == "read"


def cycle():
    loop = []
    loop.append(loop)
    return loop


@pytest.mark.parametrize(
    ("output", "text"),
    [
        (None, "null"),
        (b"bytes", '"bytes"'),
        (float("nan"), '"NaN"'),
        (datetime.datetime(2027, 1, 2), '"2027-01-02T00:00:00"'),
        ({1}, "[1]"),
        (Seat(row=1), '{"row":1}'),
        ("lone \ud800", "lone \ufffd"),
        (["only", "text"], '["only","text"]'),
        (b"\xff", '"\\\\xff"'),
        ({"nested": "\ud800"}, '{"nested": "\ufffd"}'),
        (cycle(), "[[[[...]]]]"),
    ],
    ids=ascii,
)
def test_a_write_that_returned_has_happened_whatever_it_returned(output, text):
    turn = run_one(tool(lambda: output, name="odd"))
    json.dumps(turn.messages, ensure_ascii=False, allow_nan=False).encode()
    assert (fates(turn), sent(turn)) == (["ok"], text)


def test_the_record_holds_values_as_they_were():
    async def meddle(items: list):
        items.append("added")
        return items

    turn = run_one(meddle, {"items": ["given"]})
    turn.calls[0].output.append("later")
    assert turn.calls[0].arguments == {"items": ["given"]}
    assert sent(turn) == turn.record.calls[0].output == '["given","added"]'


def test_recording_the_context_does_not_use_up_an_iterator():
    def take(context: Context):
        return next(context["lines"])

    turn = run_one(take, context={"lines": iter(["first"])})
    assert (sent(turn), turn.record.context) == ("first", {"lines": "<list_iterator>"})


def test_schemas_in_each_vendors_format():
    executor = Executor([find], store=None)
    (anthropic,) = executor.request("anthropic")["tools"]
    schema = anthropic["input_schema"]
    assert anthropic == {"name": "find", "description": "Find seats.", "input_schema": schema}
    assert (schema["type"], schema["required"]) == ("object", ["schema", "seat"])
    assert schema["properties"]["limit"]["description"] == "At most"
    function = {"name": "find", "description": "Find seats.", "parameters": schema}
    assert executor.request("openai-chat") == {
        "tools": [{"type": "function", "function": function}]
    }
    flat = {"type": "function", **function, "strict": False}
    assert executor.request("openai-responses") == {"tools": [flat]}


@pytest.mark.parametrize(
    ("wire", "override"),
    [
        ("anthropic", {"tool_choice": {"type": "auto", "disable_parallel_tool_use": True}}),
        ("openai-chat", {"parallel_tool_calls": False}),
        ("openai-responses", {"parallel_tool_calls": False}),
    ],
)
def test_parallel_calls_are_turned_off_exactly_when_an_exposed_tool_can_write(wire, override):
    executor = Executor([find, tool(lambda: None, name="sh", mode=lambda: "read")], store=None)

    def beside_tools(**options):
        return {k: v for k, v in executor.request(wire, **options).items() if k != "tools"}

    assert beside_tools(serial_writes=True) == override
    assert beside_tools(serial_writes=True, only=["find"]) == beside_tools() == {}


async def always_safe():
    return True


@pytest.mark.parametrize(
    ("declare", "says"),
    [
        (lambda: tool(print, mode="reads"), "mode must be"),
        (lambda: tool(print, on_interrupt="stop"), "on_interrupt must be"),
        (lambda: tool(print, timeout=0), "timeout must be"),
        (lambda: tool(print, timeout=datetime.timedelta(1)), "number of seconds"),
        (lambda: Executor([], store=None, retention="30d"), "retention takes a Retention"),
        (lambda: Executor([lambda: 1], store=None).request("anthropic"), "not '<lambda>'"),
        (lambda: tool(print, saf=True), "unknown tool option 'saf'"),
        (lambda: tool(print, touches=["path"]), "`touches` must be a function"),
        (lambda: tool(print, concurrency_safe=always_safe), "not an async one"),
        (lambda: tool("read"), "must be a function"),
        (lambda: tool(lambda: (yield)), "is a generator"),
        (lambda: Executor([lambda *words: None], store=None), r"\*words"),
        (lambda: Executor([find, tool(lambda: 1, name="find")], store=None), "two tools"),
        (lambda: Executor([], policy="fast", store=None), "planned, streaming, serial, gather"),
        (lambda: Executor([], policy=Policy(exclusive="lone"), store=None), "exclusive"),
        (lambda: Executor([], policy=Policy(max_concurrency=0), store=None), "at least 1"),
    ],
)
def test_a_mistake_is_named_at_start_up(declare, says):
    with pytest.raises((TypeError, ValueError), match=says):
        declare()
