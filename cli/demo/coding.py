"""A coding agent that streams its calls, and fixes a bug in a temporary folder."""

import asyncio
import re
import shlex
import subprocess
import sys
from collections.abc import AsyncIterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Final

from ...tracer import Context, Executor, ToolError, tool
from ...tracer.scripted import ScriptedCall, reply, stream
from ...wire import Json

_FARES: Final = "def with_tax(cents):\n    return cents + cents * 19 // 1000\n"
_FILES: Final = {
    "fares.py": _FARES,
    "check.py": (
        "import sys\nfrom fares import with_tax\n\n"
        "if with_tax(10000) != 11900:\n"
        "    sys.exit(f'with_tax(10000) is {with_tax(10000)}, not 11900')\n"
        "print('1 check passed')\n"
    ),
    "NOTES.md": "Tax is 19 percent; see with_tax.\n",
}
_CHECK: Final[ScriptedCall] = ("Bash", {"command": "python check.py"})
_SCRIPT: Final[list[tuple[str, list[ScriptedCall]]]] = [
    (
        "I'll read the code and run the check.",
        [
            ("Read", {"path": "fares.py"}),
            ("Grep", {"pattern": "with_tax"}),
            _CHECK,
            ("Read", {"path": "NOTES.md"}),
        ],
    ),
    (
        "The tax is divided by 1000 instead of 100.",
        [
            ("Write", {"path": "fares.py", "text": _FARES.replace("1000", "100")}),
            ("Write", {"path": "CHANGES.md", "text": "Charge 19 percent tax, not 1.9.\n"}),
            ("Read", {"path": "fares.py"}),
            _CHECK,
        ],
    ),
    (
        "A last look around.",
        [("Grep", {"pattern": "1000\\b"}), ("Read", {"path": "TODO.md"}), ("Read", {"path": 7})],
    ),
]


def _same_file(path: str) -> list[str]:
    return [path]


@tool(name="Read", mode="read", touches=_same_file)
def read(path: str, context: Context) -> str:
    """Read a file."""
    file: Path = context["workspace"].folder / path
    if not file.exists():
        raise ToolError(f"there is no file {path}")
    return file.read_text()


@tool(name="Grep", mode="read")
def grep(pattern: str, context: Context) -> list[str]:
    """Find the lines that match a regular expression."""
    return [
        f"{file.name}:{number}:{line}"
        for file in sorted(context["workspace"].folder.iterdir())
        for number, line in enumerate(file.read_text().splitlines(), 1)
        if re.search(pattern, line)
    ]


@tool(name="Write", concurrency_safe=True, touches=_same_file)
def write(path: str, text: str, context: Context) -> str:
    """Create or replace a file."""
    return f"wrote {(context['workspace'].folder / path).write_text(text)} characters"


@tool(name="Bash", aborts_siblings=True, timeout=30)
def bash(command: str, context: Context) -> str:
    """Run a Python command."""
    ran = subprocess.run(
        [sys.executable, "-B", *shlex.split(command)[1:]],
        cwd=context["workspace"].folder,
        capture_output=True,
        text=True,
        check=False,
    )
    if ran.returncode:
        raise ToolError(f"exit code {ran.returncode}: {ran.stderr.strip()}")
    return ran.stdout


TOOLS: Final = (read, grep, write, bash)


class _Workspace:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        for name, text in _FILES.items():
            (folder / name).write_text(text)


async def _typed_out(whole: Json) -> AsyncIterator[Json]:
    for event in stream(whole, fragment=8):
        await asyncio.sleep(0.002)
        yield event


async def record(store: Path, attributes: dict[str, str]) -> None:
    with TemporaryDirectory() as folder:
        workspace = _Workspace(Path(folder))
        history: list[Json] = [{"role": "user", "content": "The tax check fails. Please fix it."}]
        async with Executor(TOOLS, policy="streaming", store=store) as executor:
            for text, calls in _SCRIPT:
                turn = await executor.run(
                    _typed_out(reply(calls, "openai-chat", text=text, model="scripted-coder")),
                    history=history,
                    conversation="fix-the-tax",
                    context={"workspace": workspace},
                    attributes=attributes | {"agent": "coding"},
                )
                history += turn.messages
