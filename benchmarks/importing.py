"""`turnscope import` as a command, on files of each kind, into a new store."""

import json
import os
import subprocess
import sys
import tempfile
from datetime import UTC, datetime
from itertools import count, cycle
from pathlib import Path

from .harness import Row, all_cpu, realistic_texts

CALLS_A_SECOND = 20_000
CALLS_A_TURN = 8


def _rounds(output_size):
    """The calls of each response: an ID, arguments and an output."""
    texts = cycle(realistic_texts(output_size, 997))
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


def write_file(path, kind, megabytes, output_size):
    with path.open("wb") as file:
        for turn, calls in _rounds(output_size):
            file.writelines(json.dumps(record).encode() + b"\n" for record in kind(turn, calls))
            if file.tell() >= megabytes * 10**6:
                return


def _import(kind, megabytes, output_size):
    """Calls, CPU seconds with start-up, and peak megabytes where the system tells."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "input.jsonl")
        write_file(path, kind, megabytes, output_size)
        command = [
            "-m",
            "turnscope.cli",
            "import",
            path,
            "--store",
            Path(folder, "store"),
            "--json",
        ]
        start, peak = all_cpu(), None
        with subprocess.Popen([sys.executable, *command], stdout=subprocess.PIPE) as process:
            report = json.load(process.stdout)
            if sys.platform == "linux":
                peak = os.wait4(process.pid, 0)[2].ru_maxrss / 1000
        assert report["problems"] == []
        return report["calls"], all_cpu() - start, peak


def _rate(job, calls, seconds):
    return Row(f"Import {job}", calls / seconds, "calls/CPU s", CALLS_A_SECOND, at_least=True)


def measure():
    _, tenth, _ = _import(claude_code, 20, 200)
    calls, seconds, peak = _import(claude_code, 200, 200)
    yield _rate("a 200 MB transcript, 200 B outputs", calls, seconds)
    yield Row("The same, beside a 20 MB one", seconds / tenth, "x", 12)
    if peak:
        yield Row("The same, peak memory", peak, "MB")
    _, seconds, _ = _import(claude_code, 200, 20_000)
    yield Row("Import a 200 MB transcript, 20 kB outputs", 200 / seconds, "MB/CPU s")
    yield _rate("40 MB of request bodies, 200 B outputs", *_import(request, 40, 200)[:2])
    yield _rate("80 MB of OTLP JSON lines, 200 B outputs", *_import(otlp, 80, 200)[:2])
