"""A handler that returns work still to be done, and arguments that come as JSON text."""

import functools
import threading

import pytest
from pydantic import BaseModel

from support.shop import fates, run
from turnscope.tracer import Executor, ToolError, tool


def decorated(function):
    return functools.wraps(function)(lambda: function())


def asynchronously_decorated(function):
    @functools.wraps(function)
    async def wrapper():
        return function()

    return wrapper


async def run_one(handler, arguments=None, **options):
    executor = Executor([tool(handler, name="it", **options)], store=None)
    return await run(executor, ("it", arguments or {}))


@pytest.mark.parametrize("decorate", [decorated, asynchronously_decorated])
async def test_an_async_generator_behind_a_decorator_is_never_ok(decorate):
    async def rows():
        yield 1

    turn = await run_one(decorate(rows))
    assert fates(turn) == ["error"]
    assert "async_generator" in turn.calls[0].error


@pytest.mark.parametrize("decorate", [decorated, asynchronously_decorated])
async def test_a_coroutine_or_a_generator_behind_a_decorator_is_run(decorate):
    async def pay():
        return "paid"

    def threads():
        yield threading.current_thread() is threading.main_thread()

    def failing():
        yield 1
        raise ToolError("No more.")

    assert (await run_one(decorate(pay))).calls[0].output == "paid"
    assert (await run_one(decorate(threads))).calls[0].output == [False]
    assert (await run_one(decorate(failing))).calls[0].error == "No more."
    assert fates(await run_one(lambda: {"rows": failing()})) == ["error"]


@pytest.mark.parametrize("wrap", [lambda rows: rows, lambda rows: {"rows": rows}])
async def test_a_slow_generator_is_read_within_the_timeout(wrap):
    release = threading.Event()

    def rows():
        yield release.wait()

    try:
        assert fates(await run_one(lambda: wrap(rows()), timeout=0.01, mode="read")) == ["timeout"]
    finally:
        release.set()


class Seat(BaseModel):
    row: int


async def test_a_list_or_an_object_may_come_as_json_text():
    def book(names: list[str], seat: Seat | None, note: str):
        return [names, seat.row, note]

    sent = {"names": '["A", "B"]', "seat": ' {"row": 3}', "note": '["kept as text"]'}
    assert (await run_one(book, sent)).calls[0].output == [["A", "B"], 3, '["kept as text"]']
    assert fates(await run_one(book, sent | {"names": '["A"'})) == ["invalid_arguments"]
