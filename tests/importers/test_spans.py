import json

import pytest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from support.importing import FIXTURES, findings_of, outcomes_of, records_in, run_import
from turnscope.integrations.importers import Importer
from turnscope.integrations.importers.spans import pool as span_pool
from turnscope.integrations.importers.spans.otlp import BadSpansError, spans_from_otlp
from turnscope.model import CallRef
from turnscope.replay import App, replay, what_if
from turnscope.storage import Store
from turnscope.tracer import Executor, Redaction, tool
from turnscope.tracer.spans import Span, spans_of

WRITES = {"charge_card": "write", "send_email": "write"}
RANDOM_ID = "call_Fq7Zk2Lw9XbT4nVc8RdE3hPa"


def span(number, parent, start, end, attributes=None, *, name="span", trace=1):
    times = ((1_800_000_000_000 + ms) * 10**6 for ms in (start, end))
    ids = f"{trace:032x}", f"{number:016x}", parent and f"{parent:016x}"
    return Span(*ids, name, *times, attributes or {})


def model(*calls, replies=None):
    """Without calls, a model span whose content was not captured."""
    attributes = {"gen_ai.operation.name": "chat"}
    parts = [{"type": "tool_call", "id": i, "name": n, "arguments": a} for i, n, a in calls]
    if parts:
        attributes["gen_ai.output.messages"] = json.dumps([{"parts": parts}])
    if replies:
        parts = [{"type": "tool_call_response", "id": i, "response": r} for i, r in replies.items()]
        attributes["gen_ai.input.messages"] = json.dumps([{"parts": parts}])
    return attributes


def ran(name, arguments=None, output=None):
    attributes = {"openinference.span.kind": "TOOL", "tool.name": name, "output.value": output}
    return attributes | {"input.value": arguments and json.dumps(arguments)}


def turns_from(folder, *batches, **options):
    store = Store.create(folder)
    importer = Importer(store, **options)
    for spans in batches:
        importer.add_spans(spans)
    assert importer.finish().problems == []
    return list(store.records())


def names_of(turns):
    return [[call.name for call in turn.calls] for turn in turns]


@pytest.mark.parametrize("name", ["otlp.jsonl", "jaeger.json", "span-list.json"])
def test_each_form_and_convention_shows_the_incident(name, tmp_path):
    _, [turn] = run_import(tmp_path, FIXTURES / name, modes=WRITES)
    assert [(c.id, c.name, c.duration, c.error or c.output) for c in turn.calls] == [
        ("call_0", "charge_card", 190_000, "card declined"),
        ("call_1", "send_email", 280_000, "sent"),
    ]
    assert json.loads(turn.calls[0].arguments) == {"cents": 4200}
    assert {"write_after_failure", "overlapping_writes"} <= set(findings_of(turn))
    assert Store(tmp_path).resolve("ab" * 16).id == turn.id
    assert what_if(turn).simulated.calls[1].reason == "prior_write_failed"


def test_a_trace_may_be_split_across_files(tmp_path):
    _, turns = run_import(tmp_path, *records_in("otlp.jsonl"))
    assert outcomes_of(turns) == [["error", "ok"]]


def test_tool_spans_without_ids_are_matched_by_arguments(tmp_path):
    asked = model(("a", "fetch", {"n": 1}), ("b", "fetch", {"n": 2}), ("c", "fetch", {"n": 3}))
    runs = [span(n, 1, 20 - n, 30, ran("fetch", {"n": n - 2}, f"page {n - 2}")) for n in (3, 4)]
    [turn] = turns_from(tmp_path, [span(2, 1, 0, 10, asked), *runs])
    assert [call.output for call in turn.calls] == ["page 1", "page 2", None]
    assert turn.calls[2].outcome == "lost"


def test_stacked_instrumentation_counts_once(tmp_path):
    spans = [
        span(2, 1, 0, 10, model((None, "fetch", {"n": 1})), name="framework"),
        span(3, 1, 1, 9, model(("a", "fetch", {"n": 1})), name="client"),
        span(4, 1, 11, 20, ran("fetch")),
        span(5, 4, 12, 19, ran("fetch")),
    ]
    [turn] = turns_from(tmp_path, spans)
    assert [(call.id, call.duration) for call in turn.calls] == [("a", 9000)]


def test_a_repeated_call_is_not_taken_for_a_copy(tmp_path):
    spans = [span(n, 1, n, n + 5, model(("call_0", "poll", {}))) for n in (10, 20)]
    spans += [span(n, 1, n, n + 1, ran("poll", output=str(n))) for n in (16, 26)]
    assert [turn.calls[0].output for turn in turns_from(tmp_path, spans)] == ["16", "26"]


def test_without_content_tools_go_with_the_response_before_them(tmp_path):
    kinds = [model(), ran("a"), ran("b"), model(), ran("c")]
    spans = [span(n, 1, n * 10, n * 10 + 5, kind) for n, kind in enumerate(kinds, 2)]
    turns = turns_from(tmp_path, spans)
    assert names_of(turns) == [["a", "b"], ["c"]]
    assert [(c.id, c.arguments, c.output) for c in turns[1].calls] == [("", None, None)]


