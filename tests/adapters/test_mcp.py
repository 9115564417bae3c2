"""Against a real server, over stdio."""

import sys

import pytest
from mcp import Client, StdioServerParameters, types
from mcp.server.lowlevel import Server

from support import booking_server
from support.turns import fates
from turnscope.integrations.adapters.mcp import mcp_tools
from turnscope.model import TurnscopeError
from turnscope.replay import replay
from turnscope.storage import Store
from turnscope.tracer import Executor, Image
from turnscope.tracer.scripted import reply

BOOKING = [("reserve_seat", {"seat": "12A"}), ("charge_card", {}), ("send_confirmation", {})]


@pytest.fixture(scope="module")
def anyio_backend():
    return "asyncio"


@pytest.fixture(scope="module")
async def client():
    server = StdioServerParameters(command=sys.executable, args=[booking_server.__file__])
    async with Client(server) as connected:
        yield connected


async def test_every_page_is_listed_and_hints_count_only_if_trusted(client):
    doubted = await mcp_tools(client)
    assert [tool.name for tool in doubted] == list(booking_server.NAMES)
    assert {(tool.mode, tool.options["timeout"]) for tool in doubted} == {("write", 60)}
    trusted = await mcp_tools(client, {"seat_map": "write"}, trusted=True, prefix="air_")
    assert [t.name for t in trusted if t.mode == "read"] == ["air_find_seats", "air_emails_sent"]
    with pytest.raises(TurnscopeError, match="'charge'"):
        await mcp_tools(client, {"charge": "exclusive"})


async def test_the_booking_turns(client, tmp_path):
    modes = {"charge_card": "exclusive", "stall": {"timeout": 0.05}}
    async with Executor(await mcp_tools(client, modes, trusted=True), store=tmp_path) as executor:
        turn = await executor.run(reply([("find_seats", {})] * 2 + BOOKING))
        assert fates(turn) == ["ok", "ok", "ok", "error", "skipped prior_write_failed"]
        assert "The card was declined." in turn.calls[3].error
        assert len(turn.results[0]["content"]) == 5
        for name, outcome in (("nope", "error"), ("reserve_seat", "error"), ("stall", "timeout")):
            turn = await executor.run(reply([(name, {}), BOOKING[2]]))
            assert [call.outcome for call in turn.calls] == [outcome, "skipped"]
        turn = await executor.run(reply([("emails_sent", {}), ("seat_map", {})]))
    assert [call.output for call in turn.calls] == [{"emails": 0}, ["Row 12", Image(b"hi")]]
    assert [replay(turn).status for turn in Store(tmp_path).records()] == ["identical"] * 5


async def test_guards_in_modes_take_the_servers_own_names(client):
    modes = {
        "reserve_seat": {"requires": "find_seats", "identity": lambda call: call["seat"]},
        "send_confirmation": {"needs_approval": True},
    }
    executor = Executor(await mcp_tools(client, modes, trusted=True, prefix="air_"), store=None)
    reserve, find = ("air_reserve_seat", {"seat": "12A"}), ("air_find_seats", {})
    assert fates(await executor.run(reply([reserve]))) == ["skipped requirement_not_met"]
    turn = await executor.run(reply([find, reserve, ("air_send_confirmation", {})]))
    assert fates(turn) == ["ok", "ok", "skipped awaiting_approval"]
    assert turn.record.calls[1].tags.identity == '"12A"'


async def test_a_list_that_never_ends_is_refused():
    async def list_tools(*_):
        return types.ListToolsResult(tools=[], next_cursor="again")

    async with Client(Server("loop", on_list_tools=list_tools)) as looping:
        with pytest.raises(TurnscopeError, match="comes back"):
            await mcp_tools(looping)


async def test_every_tool_gets_a_name_that_vendors_accept():
    names = ["admin.list/users", "a.b", "a/b", "a_b", "x" * 70, "x" * 71]

    async def list_tools(*_):
        tools = [types.Tool(name=name, input_schema={"type": "object"}) for name in names]
        return types.ListToolsResult(tools=tools)

    async def call_tool(_, asked):
        return types.CallToolResult(content=[types.TextContent(text=asked.name)])

    async with Client(Server("odd", on_list_tools=list_tools, on_call_tool=call_tool)) as odd:
        executor = Executor(await mcp_tools(odd), store=None)
        offered = [tool["name"] for tool in executor.request("anthropic")["tools"]]
        turn = await executor.run(reply([(name, {}) for name in offered]))
    assert (offered[0], offered[3]) == ("admin_list_users", "a_b")
    assert [call.output for call in turn.calls] == names


@pytest.mark.parametrize("failed", [lambda sent: sent["emails"] > 0, lambda text: "9" in text])
async def test_failed_may_take_a_result_as_data_or_as_text(failed):
    async def list_tools(*_):
        return types.ListToolsResult(tools=[types.Tool(name="n", input_schema={"type": "object"})])

    async def call_tool(_, asked):
        text = types.TextContent(text=f'{{"emails": {asked.arguments["count"]}}}')
        return types.CallToolResult(content=[text])

    async with Client(Server("mail", on_list_tools=list_tools, on_call_tool=call_tool)) as mail:
        executor = Executor(await mcp_tools(mail, {"n": {"failed": failed}}), store=None)
        turn = await executor.run(reply([("n", {"count": 0}), ("n", {"count": 9})]))
    assert [(call.outcome, call.effect) for call in turn.record.calls] == [
        ("ok", "done"),
        ("error", "none"),
    ]
