"""A coding agent on the OpenAI SDK, with no event loop, working in a temporary folder.

With OPENAI_API_KEY set it talks to the live API; without, to a scripted stand-in.
Afterwards, `turnscope` shows what happened.
"""

import os
import re
from pathlib import Path
from tempfile import TemporaryDirectory

import httpx2
import openai
from mock_vendor import MockVendor

from turnscope.tracer import Context, Executor, ToolError, tool


def file_in(context: Context, name: str) -> Path:
    if not re.fullmatch(r"\w[\w.]*", name):
        raise ToolError("Give a plain file name, with no folders.")
    return context["folder"] / name


@tool(mode="read", touches=lambda name: [name])
def read_file(name: str, context: Context) -> str:
    """Read a file."""
    return file_in(context, name).read_text()


@tool(mode="read")
def search(text: str, context: Context) -> list[str]:
    """Name the files that hold this text."""
    return [file.name for file in sorted(context["folder"].iterdir()) if text in file.read_text()]


# Writes to different files may overlap; `touches` keeps those to one file in order.
@tool(concurrency_safe=True, touches=lambda name: [name])
def write_file(name: str, text: str, context: Context) -> str:
    """Create or replace a file."""
    file_in(context, name).write_text(text)
    return "written"


@tool(aborts_siblings=True)
def check_syntax(name: str, context: Context) -> str:
    """Check that a Python file compiles."""
    try:
        compile(file_in(context, name).read_text(), name, "exec")
    except SyntaxError as error:
        raise ToolError(str(error)) from None
    return "fine"


CHECK = ("check_syntax", {"name": "greet.py"})
vendor = MockVendor(
    [("search", {"text": "greet"}), ("read_file", {"name": "greet.py"}), CHECK],
    [
        ("write_file", {"name": "greet.py", "text": "def greet():\n    return 'hello'\n"}),
        ("write_file", {"name": "CHANGES.md", "text": "Add the missing colon.\n"}),
        CHECK,
    ],
)


def make_client() -> openai.OpenAI:
    if os.environ.get("OPENAI_API_KEY"):
        return openai.OpenAI()
    http_client = httpx2.Client(transport=httpx2.MockTransport(vendor))
    return openai.OpenAI(api_key="mock", http_client=http_client)


def main() -> None:
    history = [{"role": "user", "content": "Fix greet.py, and note the fix in CHANGES.md."}]
    executor = Executor([read_file, search, write_file, check_syntax], policy="streaming")
    with TemporaryDirectory() as folder, make_client() as client, executor:
        Path(folder, "greet.py").write_text("def greet()\n    return 'hello'\n")
        for _ in range(10):
            events = client.responses.create(
                model=os.environ.get("OPENAI_MODEL", "gpt-5"),
                input=history,
                stream=True,
                **executor.request("openai-responses"),
            )
            turn = executor.run_sync(events, conversation="greet", context={"folder": Path(folder)})
            for call in turn.calls:
                print(call.name, call.outcome, call.reason or "")
            history += turn.messages
            if not turn.calls:
                break
        print(turn.error or Path(folder, "greet.py").read_text())


if __name__ == "__main__":
    main()
