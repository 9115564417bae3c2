"""The tools with which release 0.1.0 recorded the turns in this folder."""

import time

import anyio

from turnscope.tracer import Executor, ToolError, tool


@tool(mode="read", touches=lambda order: f"order:{order}")
async def look_up(order: str):
    return {"order": order, "status": "open"}


@tool(concurrency_safe=True, touches=lambda order: f"order:{order}")
async def add_note(order: str, text: str):
    await anyio.sleep(0.002)
    return "noted"


@tool
def charge(order: str, cents: int):
    if cents > 1000:
        raise ToolError("card declined")
    return {"charged": cents}


@tool
def send_email(order: str):
    return "sent"


@tool(timeout=0.02)
async def refund(order: str):
    await anyio.sleep(60)


@tool(timeout=0.02)
def print_label(order: str):
    time.sleep(0.1)
    return "printed"


@tool(mode="exclusive")
def close_order(order: str):
    return "closed"


tools = [look_up, add_note, charge, send_email, refund, print_label, close_order]
executor = Executor(tools, store=None)
