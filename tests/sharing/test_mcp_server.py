"""`turnscope mcp`, driven by the official SDK's client."""

import asyncio
import json
import sys

import pytest
from mcp import Client, StdioServerParameters

from support.talks import read, turn
from turnscope.cli import main
from turnscope.cli.demo import support
from turnscope.integrations.mcp_server import bounded_sql
from turnscope.integrations.mcp_server.replies import MAX_REPLY_BYTES
from turnscope.integrations.mcp_server.server import build_server
from turnscope.storage import Store


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("store")
    asyncio.run(support.record(folder, {}))
    calls = (read("get", f"{n} " + "word " * 200, n=n) for n in range(300))
    Store(folder).add([turn(*calls, user="talk " * 20_000, conversation="huge").events])
    return folder


@pytest.fixture
async def client(folder):
    async with Client(build_server(folder)) as client:
        yield client


async def ask(client, tool, /, **arguments):
    result = await client.call_tool(tool, arguments)
    (content,) = result.content
    assert not result.is_error, content.text
    assert len(content.text.encode()) <= MAX_REPLY_BYTES
    return json.loads(content.text)


async def refusal(client, tool, /, **arguments):
    result = await client.call_tool(tool, arguments)
    assert result.is_error
    return result.content[0].text


def files_in(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.slow
async def test_three_calls_over_stdio_lead_from_a_customer_to_the_double_refund(folder):
    before = files_in(folder)
    words = ["-m", "turnscope.cli", "mcp", "--store", str(folder)]
    async with Client(StdioServerParameters(command=sys.executable, args=words)) as client:
        (found,) = (await ask(client, "search", text="4711"))["conversations"]
        story = await ask(client, "show", id=found["conversation_id"])
        retry = await ask(client, "show", id=story["worst"]["turn_id"])
    assert story["worst"]["finding"]["rule"] == "retry_after_unknown_effect"
    ledger = [(write["tool"], write["effect"]) for write in story["writes"]]
    assert ledger == [("refund", "unknown"), ("refund", "done")]
    paid = json.loads(retry["calls"][0]["output"])
    assert paid["in_total"] == 2 * paid["refunded"]
    assert files_in(folder) == before


async def test_replies_are_the_command_lines_json(client, folder, capsys):
    def printed(line):
        assert main([*line.split(), "--json", "--store", str(folder)]) == 0
        return json.loads(capsys.readouterr().out)

    listed = await ask(client, "list", kind="turns", filters={"attributes": ["customer=4711"]})
    assert listed == {"total_turns": 4, "turns": printed("ls --attr customer=4711")}
    shown = await ask(client, "show", id="ticket-4711")
    assert shown.items() <= printed("show ticket-4711").items()
    for a, b in [("ticket-4842", "ticket-4711"), shown["turn_ids"][1:3]]:
        assert await ask(client, "diff", a=a, b=b) == printed(f"diff {a} {b}")
    for wanted in ("ticket-4711", shown["turn_ids"][2]):
        simulated = await ask(client, "what_if", id=wanted, policy="planned")
        assert not simulated["same"]
        assert simulated == printed(f"whatif {wanted} --policy planned")


async def test_a_made_up_id_is_traced(client):
    (cancel,) = (await ask(client, "show", id="ticket-7355"))["writes"]
    call = {"turn_id": cancel["turn_id"], "position": cancel["position"]}
    (origin,) = (await ask(client, "trace_value", **call))["origins"]
    assert (origin["argument"], origin["given"]) == ("order_id", False)
    (origin,) = (await ask(client, "trace_value", **call, value="cancel"))["origins"]
    assert origin["source"]["role"] == "user"
    assert "has 1 call" in await refusal(client, "trace_value", **call | {"position": 1})


async def test_a_long_reply_is_cut_and_can_be_read_on(client):
    first = await ask(client, "show", id="huge")
    assert "more characters left out" in first["story"][0]["text"]
    assert len(first["story"]) + first["left_out"]["story"] == 301
    second = await ask(client, "show", id="huge", offset=len(first["story"]))
    assert second.keys() <= {"story", "left_out"}
    assert second["story"][0]["position"] == first["story"][-1]["position"] + 1


async def test_a_mistake_gets_a_message_that_names_it(client, tmp_path):
    assert "no turn or conversation" in await refusal(client, "show", id="nothing-like-it")
    assert "but not 'tool'" in await refusal(client, "list", tool="refund")
    assert "tol" in await refusal(client, "list", filters={"tol": "refund"})
    assert "cannot read the time" in await refusal(client, "list", filters={"since": "soon"})
    async with Client(build_server(tmp_path / "none")) as early:
        assert "no store in" in await refusal(early, "list")


async def test_sql_only_reads_and_fetches_few_rows(client):
    reply = await ask(client, "sql", query="SELECT tool FROM calls, range(1000000000)")
    assert (len(reply["rows"]), reply["more_rows"]) == (bounded_sql.MAX_ROWS, True)
    assert "only reads" in await refusal(client, "sql", query="DELETE FROM data.calls")


@pytest.mark.slow
async def test_sql_is_bounded_in_memory_and_time(client, monkeypatch):
    hungry = "SELECT list(range) FROM range(1000000000)"
    assert "memory" in (await refusal(client, "sql", query=hungry)).lower()
    monkeypatch.setattr(bounded_sql, "SECONDS", 2)
    endless = "SELECT sum(hash(range)) FROM range(1000000000000000)"
    assert "stopped after 2 s" in await refusal(client, "sql", query=endless)
    assert (await ask(client, "list"))["total_conversations"] == 21


def test_without_the_extra_it_says_what_to_install(monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "mcp", None)
    assert main(["mcp"]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert "pip install 'turnscope[mcp]'" in line
