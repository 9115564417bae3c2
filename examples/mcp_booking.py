"""An MCP server's tools in an executor: the charge is declined, so the email is not sent.

The server runs in this process. For one of your own, give `Client` its URL or its command.
"""

import asyncio

from mcp import Client
from mcp.server import MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import ToolAnnotations

from turnscope.integrations.adapters.mcp import mcp_tools
from turnscope.tracer import Executor
from turnscope.tracer.scripted import reply

server = MCPServer("booking", log_level="CRITICAL")


@server.tool(annotations=ToolAnnotations(read_only_hint=True))
def find_seats(flight: str) -> str:
    """List the free seats on a flight."""
    return "12A, 14C"


@server.tool()
def charge_card(cents: int) -> str:
    """Charge the customer's card."""
    raise ToolError("The card was declined.")


@server.tool()
def send_confirmation(to: str) -> str:
    """Email the customer that the booking is paid."""
    return "The email was sent."


async def main() -> None:
    calls = [
        ("find_seats", {"flight": "TS100"}),
        ("charge_card", {"cents": 9900}),
        ("send_confirmation", {"to": "customer@example.com"}),
    ]
    async with Client(server) as client:
        tools = await mcp_tools(client, modes={"charge_card": "exclusive"}, trusted=True)
        async with Executor(tools) as executor:
            turn = await executor.run(reply(calls))
    for result in turn.results[0]["content"]:
        print(result["content"])


asyncio.run(main())
