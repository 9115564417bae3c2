"""Random conversations at once on real executors, with every rule judged by the handlers' side.

Nothing happens by itself: each handler, approver, stream and sync to disk waits at a gate, and a
seeded driver opens one gate at a time. The clock is virtual, so a seed always plays the same.
"""

import asyncio
import json
import random
from contextlib import suppress
from dataclasses import dataclass, field
from unittest import mock

from turnscope.storage.background_fold import BackgroundFold
from turnscope.tracer import CallId, Context, Executor, IdempotencyKey, ToolError, tool
from turnscope.tracer.scripted import reply, stream

TIMEOUT = 1000
MOST_STEPS = 1500


@tool(mode="read", touches=lambda account: account)
async def look(account: str, call: CallId, context: Context):
    return await context["talk"].handle(call)


@tool(concurrency_safe=True, touches=lambda account: account, on_interrupt="cancel")
async def debit(account: str, call: CallId, context: Context):
    return await context["talk"].handle(call)


@tool(touches=lambda account: [account, "bank"], needs_approval=True)
async def transfer(account: str, call: CallId, context: Context):
    return await context["talk"].handle(call)


@tool(concurrency_safe=True, touches=lambda account: account)
async def delegate(account: str, call: CallId, context: Context):
    return await context["talk"].handle(call)


@tool(identity=lambda account: account, timeout=TIMEOUT)
async def refund(account: str, reason: str, call: CallId, context: Context):
    return await context["talk"].handle(call)


@tool(timeout=TIMEOUT)
async def pay(account: str, key: IdempotencyKey, call: CallId, context: Context):
    return await context["talk"].handle(call, key)


@tool(concurrency_safe=True, idempotent=True)
async def charge(account: str, call: CallId, context: Context):
    return await context["talk"].handle(call)


@tool(concurrency_safe=True, requires="charge", idempotent=True)
async def email(account: str, call: CallId, context: Context):
    return await context["talk"].handle(call)


TOOLS = [look, debit, transfer, delegate, refund, pay, charge, email]
KEYS = {"look": (), "debit": (), "delegate": (), "transfer": ("bank",)}
IDEMPOTENT = ("look", "pay", "charge", "email")


@dataclass(eq=False)
class Sent:
    """A call that the model sent, and what its handler saw."""

    id: str
    tool: str
    account: str
    fate: str
    above: tuple
    """The calls whose sub-agents it belongs to."""
    executor: Executor
    endings: list = field(default_factory=list)
    approved: bool = False

    @property
    def write(self):
        return self.tool, self.account

    @property
    def keys(self):
        return {self.account, *KEYS[self.tool]} if self.tool in KEYS else set()

    def contends_with(self, other):
        shared = self.keys & other.keys and {self.tool, other.tool} != {"look"}
        return shared and self.executor is other.executor and other not in self.above


