"""Replay beside agent-rewind, a backtest over many stored turns, explore, and findings."""

import asyncio
import os
import time
from collections import Counter
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import rewind

from turnscope.model.findings import check_turn
from turnscope.replay import (
    App,
    Changes,
    backtest,
    diff_conversations,
    explore,
    replay,
    what_if,
    what_if_conversation,
)
from turnscope.replay.stored import StoredReplayer
from turnscope.storage import Store, TurnFilter
from turnscope.tracer import Executor
from turnscope.tracer.scripted import reply

from .executor import Load, arguments_in, with_rewind, with_turnscope
from .harness import Row, best_of
from .store import CALLS_A_TURN, look_up, update_order, varied_logs

TURNS = int(os.environ.get("BENCHMARK_TURNS", 100_000))
cpu_of = partial(best_of, clock=time.process_time)


def replay_with_turnscope(folder, turns):
    """What `turnscope replay --all` does, from opening the store on."""
    store = Store(folder)
    replayer = StoredReplayer(store, None, TurnFilter())
    assert Counter(replayer.replay(turn).status for turn in store.records()) == {"identical": turns}


async def replay_with_rewind(handler, responses, folder):
    recorded = rewind.tool(handler)
    with rewind.replay(Path(folder, "run.rewind"), require_full_consumption=True):
        for response in responses:
            await asyncio.gather(*(recorded(**arguments) for arguments in arguments_in(response)))


def beside_rewind(load, total):
    responses, handler = load.responses(total), load.handler()
    with TemporaryDirectory() as ours, TemporaryDirectory() as theirs:
        asyncio.run(with_turnscope(load, responses, ours, time.process_time))
        asyncio.run(with_rewind(load, responses, theirs, time.process_time))
        spent = cpu_of(3, lambda: replay_with_turnscope(ours, len(responses)))
        peer = cpu_of(3, lambda: asyncio.run(replay_with_rewind(handler, responses, theirs)))
    scale = 1e6 / (len(responses) * load.calls)
    return Row(f"Replay a call: {load}", spent * scale, "µs", 0.5, ("agent-rewind", peer * scale))


def backtesting():
    with TemporaryDirectory() as folder:
        store = Store.create(folder)
        store.add(varied_logs(TURNS * CALLS_A_TURN, 200))
        spent = best_of(1, lambda: backtest(store.records(), Changes(policy="serial")))
    return Row(f"What-if over {TURNS:,} stored turns of 8 calls", spent, "s", 30 * TURNS / 100_000)


def recorded(calls, policy):
    """A turn in which every fourth call is a write."""
    script = [
        ("update_order" if n % 4 == 3 else "look_up", {"query": f"order {n}", "limit": 1})
        for n in range(calls)
    ]
    executor = Executor([look_up, update_order], policy=policy, store=None)
    return executor.run_sync(reply(script)).record


def exploring(policy):
    turn = recorded(8, policy)
    rate = explore(turn).schedules / cpu_of(2, lambda: explore(turn))
    return Row(f"Explore an 8-call turn under {policy}", rate, "schedules/s", 5000, at_least=True)


def growth(job, run):
    small, large = (cpu_of(5, partial(run, recorded(calls, "gather"))) for calls in (1000, 10_000))
    return Row(f"{job}: a turn of 10,000 calls over one of 1,000", large / small, "x", 12)


def long_conversation(turns):
    """One call a turn, as most real turns have. Every fourth is a write."""
    executor = Executor([look_up, update_order], store=None)

    async def talk():
        calls = (
            ("update_order" if n % 4 == 3 else "look_up", {"query": f"order {n}", "limit": 1})
            for n in range(turns)
        )
        return [(await executor.run(reply([call]), conversation="long")).record for call in calls]

    return asyncio.run(talk()), Changes(app=App.of(executor))


def whole_conversations():
    turns, today = long_conversation(5000)
    spent = cpu_of(3, lambda: what_if_conversation(turns, today))
    yield Row("What-if of a conversation of 5,000 turns, under today's code", spent, "s", 2)
    other = [turn for number, turn in enumerate(turns) if number % 50]
    spent = cpu_of(3, lambda: diff_conversations(turns, other))
    yield Row("Diff of two conversations of 5,000 turns, with 100 gaps", spent, "s", 2)


def measure():
    yield beside_rewind(Load(), 16_000)
    yield beside_rewind(Load(size=20_000), 4000)
    yield beside_rewind(Load(size=2_000_000), 40)
    yield beside_rewind(Load(calls=1), 8000)
    yield beside_rewind(Load(calls=1000), 16_000)
    yield beside_rewind(Load(wire="openai-chat", streamed=True), 16_000)
    yield from map(exploring, ("planned", "gather"))
    yield growth("Findings", check_turn)
    yield growth("Replay", replay)
    yield growth("What-if", lambda turn: what_if(turn, Changes(policy="planned")))
    yield from whole_conversations()
    yield backtesting()