def test_without_model_spans_only_tools_that_overlap_share_a_turn(tmp_path):
    spans = [span(2, 1, 0, 9, ran("a")), span(3, 1, 5, 6, ran("b")), span(4, 1, 9, 12, ran("c"))]
    assert names_of(turns_from(tmp_path, spans)) == [["a", "b"], ["c"]]


def test_a_result_in_the_next_model_input_stands_in_for_a_tool_span(tmp_path):
    asked = span(1, None, 0, 10, model((RANDOM_ID, "fetch", {})))
    told = span(1, None, 20, 30, model(replies={RANDOM_ID: "page"}), trace=2)
    [turn] = turns_from(tmp_path, [asked, told])
    assert [(call.output, call.duration) for call in turn.calls] == [("page", None)]


def test_a_sub_agents_turn_names_the_call_that_ran_it(tmp_path):
    spans = [span(2, 1, 0, 50, ran("ask")), span(3, 2, 1, 9, model()), span(4, 2, 10, 20, ran("x"))]
    outer, inner = turns_from(tmp_path, spans)
    assert inner.opened.parent == CallRef(outer.id, 0)


def test_ended_traces_leave_memory_and_open_ones_stay(tmp_path, monkeypatch):
    monkeypatch.setattr(span_pool, "_BYTES_HELD", 5000)
    turns = []
    pool = span_pool.SpanPool(span_pool.SpanSink(turns.append, pytest.fail, pytest.fail))
    pool.add([span(2, 1, 0, 10, model(("a", "slow", {})))])
    for trace in range(2, 42):
        pool.add([span(1, None, 0, 5, ran("quick"), trace=trace)])
    assert len(turns) > 30
    pool.add([span(3, 1, 11, 90, ran("slow", output="at last"))])
    pool.close()
    assert len(turns) == 41
    assert all(turn.calls[0].result for turn in turns)


def test_turnscopes_own_spans_replay_and_a_models_span_does_not_double_them(tmp_path):
    @tool(mode="read")
    def fetch() -> str:
        return "page"

    use = {"type": "tool_use", "id": RANDOM_ID, "name": "fetch", "input": {}}
    with Executor([fetch], store=tmp_path / "live") as executor:
        executor.run_sync({"content": [use], "stop_reason": "tool_use"})
    [recorded] = Store(tmp_path / "live").records()
    foreign = span(2, 1, 0, 10, model((RANDOM_ID, "fetch", {})))
    [turn] = turns_from(tmp_path / "copy", [foreign], spans_of(recorded))
    assert turn.id == recorded.id
    assert replay(turn).divergence is None


def test_the_python_sdks_console_output_is_read(tmp_path):
    provider, exporter = TracerProvider(), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    tracer = provider.get_tracer("test")
    with (
        pytest.raises(KeyError),
        tracer.start_as_current_span("fetch", attributes=ran("f", {1: 2}, "")),
    ):
        raise KeyError("gone")
    [made] = exporter.get_finished_spans()
    _, [turn] = run_import(tmp_path, (made.to_json() + "\n").encode() * 2)
    assert turn.trace_id == f"{made.context.trace_id:032x}"
    assert "gone" in turn.calls[0].error


def test_otlp_is_read_in_the_spellings_of_protobuf_and_tempo():
    values = [{"intValue": "7"}, {"boolValue": False}, {"kvlistValue": {"values": [{"key": "k"}]}}]
    given = {
        "traceId": "q6urq6urq6urq6urq6urqw==",
        "spanId": "00000000000000AB",
        "startTimeUnixNano": 5,
        "attributes": [{"key": "list", "value": {"arrayValue": {"values": values}}}],
        "status": {"code": "STATUS_CODE_ERROR"},
    }
    [read] = spans_from_otlp({"batches": [{"instrumentationLibrarySpans": [{"spans": [given]}]}]})
    attributes = {"list": [7, False, {"k": None}]}
    assert read == Span("ab" * 16, "00000000000000ab", None, "", 5, 0, attributes, error="")
    with pytest.raises(BadSpansError, match="traceId"):
        spans_from_otlp({"result": {"resourceSpans": [{"scopeSpans": [{"spans": [{}]}]}]}})


@pytest.mark.parametrize("wrapped", [False, True])
def test_a_call_whose_spans_are_in_two_traces_leaves_memory_whole(wrapped, monkeypatch):
    monkeypatch.setattr(span_pool, "_BYTES_HELD", 20_000)
    turns = []
    pool = span_pool.SpanPool(span_pool.SpanSink(turns.append, pytest.fail, pytest.fail))
    for n in range(100):
        ids = [f"{RANDOM_ID}{n}x{position}" for position in range(3)]
        asked = model(*((call_id, "fetch", {}) for call_id in ids))
        pool.add([span(1, None, 10 * n, 10 * n + 1, asked, trace=4 * n + 1)])
        for trace, call_id in enumerate(ids, 4 * n + 2):
            run = ran("fetch", output="page") | {"tool.id": call_id}
            times = 10 * n + 2, 10 * n + 3
            pool.add([span(2, 1 if wrapped else None, *times, run, trace=trace)])
            pool.add([span(1, None, *times, trace=trace)] if wrapped else [])
    assert len(turns) > 80
    pool.close()
    assert [[bool(call.result) for call in turn.calls] for turn in turns] == [[True] * 3] * 100