class Talk:
    """One conversation: its model, its agent's loop, and the rules that hold within it."""

    def __init__(self, world, above=()):
        self.world, self.chance, self.above = world, world.chance, above
        self.name = f"talk-{world.seed}-{len(world.talks)}"
        world.talks.append(self)
        self.history = [] if self.chance.random() < 0.4 else None
        self.favourites = self.chance.sample([each.name for each in TOOLS], 3)
        if "email" in self.favourites:
            self.favourites.append("charge")
        self.sent, self.records, self.response = {}, [], []
        self.unconfirmed, self.unsettled_keys, self.keys = {}, {}, {}
        self.in_doubt = set()
        """Writes of which the model was told less than the handlers know."""
        self.is_repeated = self.runs_once = False

    async def run(self):
        world, chance = self.world, self.chance
        for number in range(chance.randint(1, 2 if self.above else 4)):
            executor = self.above[-1].executor if self.above else world.executors[0]
            if self.history is not None:
                executor = executor if self.above else chance.choice(world.executors)
                if number == 0 or chance.random() < 0.2:
                    self.history.append({"role": "user", "content": f"Request {number}"})
                    self.unconfirmed.clear()
            self.response = [self._draw(executor) for _ in range(chance.choice((1, 1, 2, 3)))]
            turn = await self._deliver(executor)
            if self.history is not None:
                self.history += turn.messages
                self._forget_what_a_history_cannot_tell()

    def _draw(self, executor):
        chance = self.chance
        name = chance.choice(self.favourites)
        name = "debit" if name == "delegate" and len(self.above) > 1 else name
        fate = chance.choice(("ok", "ok", "ok", "refuse", "crash", "hang"))
        call_id = f"toolu_{chance.getrandbits(96):024x}"
        self.sent[call_id] = Sent(call_id, name, chance.choice("aab"), fate, self.above, executor)
        return self.sent[call_id]

    async def _deliver(self, executor):
        """Run the response, again if it paused, and under `once` perhaps twice anyway."""
        world, chance = self.world, self.chance
        calls = [(c.tool, self._arguments(c), c.id) for c in self.response]
        response = reply(calls, response_id=f"msg_{chance.getrandbits(96):024x}")
        self.is_repeated, self.runs_once = False, world.once
        if world.once and chance.random() < 0.15:
            self.is_repeated = True
            async with asyncio.TaskGroup() as group:
                both = [group.create_task(self._turn(executor, response, False)) for _ in range(2)]
            turn = both[1].result()  # it waited for the first, so its results are the later
            self._judge_results(turn)
        else:
            turn = await self._turn(executor, response, streamed=chance.random() < 0.3)
        arrived = {call.id for call in turn.calls}
        approvals, again = {}, world.once and chance.random() < 0.3
        while turn.pending or again:
            await world.gate()
            for call in turn.pending:
                approvals[call.id] = self.sent[call.id].approved = chance.random() < 0.7
            self.is_repeated = self.runs_once = True
            self.unconfirmed.clear()  # a stored success counts as a check, and no handler sees it
            turn, again = await self._turn(executor, response, False, approvals=approvals), False
            arrived |= {call.id for call in turn.calls}
        if self.is_repeated:
            self.unconfirmed.clear()
        for call in self.response:
            if call.id not in arrived:
                del self.sent[call.id]
        return turn

    def _arguments(self, call):
        reason = {"reason": f"wording {self.chance.random()}"} if call.tool == "refund" else {}
        return {"account": call.account} | reason

    async def _turn(self, executor, response, streamed, **options):
        source = self._stream(response) if streamed else response
        history = None if self.history is None else [*self.history]
        turn = executor.turn(
            source, conversation=self.name, history=history, context={"talk": self}, **options
        )
        self.records.append(turn.record)
        self.world.turns.append(turn)
        await turn.run()
        for call in turn.calls:
            self._judge_skip(self.sent[call.id], call.reason)
        return turn

    async def _stream(self, response):
        for event in stream(response):
            yield event
            if event["type"] == "content_block_stop":
                await self.world.gate()

    async def handle(self, call_id, key=None):
        world, call = self.world, self.sent[call_id]
        world.faults += [f"{call.tool} ran {how}" for how in self._broken_by_starting(call, key)]
        self.keys.setdefault(key, call.write)
        world.running.append(call)
        ending = "unknown"
        try:
            await world.gate()
            if call.tool == "delegate":
                await Talk(world, (*self.above, call)).run()
            elif call.fate == "hang" and call.tool in ("refund", "pay"):
                world.loop.now += TIMEOUT
                await asyncio.Event().wait()
            if call.fate == "crash":
                raise RuntimeError("the connection dropped")
            ending = "refused" if call.fate == "refuse" else "ok"
        finally:
            world.running.remove(call)
            self._note_ending(call, ending, key)
        if ending == "refused":
            raise ToolError("declined")
        return "done"

    def _note_ending(self, call, ending, key):
        call.endings.append(ending)
        if ending == "ok":
            self.unconfirmed.clear()
            self.unsettled_keys.pop(call.write, None)
        elif ending == "unknown":
            self.unconfirmed[call.write] = call
            self.unsettled_keys[call.write] = key
        elif len(call.endings) > 1:  # a history will hold only this ending, so either key is right
            self.unsettled_keys.pop(call.write, None)
            self.keys.pop(key, None)

    def _broken_by_starting(self, call, key):
        if call.tool == "transfer" and not call.approved:
            yield "without approval"
        may_run_again = call.tool == "look" or (
            call.tool in IDEMPOTENT and set(call.endings) == {"unknown"}
        )
        if self.runs_once and call.endings and not may_run_again:
            yield "twice for one response"
        if not self.world.has_guards:
            return
        key = None if call.write in self.in_doubt else key
        if key and call.write in self.unsettled_keys:
            if key != self.unsettled_keys[call.write]:
                yield "with a new key while its last attempt may have taken effect"
        elif key and key in self.keys and not call.endings:
            yield "with the key of a write that was settled"
        if any(call.contends_with(other) for other in self.world.running):
            yield "beside a call that it contends with"
        if call.write in self.unconfirmed and call.tool not in IDEMPOTENT and not self.is_repeated:
            yield "as a blind retry"
        if call.tool == "email" and not any(map(_succeeded, self._latest_charges(call))):
            yield "although its requirement was not met"

    def _latest_charges(self, call):
        """When a response comes again, its own later charge has come before the call too."""
        sent = [*self.sent.values()]
        before = [each for each in sent[: sent.index(call)] if each.tool == "charge"]
        again = [each for each in self.response if each.tool == "charge" and each.endings]
        return (before[-1:] or [None]) + (again[-1:] if self.is_repeated else [])

    def _judge_results(self, turn):
        """A turn that was stopped while it waited for the other run may say only `unknown`."""
        for call, result in zip(turn.calls, turn.results[0]["content"], strict=True):
            sent = self.sent[call.id]
            if call.outcome != "skipped" or sent.tool == "look":
                continue
            if json.loads(result["content"]).get("effect") == "unknown":
                self.in_doubt.add(sent.write)
            elif _succeeded(sent):
                self.world.faults.append(f"{sent.tool} happened, but was said not to have run")

    def _judge_skip(self, call, reason):
        """A guard must not stop a call that it has no cause to."""
        earlier = [each for each in self.sent.values() if each.write == call.write]
        charges = self._latest_charges(call)
        has_no_cause = {
            "unconfirmed_retry": call.tool in IDEMPOTENT or len(earlier) == 1,
            "requirement_not_met": all(
                _succeeded(each) and each.write not in self.in_doubt for each in charges
            ),
            "denied": call.approved,
            "key_unavailable": not self.above,
        }
        if has_no_cause.get(reason):
            self.world.faults.append(f"{call.tool} was skipped as {reason} with no cause")

    def _forget_what_a_history_cannot_tell(self):
        """It has a turn's results in call order, so a later call's success counts as a check."""
        for position, call in enumerate(self.response):
            if self.unconfirmed.get(call.write) is call and any(
                map(_succeeded, self.response[position + 1 :])
            ):
                del self.unconfirmed[call.write]


