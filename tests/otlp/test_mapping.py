import random

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans

from support.turns import executed, fates, observed, opened
from turnscope.model import (
    PRESETS,
    CallArrived,
    CallFinished,
    CallRef,
    HistoryFault,
    LateOutcome,
    Message,
    RequestRead,
    ResponseEnded,
    Tags,
    TraceRef,
    TurnRecord,
    Usage,
)
from turnscope.replay import replay
from turnscope.storage import Store
from turnscope.tracer import ContextModifier, Executor, tool
from turnscope.tracer.scripted import reply, stream
from turnscope.tracer.spans import DamagedSpansError, Span, spans_of, turns_from_spans
from turnscope.tracer.spans.otlp.encoding import BATCH_BYTES, Batcher

SAID = Message("assistant", "I will look at 12A.")


def rebuilt(spans):
    (log,) = turns_from_spans(spans)
    return TurnRecord.from_events(log)


def reopened(turn, **fields):
    return TurnRecord.from_events([replace(turn.opened, **fields), *turn.events[1:]])


def editing(kind, **fields):
    return lambda event: replace(event, **fields) if isinstance(event, kind) else event


def assert_fits_honeycomb(spans):
    for span in spans:
        assert len(span.attributes) <= 128
        assert max(len(str(value).encode()) for value in span.attributes.values()) < 64_000
        batcher = Batcher({})
        batcher.add(span)
        batch = batcher.finish()
        assert encode_spans(batch.readable()).ByteSize() <= batch.size < BATCH_BYTES


def test_usage_always_shows_and_messages_only_with_content():
    turn = executed("R", edit=editing(ResponseEnded, usage=Usage(120, 100, 7), message=SAID))
    request = RequestRead(0, (Message("system", "x" * 9000), Message("user", "Book 12A.")))
    turn = TurnRecord.from_events([turn.opened, request, *turn.events[1:]])
    bare, full = (spans_of(turn, content=content)[-1].attributes for content in (False, True))
    usage = {key: value for key, value in bare.items() if key.startswith("gen_ai.usage.")}
    assert usage == {
        "gen_ai.usage.input_tokens": 120,
        "gen_ai.usage.output_tokens": 7,
        "gen_ai.usage.cache_read.input_tokens": 100,
    }
    assert "12A" not in str(bare)
    system, user = msgspec.json.decode(full["gen_ai.input.messages"])
    assert user == {"role": "user", "parts": [{"type": "text", "content": "Book 12A."}]}
    assert system["parts"][0]["content"].endswith("x…")
    assert SAID.text in full["gen_ai.output.messages"]
    assert rebuilt(spans_of(turn, content=True)).messages == turn.messages
    assert rebuilt(spans_of(turn)).usage == turn.usage


@pytest.mark.parametrize("content", [False, True])
async def test_the_guards_decisions_show_in_spans_and_replay_from_them(tmp_path, content):
    @tool(identity=lambda order: order)
    async def refund(order: int):
        if order == 3:
            raise TimeoutError

    @tool(requires="charge")
    async def email(): ...

    @tool(needs_approval=True)
    async def charge(): ...

    calls = [("refund", {"order": n}) for n in (1, 2, 3, 3)] + [("charge", {}), ("email", {})]
    with Executor([refund, email, charge], store=tmp_path, approver=lambda call: False) as executor:
        for call in calls:
            await executor.run(reply([call]), conversation="ticket")
    spans = [spans_of(turn, content=content) for turn in Store(tmp_path).records()]
    unknown, retry, denied, unmet = (each[0].attributes for each in spans[2:])
    assert retry["turnscope.call.reason"] == "unconfirmed_retry"
    assert retry["turnscope.call.other_call"] == unknown["gen_ai.tool.call.id"]
    assert denied["turnscope.call.approval"] == "denied"
    assert unmet["turnscope.call.requirement"] == "charge"
    turns = [*map(rebuilt, spans)]
    assert [replay(turn).status for turn in turns] == ["identical"] * 6
    assert turns[0].calls[0].tags.identity != turns[1].calls[0].tags.identity


