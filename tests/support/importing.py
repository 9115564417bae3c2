"""Runs the importer, and builds the messages and spans that it is given."""

import io
import json
from pathlib import Path

from turnscope.integrations.importers import Importer
from turnscope.model.findings import check_turn
from turnscope.storage import Store

FIXTURES = Path(__file__).parents[1] / "importers" / "fixtures"


def run_import(folder, *sources, **options):
    """The report and the stored turns. A source is a path, bytes, or a value to write as JSON."""
    store = Store.create(folder)
    importer = Importer(store, **options)
    for source in sources:
        if isinstance(source, Path):
            importer.add_path(source)
        else:
            content = source if isinstance(source, bytes) else json.dumps(source).encode()
            importer.add_stream(io.BytesIO(content), "input")
    return importer.finish(), list(store.records())


def as_lines(records):
    return b"".join(json.dumps(record).encode() + b"\n" for record in records)


def records_in(name):
    return [json.loads(line) for line in (FIXTURES / name).read_bytes().splitlines()]


def findings_of(turn):
    return {finding.rule: finding.message for finding in check_turn(turn)}


def outcomes_of(turns):
    return [[call.outcome for call in turn.calls] for turn in turns]


def user(*content):
    return {"role": "user", "content": [text(c) if isinstance(c, str) else c for c in content]}


def text(words):
    return {"type": "text", "text": words}


def asks(*call_ids, name="charge_card", **arguments):
    uses = [{"type": "tool_use", "id": id_, "name": name, "input": arguments} for id_ in call_ids]
    return {"role": "assistant", "content": uses}


def result(call_id, content="done", **fields):
    return {"type": "tool_result", "tool_use_id": call_id, "content": content, **fields}


def with_calls(turns):
    return [turn for turn in turns if turn.calls]


def said_in(turns):
    messages = dict.fromkeys(message for turn in turns for message in turn.messages)
    return [(message.role, message.text) for message in messages]