def _succeeded(call):
    return call is not None and call.endings[-1:] == ["ok"]


class _Loop(asyncio.SelectorEventLoop):
    now = 0.0

    def time(self):
        return self.now

    async def until_idle(self):
        await asyncio.sleep(0)
        while self._ready:  # noqa: ASYNC110
            await asyncio.sleep(0)


class Workers:
    """The executors that all worlds share. Those that run each write once have a real store."""

    def __init__(self, store):
        self._store, self._executors, self.world = store, {}, None

    def pair(self, policy, *, asks, once):
        if (policy, asks, once) not in self._executors:
            options = {"approver": self._approve if asks else None, "once": once, "tracing": None}
            store = self._store if once else None
            pair = [Executor(TOOLS, policy=policy, store=store, **options) for _ in range(2)]
            self._executors[policy, asks, once] = pair
        return self._executors[policy, asks, once]

    def play(self, seed):
        self.world = World(seed, self)
        return self.world.play()

    def close(self):
        with mock.patch.object(BackgroundFold, "notice_write"):
            for pair in self._executors.values():
                for executor in pair:
                    executor.close()

    async def _approve(self, call):
        return await self.world.approve(call)


class World:
    """A few conversations at once, on two executors that stand for two workers."""

    def __init__(self, seed, workers):
        self.seed = seed
        self.chance = chance = random.Random(seed)
        policy = chance.choice(("planned",) * 5 + ("streaming", "streaming", "serial", "gather"))
        self.has_guards, self.once = policy != "gather", chance.random() < 0.3
        self.executors = workers.pair(policy, asks=chance.random() < 0.5, once=self.once)
        self.talks, self.turns, self.running, self.faults, self._gates = [], [], [], [], []

    def play(self):
        with (
            mock.patch("turnscope.tracer.runtime.once.in_thread", self.gate),
            mock.patch.object(BackgroundFold, "notice_write"),
            asyncio.Runner(loop_factory=_Loop) as runner,
        ):
            self.loop = runner.get_loop()
            runner.run(self._drive())
        return self

    async def gate(self, _work=None):
        self._gates.append(gate := self.loop.create_future())
        await gate

    async def approve(self, call):
        await self.gate()
        sent = next(talk.sent[call.id] for talk in self.talks if call.id in talk.sent)
        sent.approved = sent.approved or self.chance.random() < 0.7
        return sent.approved

    async def _drive(self):
        chance = self.chance
        tasks = [asyncio.create_task(Talk(self).run()) for _ in range(chance.randint(2, 3))]
        stops = chance.choice((0, 0, 0.03, 0.1))
        for _ in range(MOST_STEPS):
            await self.loop.until_idle()
            if len(asyncio.all_tasks()) == 1:
                break
            self._gates = [gate for gate in self._gates if not gate.done()]
            self.turns = [turn for turn in self.turns if not turn.done]
            if self.turns and self._gates and chance.random() < stops:
                chance.choice(self.turns).interrupt(force=chance.random() < 0.4)
            elif self._gates:
                chance.choice(self._gates).set_result(None)
            self.loop.now += 0.05  # a turn that waits for another run of its response polls
        else:
            self.faults.append("the conversations deadlocked")
            await self._stop_all(tasks)
        for task in tasks:
            with suppress(asyncio.CancelledError):
                task.result()

    async def _stop_all(self, tasks):
        for turn in self.turns:
            turn.interrupt(force=True)
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)