def test_a_turn_has_one_span_and_so_has_each_call_even_a_skipped_one():
    turn = reopened(executed("W X! W"), conversation="booking", attributes={"customer": 42})
    *calls, own = spans_of(turn)
    assert [span.name for span in calls] == ["execute_tool W", "execute_tool X", "execute_tool W"]
    assert {(span.trace_id, span.parent_id) for span in calls} == {(turn.id, own.span_id)}
    assert len({span.span_id for span in (*calls, own)}) == 4
    assert [span.error for span in calls] == [None, "ToolError", None]
    start = turn.opened.started_at * 1000
    times = [((span.start - start) / 1e6, (span.end - start) / 1e6) for span in (*calls, own)]
    assert times == [(0, 1), (1, 2), (2, 2), (0, 2)]
    del calls[2].attributes["turnscope.log"]
    assert calls[2].attributes == {
        "gen_ai.operation.name": "execute_tool",
        "gen_ai.tool.name": "W",
        "gen_ai.tool.type": "function",
        "gen_ai.tool.call.id": "id2",
        "gen_ai.response.id": "msg_1",
        "gen_ai.conversation.id": "booking",
        "turnscope.turn.id": turn.id,
        "turnscope.turn.policy": "planned",
        "turnscope.call.position": 2,
        "turnscope.call.mode": "write",
        "turnscope.call.group": 2,
        "turnscope.call.decision": "skip",
        "turnscope.call.rule": "prior_write_failed",
        "turnscope.call.waited_for": "unsafe_running",
        "turnscope.call.blockers": "1",
        "turnscope.call.queue_ms": 2.0,
        "turnscope.call.outcome": "skipped",
        "turnscope.call.reason": "prior_write_failed",
        "turnscope.call.effect": "none",
    }
    wanted = {"customer": 42, "gen_ai.response.id": "msg_1", "turnscope.turn.failed": 1}
    assert wanted.items() <= own.attributes.items()


def test_the_turns_span_names_its_findings():
    own = spans_of(executed("W! W", "gather"))[-1]
    assert own.attributes["turnscope.turn.findings"] == "overlapping_writes,write_after_failure"


def test_a_call_id_that_the_provider_did_not_give_is_left_out():
    call = spans_of(executed("R", edit=editing(CallArrived, original_id="")))[0]
    assert "gen_ai.tool.call.id" not in call.attributes


def test_the_callers_attributes_cannot_pass_for_the_turns_own():
    turn = reopened(executed("R"), attributes={"turnscope.call.position": 0, "error.type": "x"})
    assert rebuilt(spans_of(turn, content=True)).events == turn.events
    assert spans_of(turn)[-1].error is None


def test_a_nested_turn_goes_under_its_callers_span():
    parent = executed("R R")
    child = reopened(executed("W"), parent=CallRef(parent.id, 1))
    own = spans_of(child)[-1]
    assert (own.trace_id, own.parent_id) == (parent.id, spans_of(parent)[1].span_id)


def test_no_content_leaves_without_opt_in():
    @tool(mode="read", touches=lambda path: [path])
    async def read(path: str):
        return ContextModifier("PRIVATE output", set={"PRIVATE key": "PRIVATE value"})

    @tool
    async def write(path: str):
        raise OSError(f"cannot write {path}")

    def breaking(events):
        yield from list(events)[:-2]
        raise ConnectionError("PRIVATE stream error")

    calls = [("read", {"path": "PRIVATE/a"}), ("write", {"path": "PRIVATE/b"})]
    whole = reply([*calls, ("read", {"PRIVATE field": 1})], text="PRIVATE text")
    executor = Executor([read, write], store=None)
    for response in (whole, breaking(stream(whole))):
        turn = executor.run_sync(response, context={"user": "PRIVATE context"}).record
        assert b"PRIVATE" not in msgspec.json.encode(spans_of(turn))
        assert replay(rebuilt(spans_of(turn))).status == "identical"
        assert rebuilt(spans_of(turn, content=True)).events == turn.events


plans = st.lists(
    st.tuples(
        st.sampled_from(["R", "W", "X", "S:a", "S:b", "R:a", "A"]), st.sampled_from(["", "!"])
    ),
    max_size=8,
).map(lambda words: " ".join(map("".join, words)))


@settings(max_examples=60)
@given(plans, st.sampled_from(list(PRESETS)), st.permutations(range(8)), st.randoms())
def test_any_turn_comes_back_from_its_spans_in_any_order(plan, policy, order, chance):
    turn = executed(plan, policy, order)
    bare, full = spans_of(turn), spans_of(turn, content=True)
    assert rebuilt(chance.sample(bare + full + bare, 3 * len(bare))).events == turn.events

    mixed = rebuilt([chance.choice(pair) for pair in zip(bare, full, strict=True)])
    without = rebuilt(bare)
    assert replay(mixed).status == replay(without).status == "identical"
    assert [call.decisions for call in without.calls] == [call.decisions for call in turn.calls]
    assert {(call.arguments, call.output) for call in without.calls} <= {(None, None)}
    assert without.closed.digest is None


@settings(max_examples=60)
@given(plans, st.sampled_from(list(PRESETS)), st.randoms())
def test_a_turn_with_spans_missing_is_observed_and_incomplete(plan, policy, chance):
    turn = executed(f"R {plan}", policy)
    spans = spans_of(turn, content=True)
    kept = chance.sample(spans, chance.randrange(1, len(spans)))
    partial = rebuilt(kept)
    assert (partial.id, partial.status, replay(partial).status) == (
        turn.id,
        "incomplete",
        "observed",
    )
    assert (partial.response_id, partial.opened.started_at) == ("msg_1", turn.opened.started_at)
    for position, fate in enumerate(fates(partial)):
        assert fate == (fates(turn)[position] if spans[position] in kept else "lost")
    assert len(partial.emitted) == len(set(partial.emitted))


