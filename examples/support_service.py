"""A support agent as a web service. A large refund waits for approval, even across a restart.

    pip install anthropic starlette uvicorn
    python support_service.py 8000
    curl localhost:8000/tickets/4711/messages -d '{"text": "Please refund order O-17."}'
    # Restart the service if you like. Then answer with the call's ID from `pending`:
    curl localhost:8000/tickets/4711/approvals -d '{"toolu_...": true}'

With ANTHROPIC_API_KEY set it talks to the live API; without, to a scripted stand-in.
Afterwards, `turnscope ticket-4711` shows what happened.
"""

import asyncio
import json
import os
import sqlite3
import sys
from collections import defaultdict
from typing import Any

import anthropic
import httpx2
import uvicorn
from mock_vendor import MockVendor
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import JSONResponse
from starlette.routing import Route

from turnscope.tracer import Executor, IdempotencyKey, tool

Json = dict[str, Any]

db = sqlite3.connect("support.db", isolation_level=None)
db.executescript("""
    CREATE TABLE IF NOT EXISTS tickets (id PRIMARY KEY, state);
    CREATE TABLE IF NOT EXISTS refunds (idempotency_key PRIMARY KEY, order_id, cents);
    CREATE TABLE IF NOT EXISTS notes (order_id, text);
""")


@tool(mode="read", touches=lambda order_id: [order_id])
async def look_up_order(order_id: str) -> Json:
    """Give an order's total, and how much of it has been refunded."""
    query = "SELECT total(cents) FROM refunds WHERE order_id = ?"
    return {"cents": 9900, "refunded": db.execute(query, [order_id]).fetchone()[0]}


@tool
async def add_note(order_id: str, text: str) -> str:
    """Add a note to an order."""
    db.execute("INSERT INTO notes VALUES (?, ?)", [order_id, text])
    return "noted"


@tool(
    identity=lambda order_id: order_id,
    touches=lambda order_id: [order_id],
    requires="look_up_order",
    needs_approval=lambda cents: cents > 5000,
    timeout=20,
)
async def refund(order_id: str, cents: int, key: IdempotencyKey) -> str:
    """Refund an order."""
    # A payment service would be given the key, and would ignore a request that repeats one.
    db.execute("INSERT OR IGNORE INTO refunds VALUES (?, ?, ?)", [key, order_id, cents])
    return "refunded"


SCRIPT = [
    [("look_up_order", {"order_id": "O-17"})],
    [
        ("add_note", {"order_id": "O-17", "text": "The customer asks for a refund."}),
        ("refund", {"order_id": "O-17", "cents": 9900}),
    ],
]


def stand_in(request: httpx2.Request) -> httpx2.Response:
    """It goes by the history, so that it too survives a restart."""
    roles = [message["role"] for message in json.loads(request.content)["messages"]]
    return MockVendor(*SCRIPT[roles.count("assistant") :])(request)


def make_client() -> anthropic.AsyncAnthropic:
    if os.environ.get("ANTHROPIC_API_KEY"):
        return anthropic.AsyncAnthropic()
    http_client = httpx2.AsyncClient(transport=httpx2.MockTransport(stand_in))
    return anthropic.AsyncAnthropic(api_key="mock", http_client=http_client)


client = make_client()
executor = Executor([look_up_order, add_note, refund], once=True)  # one for the whole process
ticket_locks: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)


def load(ticket: str) -> Json:
    row = db.execute("SELECT state FROM tickets WHERE id = ?", [ticket]).fetchone()
    return json.loads(row[0]) if row else {"history": [], "response": None}


def save(ticket: str, history: list[Json], response: Json | None) -> None:
    state = json.dumps({"history": history, "response": response})
    db.execute("REPLACE INTO tickets VALUES (?, ?)", [ticket, state])


async def ask_model(history: list[Json]) -> Json:
    message = await client.messages.create(
        model=os.environ.get("ANTHROPIC_MODEL", "claude-sonnet-4-6"),
        max_tokens=1024,
        messages=history,
        **executor.request("anthropic"),
    )
    return message.to_dict(mode="json")


async def run_agent(
    ticket: str, history: list[Json], response: Json | None, approvals: Json | None = None
) -> JSONResponse:
    for _ in range(10):
        # The response is saved before it runs. After a pause or a crash it is simply run again.
        response = response or await ask_model(history)
        save(ticket, history, response)
        turn = await executor.run(
            response, conversation=f"ticket-{ticket}", history=history, approvals=approvals
        )
        if turn.pending:
            return JSONResponse({"pending": {call.id: call.arguments for call in turn.pending}})
        history, said, response = history + turn.messages, response["content"], None
        save(ticket, history, None)
        if not turn.calls:
            return JSONResponse({"reply": "".join(block.get("text", "") for block in said)})
    return JSONResponse({"error": "The agent did not finish."}, status_code=502)


async def post_message(request: Request) -> JSONResponse:
    ticket, text = request.path_params["ticket"], (await request.json())["text"]
    async with ticket_locks[ticket]:
        state = load(ticket)
        if state["response"]:
            return JSONResponse({"error": "Post to approvals to finish the last turn."}, 409)
        return await run_agent(ticket, [*state["history"], {"role": "user", "content": text}], None)


async def post_approvals(request: Request) -> JSONResponse:
    """A real service lets only its staff call this."""
    ticket, approvals = request.path_params["ticket"], await request.json()
    async with ticket_locks[ticket]:
        state = load(ticket)
        if not state["response"]:
            return JSONResponse({"error": "Nothing is waiting for approval."}, 409)
        return await run_agent(ticket, state["history"], state["response"], approvals)


app = Starlette(
    routes=[
        Route("/tickets/{ticket}/messages", post_message, methods=["POST"]),
        Route("/tickets/{ticket}/approvals", post_approvals, methods=["POST"]),
    ]
)

if __name__ == "__main__":
    uvicorn.run(app, host="127.0.0.1", port=int(sys.argv[1]) if sys.argv[1:] else 8000)
