"""Real-looking responses with pieces swapped for junk. `FUZZ_EXAMPLES` sets the length."""

import copy
import json
import os

from hypothesis import given, settings
from hypothesis import strategies as st

from turnscope.replay import replay
from turnscope.storage import TurnRedactor
from turnscope.tracer import Executor, NotAResponseError, tool
from turnscope.tracer.scripted import reply, stream
from turnscope.wire import FORMATS

SCRIPT = [("a", {"x": [1]}, "1"), ("a", {}, "2")]
WHOLES = [reply(SCRIPT, wire, text="Hi", response_id="r") for wire in FORMATS]
SEEDS = WHOLES + [list(stream(whole, fragment=5)) for whole in WHOLES]
WORDS = "tool_use text thinking custom legacy function_call shell_call message reasoning length"
JUNK = [None, 0, 1, -1, 2**70, 1.5, True, "", "\ud800", "{", "}", "null", [], [1], {}, {"type": 1}]
JUNK += WORDS.split()
KEYS = ["type", "id", "index", "name", "input", "custom", "content", "caller", "error", "status"]


def places(node):
    keys = node if isinstance(node, dict) else range(len(node)) if isinstance(node, list) else ()
    for key in keys:
        yield node, key
        yield from places(node[key])


def mutate(response, where, how, junk, new_key):
    options = list(places(response))
    parent, key = options[where % len(options)]
    if how == "delete":
        del parent[key]
    elif how == "replace":
        parent[key] = junk
    elif isinstance(parent, list):
        parent.insert(where % len(parent), copy.deepcopy(parent[key]))
    else:
        parent[new_key] = junk


async def anything(**arguments):
    return "done"


EXECUTOR = Executor([tool(anything, name="a", mode="read")], store=None)
mutations = st.tuples(
    st.integers(0, 400),
    st.sampled_from(["delete", "replace", "replace", "add"]),
    st.sampled_from(JUNK).map(copy.deepcopy),
    st.sampled_from(KEYS),
)


@settings(max_examples=int(os.environ.get("FUZZ_EXAMPLES", "400")))
@given(st.sampled_from(SEEDS), st.lists(mutations, min_size=1, max_size=4))
def test_junk_is_refused_or_answered_but_never_crashes_or_hangs(seed, changes):
    response = json.loads(json.dumps(seed))
    for change in changes:
        if response:
            mutate(response, *change)
    try:
        turn = EXECUTOR.run_sync(response)
    except NotAResponseError:
        return
    assert len({call.id for call in turn.calls}) == len(turn.calls)
    assert sorted(turn.record.emitted) == [call.position for call in turn.calls]
    assert bool(turn.results) == bool(turn.calls)
    json.dumps(turn.messages)
    TurnRedactor().encode(turn.record.events)
    assert replay(turn.record).status == "identical"