def test_an_altered_output_shows_in_replay():
    spans = spans_of(executed("R"), content=True)
    spans[0].attributes["gen_ai.tool.call.result"] = "output 9"
    assert replay(rebuilt(spans)).divergence.aspect == "results"


@pytest.mark.parametrize(
    "key", ["gen_ai.tool.call.arguments", "gen_ai.tool.call.result", "turnscope.content"]
)
def test_a_collector_may_strip_any_content(key):
    spans = spans_of(executed("S:a R:a W!"), content=True)
    for span in spans:
        span.attributes.pop(key, None)
    turn = rebuilt(spans)
    assert (replay(turn).status, turn.closed.digest) == ("identical", None)


def test_outcomes_survive_a_length_limit_that_cuts_the_logs():
    turn = executed("R W! W")
    spans = spans_of(turn)
    for span in spans:
        span.attributes["turnscope.log"] = span.attributes["turnscope.log"][:64]
    partial = rebuilt(spans)
    assert (partial.status, fates(partial)) == ("incomplete", fates(turn))
    assert [call.duration for call in partial.calls] == [call.duration for call in turn.calls]


def test_content_longer_than_one_attribute_comes_back_whole():
    turn = executed("R", edit=editing(CallFinished, output="é€😀" * 20_000))
    spans = spans_of(turn, content=True)
    assert_fits_honeycomb(spans)
    assert rebuilt(spans).events == turn.events


def test_content_too_long_for_a_span_is_known_to_be_cut():
    text = "€" * 400_000

    def edit(event):
        event = editing(CallArrived, arguments=text, echo={"a": text})(event)
        return editing(CallFinished, output=text)(event)

    labels = {f"{n}{'€' * 500}": "€" * 5000 for n in range(300)}
    turn = reopened(executed("R", edit=edit), attributes=labels, context={"page": text})
    spans = spans_of(turn, content=True)
    assert_fits_honeycomb(spans)
    back = rebuilt(spans)
    (call,) = back.calls
    assert (call.arguments, call.finish.clip.size) == (None, 1_200_000)
    assert call.output
    assert text.startswith(call.output)
    assert replay(back).status == "identical"


def test_a_call_that_touches_thousands_of_keys_still_replays():
    tags = Tags("write", safe=True, touches=tuple(map(str, range(9000))))
    spans = spans_of(executed("S S", edit=editing(CallArrived, tags=tags)))
    assert_fits_honeycomb(spans)
    assert replay(rebuilt(spans)).status == "identical"


@pytest.mark.slow
def test_ten_thousand_calls_fit_and_replay():
    @tool(mode="read")
    async def look(n: int):
        return n

    response = reply([("look", {"n": n}) for n in range(10_000)])
    turn = Executor([look], store=None).run_sync(response).record
    spans = spans_of(turn, content=True)
    assert_fits_honeycomb(spans[-50:])
    random.Random(0).shuffle(spans)
    assert rebuilt(spans).events == turn.events


def test_a_late_outcome_joins_the_spans_that_were_sent_before_it():
    turn = executed("W! R")
    early = spans_of(turn, content=True)
    turn.apply(LateOutcome(9000, CallFinished(9000, 0, "ok", "done after all")))
    assert rebuilt([*early, spans_of(turn, content=True)[0]]).events == turn.events


def test_a_turn_whose_process_died_comes_back_as_it_was():
    turn = opened("W W").record
    turn.mark_recorder_gone()
    spans = spans_of(turn, content=True)
    assert [span.error for span in spans] == ["lost"] * 3
    assert rebuilt(spans).events == turn.events


def test_an_imported_turn_with_no_times_says_so():
    fault = HistoryFault(None, "orphan_result", "PRIVATE", "id9")
    turn = observed("W U", [(None, None), None], fault)
    assert spans_of(turn)[-1].attributes["turnscope.turn.untimed"] is True
    assert b"PRIVATE" not in msgspec.json.encode(spans_of(turn))
    assert rebuilt(spans_of(turn, content=True)).events == turn.events


def test_an_imported_turn_gets_ids_and_times_that_otlp_can_carry():
    trace = TraceRef("trace-7", "0" * 16, "xyz")
    spans = spans_of(reopened(executed("R"), trace=trace, started_at=-5))
    assert_fits_honeycomb(spans)
    own = spans[-1]
    assert [len(bytes.fromhex(id_)) for id_ in (own.trace_id, own.span_id, own.parent_id)] == [
        16,
        8,
        8,
    ]
    assert int(own.span_id, 16)


def test_other_spans_are_ignored_and_contradictory_ones_named():
    assert turns_from_spans([Span("a" * 32, "b" * 16, None, "GET /", 0, 1)]) == []
    turn = executed("R")
    spans = spans_of(turn)
    spans[-1].attributes["turnscope.turn.calls"] = 10**12
    with pytest.raises(DamagedSpansError, match=turn.id):
        turns_from_spans(spans)
