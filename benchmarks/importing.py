"""`turnscope import` as a command, on files of each kind, into a new store."""

import json
import os
import random
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from datetime import UTC, datetime
from functools import partial
from itertools import count, cycle, islice
from pathlib import Path
from subprocess import PIPE
from typing import NamedTuple

from .harness import Row, all_cpu, real_texts, whole_files

CALLS_A_SECOND = 20_000
CALLS_A_TURN = 8


def source_files():
    """What a coding agent reads. Unlike made-up text, it often looks as if it held a secret."""
    library = Path(os.__file__).parent
    paths = sorted([*library.glob("*.py"), *library.glob("[ahlu]*/*.py")])
    return [path.read_text(encoding="utf-8")[:20_000] for path in paths]


def _rounds(outputs):
    """The calls of each response: an ID, arguments and an output."""
    texts = cycle(outputs)
    for turn in count():
        numbers = range(turn * CALLS_A_TURN, (turn + 1) * CALLS_A_TURN)
        yield turn, [(f"toolu_{n:024}", {"file_path": f"src/{n}.py"}, next(texts)) for n in numbers]


def _uses(calls):
    return [{"type": "tool_use", "id": i, "name": "Read", "input": given} for i, given, _ in calls]


def _results(calls):
    return [{"type": "tool_result", "tool_use_id": i, "content": output} for i, _, output in calls]


def claude_code(turn, calls):
    common = {
        "isSidechain": False,
        "cwd": "/home/dev/project",
        "sessionId": f"00000000-0000-4000-8000-{turn // 200:012}",
        "timestamp": datetime.fromtimestamp(1_800_000_000 + turn, UTC).isoformat(),
    }
    usage = {"input_tokens": 3, "cache_read_input_tokens": 20_000 + turn, "output_tokens": 90}
    response = {"id": f"msg_{turn:024}", "role": "assistant", "model": "claude", "usage": usage}
    for block in [{"type": "text", "text": "I will read these files."}, *_uses(calls)]:
        yield common | {"type": "assistant", "message": response | {"content": [block]}}
    for block in _results(calls):
        yield common | {
            "type": "user",
            "uuid": f"line-{block['tool_use_id']}",
            "message": {"role": "user", "content": [block]},
            "toolUseResult": {"type": "text", "file": {"content": block["content"]}},
        }


def request(turn, calls):
    asked = {"role": "assistant", "content": _uses(calls)}
    answered = {"role": "user", "content": _results(calls)}
    yield {"messages": [{"role": "user", "content": f"Task {turn}"}, asked, answered]}


def otlp(turn, calls):
    def span(number, attributes):
        start = (1_800_000_000 + turn) * 10**9 + number * 10**6
        return {
            "traceId": f"{turn + 1:032x}",
            "spanId": f"{number:016x}",
            "parentSpanId": "" if number == 1 else f"{1:016x}",
            "startTimeUnixNano": str(start),
            "endTimeUnixNano": str(start + 10**6),
            "attributes": [
                {"key": f"gen_ai.{key}", "value": {"stringValue": value}}
                for key, value in attributes.items()
            ],
        }

    parts = [{"type": "tool_call", "id": i, "name": "Read", "arguments": a} for i, a, _ in calls]
    spans = [span(2, {"operation.name": "chat", "output.messages": json.dumps([{"parts": parts}])})]
    for number, (call_id, _, output) in enumerate(calls, 3):
        named = {"operation.name": "execute_tool", "tool.name": "Read", "tool.call.id": call_id}
        spans.append(span(number, named | {"tool.call.result": output}))
    yield {"resourceSpans": [{"scopeSpans": [{"spans": [*spans, span(1, {})]}]}]}


def write_file(path, kind, megabytes, outputs):
    with path.open("wb") as file:
        for turn, calls in _rounds(outputs):
            file.writelines(json.dumps(record).encode() + b"\n" for record in kind(turn, calls))
            if file.tell() >= megabytes * 10**6:
                return


class Run(NamedTuple):
    """Start-up included."""

    calls: int
    seconds: float
    cpu_seconds: float
    peak_megabytes: float | None


def _import(kind, megabytes, outputs):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "input.jsonl")
        write_file(path, kind, megabytes, outputs)
        command = [sys.executable, "-m", "turnscope.cli", "import", path.name, "--json"]
        start, cpu, peak = time.perf_counter(), all_cpu(), None
        with subprocess.Popen([*command, "--store", "store"], cwd=folder, stdout=PIPE) as process:
            report = json.load(process.stdout)
            if sys.platform == "linux":
                peak = os.wait4(process.pid, 0)[2].ru_maxrss / 1000
        assert report["problems"] == []
        return Run(report["calls"], time.perf_counter() - start, all_cpu() - cpu, peak)


def _rates(job, run):
    yield Row(f"Import {job}", run.calls / run.seconds, "calls/s", CALLS_A_SECOND, at_least=True)
    yield Row("The same, CPU of both processes", run.cpu_seconds / run.calls * 1e6, "µs a call")
    if run.peak_megabytes:
        yield Row("The same, peak memory of the larger", run.peak_megabytes, "MB")


