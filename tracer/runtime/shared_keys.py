"""The `touches` keys that the turns of one executor hold, and who waits for which.

A call takes all of its keys at once, just before it starts. So calls can wait for each other in a
circle only through sub-agents, and the call that would close such a circle is refused its keys.
Callers hold the guards' lock.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Literal

from ...model import CallArrived


class Claim:
    """One call's place in the queue of each of its keys."""

    __slots__ = (
        "blocker",
        "call",
        "followers",
        "parents",
        "state",
        "turn_id",
        "waiting_below",
        "wake",
    )

    def __init__(
        self, turn_id: str, call: CallArrived, parents: Sequence["Claim"], wake: Callable[[], None]
    ) -> None:
        self.turn_id = turn_id
        self.call = call
        self.parents = parents
        """The claims of the calls whose handlers run this call's turn, at any depth."""
        self.wake = wake
        """Tells the call's turn, from any thread, to ask for the keys again."""
        self.state: Literal["new", "waiting", "holding", "stray"] = "new"
        self.blocker: Claim | None = None
        self.followers: set[Claim] = set()
        """The claims whose blocker this is."""
        self.waiting_below: set[Claim] = set()
        """The waiting claims whose parent this is."""

    @property
    def is_hopeless(self) -> bool:
        """Whether its blocker may never let go: a stray write, or a call that waits for it."""
        blockers = [self.blocker] if self.blocker else []
        if blockers and blockers[0].state == "stray":
            return True
        seen = set(blockers)
        while blockers:
            for waiting in blockers.pop().waiting_below:
                if waiting is self:
                    return True
                if waiting.blocker and waiting.blocker not in seen:
                    seen.add(waiting.blocker)
                    blockers.append(waiting.blocker)
        return False

    def must_wait_for(self, other: "Claim") -> bool:
        """A turn's scheduler keeps its own calls apart, and a sub-agent uses its parents' keys."""
        if other in self.parents or (other.turn_id == self.turn_id and other.state != "stray"):
            return False
        return self.call.tags.contends_with(other.call.tags)

    def follow(self, blocker: "Claim | None") -> None:
        if self.blocker:
            self.blocker.followers.discard(self)
        self.blocker = blocker
        if blocker:
            blocker.followers.add(self)
        for parent in self.parents:
            (parent.waiting_below.add if blocker else parent.waiting_below.discard)(self)

    def wake_followers(self) -> None:
        for follower in tuple(self.followers):
            follower.follow(None)
            follower.wake()


class SharedKeys:
    def __init__(self) -> None:
        self._queues: dict[str, dict[Claim, None]] = {}
        """The claims on each key, oldest first."""

    def acquire(self, claim: Claim, *, queues: bool) -> None:
        """Give the claim its keys, or else set its `blocker`.

        A claim that `queues` also lets older waiting claims go first, so that a stream of reads
        cannot starve a write. A sub-agent's does not, as those may be waiting for its parent.
        """
        if claim.state == "new":
            for key in claim.call.tags.touches:
                self._queues.setdefault(key, {})[claim] = None
        rivals = list(self._rivals(claim, queues=queues))
        strays = [rival for rival in rivals if rival.state == "stray"]
        # Following the newest rival makes a chain, in which a release wakes only the next in line.
        claim.follow((strays or rivals)[-1] if rivals else None)
        claim.state = "waiting" if rivals else "holding"

    def release(self, claim: Claim) -> None:
        for key in claim.call.tags.touches:
            queue = self._queues.get(key, {})
            queue.pop(claim, None)
            if not queue:
                self._queues.pop(key, None)
        claim.follow(None)
        claim.wake_followers()

    def _rivals(self, claim: Claim, *, queues: bool) -> Iterator[Claim]:
        for key in claim.call.tags.touches:
            older = queues
            for other in self._queues[key]:
                if other is claim:
                    older = False
                elif (older or other.state != "waiting") and claim.must_wait_for(other):
                    yield other