@pytest.mark.parametrize("lengths", [(1, 2, 3, 4), (4, 3, 1), (2, 4)])
def test_a_growing_trace_keeps_its_turn_whichever_span_comes_first(lengths, tmp_path):
    spans = [
        span(4, 1, 12, 20, ran("send_email")),
        span(3, 1, 11, 30, ran("charge_card")),
        span(2, 1, 1, 10, model(("a", "charge_card", {}), ("b", "send_email", {}))),
        span(1, None, 0, 40),
    ]
    for length in lengths:
        [turn] = turns_from(tmp_path, spans[:length])
    assert [(call.id, call.outcome) for call in turn.calls] == [("a", "ok"), ("b", "ok")]


ONE_BY_ONE = [
    span(3, 1, 11, 20, ran("charge_card", output="declined for EMP-7")),
    span(4, 1, 21, 30, ran("send_email", {"to": "ann"}, "sent to ann")),
    span(2, 1, 1, 10, model(("a", "send_email", {"to": "ann"}), ("b", "charge_card", {}))),
    span(1, None, 0, 40, {"session.id": "booking"}),
]


def test_tools_that_came_before_their_response_become_one_turn_for_good(tmp_path):
    fragments = turns_from(tmp_path, ONE_BY_ONE[:2], modes=WRITES)
    assert names_of(fragments) == [["charge_card"], ["send_email"]]
    for length in (4, 2, 4):
        [turn] = turns_from(tmp_path, ONE_BY_ONE[:length])
        assert turn.id in {fragment.id for fragment in fragments}
        assert [(call.name, call.tags.mode) for call in turn.calls] == [*WRITES.items()][::-1]
    assert Store(tmp_path).sql("SELECT count(*) FROM data.all_calls")[1] == [(2,)]


def test_a_joined_turn_keeps_what_an_app_said_of_each_fragment(tmp_path):
    @tool(failed=lambda output: "declined" in output)
    def charge_card(): ...

    @tool(record_content=False)
    def send_email(to: str): ...

    turns_from(tmp_path, ONE_BY_ONE[:2], app=App.of([charge_card, send_email]))
    [turn] = turns_from(tmp_path, ONE_BY_ONE)
    assert outcomes_of([turn]) == [["ok", "error"]]
    assert "ann" not in repr(turn.events)


def test_fragments_that_patterns_masked_are_joined_only_with_those_patterns(tmp_path):
    app = App.of(Executor([], store=None, redaction=Redaction(patterns=r"EMP-\d")))
    for length, given, expected in [(2, app, 2), (4, None, 2), (4, app, 1)]:
        turns = turns_from(tmp_path, ONE_BY_ONE[:length], app=given)
        assert len(turns) == expected
        assert "EMP-7" not in repr([turn.events for turn in turns])


def test_a_tool_that_only_looks_like_another_turns_is_kept(tmp_path):
    twin = span(6, 5, 11, 20, ran("charge_card", {"other": "card"}))
    turns_from(tmp_path, ONE_BY_ONE)
    assert len(turns_from(tmp_path, [*ONE_BY_ONE, twin])) == 2


def test_a_sub_agents_turn_follows_its_call_into_the_joined_turn(tmp_path):
    spans = [span(6, 3, 12, 13, model(("c", "check_fraud", {}))), *ONE_BY_ONE]
    for length in (1, 3, 5, 3):
        turns = turns_from(tmp_path, spans[:length])
    [outer] = (turn for turn in turns if turn.opened.parent is None)
    [inner] = (turn for turn in turns if turn is not outer)
    assert inner.opened.parent == CallRef(outer.id, 1)


def test_a_made_up_id_in_the_models_span_does_not_double_the_call(tmp_path):
    spans = [
        span(2, 1, 0, 30, model(("", "fetch", {"n": 1})), name="framework"),
        span(3, 2, 1, 9, model(("fetch_0", "fetch", {"n": 1})), name="client"),
        span(4, 1, 11, 20, ran("fetch") | {"tool.id": RANDOM_ID}),
        span(5, 1, 31, 39, model(("fetch_0", "fetch", {"n": 2}), replies={"fetch_0": "page 1"})),
        span(6, 1, 41, 49, model(replies={"fetch_0": "page 2"})),
    ]
    calls = [(c.id, c.output) for turn in turns_from(tmp_path, spans) for c in turn.calls]
    assert calls == [(RANDOM_ID, "page 1"), ("fetch_0", "page 2")]