def _uses_of_tools(chance):
    """A tool's name, its arguments and its output, in about a coding agent's proportions."""
    files, prints = cycle(whole_files(1000, 200, 30_000)), cycle(real_texts(6000, 2000))
    for number in count():
        path, printed = f"src/{number}.py", next(prints)[: int(6000 ** chance.uniform(0.4, 1))]
        edit = {"file_path": path, "old_string": printed[:200], "new_string": printed[:600]}
        match chance.choices(["Bash", "Read", "Edit", "Grep"], [4, 3, 2, 1]):
            case ["Bash"]:
                yield "Bash", {"command": f"python {path}"}, printed
            case ["Read"]:
                yield "Read", {"file_path": path}, next(files)
            case ["Edit"]:
                yield "Edit", edit, f"The file {path} has been updated."
            case _:
                yield "Grep", {"pattern": printed[:12]}, printed


def _session(number, chance, uses, remarks):
    """A session as Claude Code writes it: mostly one call a response, with text between."""
    common = {"sessionId": f"00000000-0000-4000-8000-{number:012}", "cwd": "/home/dev/project"}
    lines = count()

    def line(kind, message, **fields):
        at = datetime.fromtimestamp(1_800_000_000 + number * 9999 + (n := next(lines)), UTC)
        links = {"uuid": f"{number}-{n}", "parentUuid": f"{number}-{n - 1}" if n else None}
        stamp = {"type": kind, "timestamp": at.isoformat(), "message": {"role": kind, **message}}
        return common | links | stamp | fields

    for turn in range(chance.randrange(20, 300)):
        if turn % 12 == 0:
            yield line("user", {"content": next(remarks)})
        used = [*islice(uses, 0 if turn % 12 == 11 else chance.choice([1, 1, 1, 1, 2, 3]))]
        calls = [(f"toolu_{chance.randbytes(12).hex()}", *rest) for _, *rest in used]
        blocks = [use | {"name": name} for use, (name, *_) in zip(_uses(calls), used, strict=True)]
        usage = {"input_tokens": 3, "cache_read_input_tokens": 900 * turn, "output_tokens": 90}
        response = {"id": f"msg_{chance.randbytes(12).hex()}", "model": "claude", "usage": usage}
        for block in [{"type": "text", "text": next(remarks)}, *blocks]:
            yield line("assistant", response | {"content": [block]})
        for block in _results(calls):
            details = {"type": "text", "file": {"content": block["content"]}}
            yield line("user", {"content": [block]}, toolUseResult=details)


def write_sessions(folder, megabytes):
    chance, size = random.Random(0), 0
    uses, remarks = _uses_of_tools(chance), cycle(real_texts(200, 997, seed=1))
    folder.mkdir(parents=True)
    for number in count():
        lines = (json.dumps(line) + "\n" for line in _session(number, chance, uses, remarks))
        size += (folder / f"00000000-0000-4000-8000-{number:012}.jsonl").write_text("".join(lines))
        if size >= megabytes * 10**6:
            return


def _cpu_of(command, **options):
    start = all_cpu()
    subprocess.run(command, check=True, capture_output=True, **options)
    return all_cpu() - start


def beside_agentsview(megabytes=100):
    with tempfile.TemporaryDirectory() as home, socket.socket() as nowhere:
        projects = Path(home, ".claude", "projects")
        write_sessions(projects / "-home-dev-project", megabytes)
        ours = [sys.executable, "-m", "turnscope.cli", "import", projects, "--store", f"{home}/s"]
        # The peer gets a proxy that refuses connections, so that it cannot fetch prices.
        nowhere.bind(("127.0.0.1", 0))
        proxy = f"http://127.0.0.1:{nowhere.getsockname()[1]}"
        quiet = {"TELEMETRY_ENABLED": "0", "DISABLE_UPDATE_CHECK": "1", "NO_DAEMON": "1"}
        environment = {"HOME": home, "HTTP_PROXY": proxy, "HTTPS_PROXY": proxy}
        environment |= {f"AGENTSVIEW_{name}": value for name, value in quiet.items()}
        peer = shutil.which(
            "agentsview", path=f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        )
        theirs = partial(_cpu_of, [peer, "sync"], env=environment, cwd=home)
        jobs = {
            f"Import {megabytes} MB of Claude Code sessions (CPU)": 0.33,
            "The same again, unchanged": 1,
        }
        for job, target in jobs.items():
            yield Row(job, _cpu_of(ours), "s", peer and target, peer and ("agentsview", theirs()))


def measure():
    yield from beside_agentsview()
    short = real_texts(200, 997)
    tenth, whole = _import(claude_code, 20, short), _import(claude_code, 200, short)
    yield from _rates("a 200 MB transcript, 200 B outputs", whole)
    yield Row("The same, CPU beside a 20 MB one", whole.cpu_seconds / tenth.cpu_seconds, "x", 12)
    for name, outputs in (
        ("20 kB", real_texts(20_000, 997)),
        ("source code as", source_files()),
    ):
        seconds = _import(claude_code, 200, outputs).seconds
        yield Row(f"Import a 200 MB transcript, {name} outputs", 200 / seconds, "MB/s")
    yield from _rates("60 MB of request bodies, 200 B outputs", _import(request, 60, short))
    yield from _rates("120 MB of OTLP JSON lines, 200 B outputs", _import(otlp, 120, short))
