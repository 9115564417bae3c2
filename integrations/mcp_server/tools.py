"""The server's tools. Their docstrings and field descriptions are what the model reads."""
# ruff: noqa: A002

import time
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Final, Literal

from pydantic import BaseModel, ConfigDict, Field, create_model

from ... import replay
from ...model import CallRef, TurnRecord, TurnscopeError
from ...model.conversation import Conversation
from ...model.report.json_form import conversation_as_data, turn_as_data
from ...model.report.origins import origin_of, origins_of
from ...model.report.verdict import stored_verdict
from ...model.tags import Mode
from ...model.wording import count
from ...replay.json_form import diff_as_data, what_if_as_data
from ...replay.stored import conversation_of, earlier_turns
from ...storage import Sort, Store, TurnFilter
from ...storage.query.filters import FILTERS
from ..listing import searching, summary_as_data
from .bounded_sql import run_query

Reply = dict[str, Any]

_FILTER_FIELDS: Final[dict[str, Any]] = {
    name: ((list[str] if name == "attributes" else str) | None, Field(None, description=spec.help))
    for name, spec in FILTERS.items()
}
_Filters: Final = create_model("Filters", __config__=ConfigDict(extra="forbid"), **_FILTER_FIELDS)

Filters = Annotated[_Filters | None, Field(description="A turn must meet every condition given.")]
Id = Annotated[
    str, Field(description="A conversation, turn, response, call or trace ID, or its start.")
]
Limit = Annotated[int, Field(ge=1, le=100, description="How many to list.")]
Offset = Annotated[int, Field(ge=0, le=2**31, description="How many to pass over first.")]
_CALLS: Final = (
    "Each is a tool's name, a call ID or a position. In a conversation, a position follows its "
    "turn's number, which counts from 1, as in 3:0."
)


class StoreTools:
    def __init__(self, folder: Path | None) -> None:
        self._folder = folder

    @cached_property
    def _store(self) -> Store:
        """Opened on first use, as a client may start the server before anything is recorded."""
        return Store(self._folder, read_only=True)

    def search(
        self,
        text: Annotated[str, Field(min_length=1, max_length=1000)],
        filters: Filters = None,
        limit: Limit = 10,
    ) -> Reply:
        """Start here when you have a clue: a customer's or an order's number, words that a user
        wrote, an error message, or any ID. The text is matched literally, in any case, in messages,
        arguments, results and attributes.

        Gives the conversations and the turns that hold it, newest first, with the names of their
        findings. Pass a `conversation_id` to `show` next.
        """
        wanted = searching(self._store, _turn_filter(filters), text)
        return self._conversations(wanted, limit=limit) | self._turns(wanted, limit=limit)

    def list_recorded(
        self,
        kind: Literal["conversations", "turns"] = "conversations",
        filters: Filters = None,
        sort: Annotated[Sort, Field(description="The greatest or newest comes first.")] = "time",
        limit: Limit = 20,
        offset: Offset = 0,
    ) -> Reply:
        """List conversations or turns, each with its findings and counts of calls and writes.

        Start here when you have no clue: filters {"severity": "error", "since": "1d"} gives the
        last day's incidents. A conversation is listed if one of its turns matches.
        """
        listed = self._turns if kind == "turns" else self._conversations
        return listed(_turn_filter(filters), sort=sort, limit=limit, offset=offset)

    def show(self, id: Id, offset: Offset = 0) -> Reply:
        """Say what went wrong in a conversation or a turn: `headline`, `findings`, a `fix` to try,
        and `writes`, the ledger of calls that change something.

        A conversation also gives its `story`: every message, and each call in a line. A turn gives
        its `calls` with their whole arguments and results, and its `timeline`. If `left_out` names
        `story` or `calls`, read on with `offset`, which gives only the rest of that list.
        """
        found = self._store.look_up(id)
        if isinstance(found, Conversation):
            data, paged = conversation_as_data(found), "story"
        else:
            verdict = stored_verdict(self._store, found, time.time_ns() // 1000)
            data, paged = turn_as_data(found, verdict), "calls"
        return {paged: data[paged][offset:]} if offset else data

    def trace_value(
        self,
        turn_id: str,
        position: Annotated[int, Field(ge=0, description="The call's position in its turn.")] = 0,
        value: Annotated[
            str | None, Field(description="A text to trace. Default: each of the call's arguments.")
        ] = None,
    ) -> Reply:
        """Find where the model got a call's arguments: the message or result that first held each
        value, and the writes since then, which may have made it stale.

        Use it on a call with a wrong ID, amount or address. `given` is false if the model made the
        value up or worked it out, and null if the record cannot say.
        """
        turn = self._store.resolve(turn_id)
        if position >= len(turn.calls):
            calls = count(len(turn.calls), "call")
            raise TurnscopeError(f"the turn has {calls}, and positions start at 0")
        conversation, call = conversation_of(self._store, turn), CallRef(turn.id, position)
        if value is None:
            origins = origins_of(conversation, call)
        else:
            origins = [origin_of(conversation, call, value)]
        return {"position": position, "tool": turn.calls[position].name, "origins": origins}

    def diff(self, a: Id, b: Id) -> Reply:
        """Compare two turns or two conversations, such as a good run (`a`) and a bad one (`b`).

        Conversations are aligned call by call, and `writes` starts with the first write that
        differs or is missing. Beside a conversation, a turn stands for its own conversation.
        """
        store = self._store
        before, after = store.look_up(a), store.look_up(b)
        if isinstance(before, TurnRecord) and isinstance(after, TurnRecord):
            findings = store.findings(before.id), store.findings(after.id)
            return diff_as_data(replay.diff(before, after, findings))
        sides = (conversation_of(store, side).all_turns for side in (before, after))
        return diff_as_data(replay.diff_conversations(*sides))

    def what_if(
        self,
        id: Id,
        policy: Annotated[
            Literal["planned", "streaming", "serial", "gather"] | None,
            Field(description="planned is the safe default; gather runs all at once, unguarded."),
        ] = None,
        cap: Annotated[int | None, Field(description="How many calls may run at once.")] = None,
        modes: Annotated[dict[str, Mode] | None, Field(description="A new mode, by tool.")] = None,
        requires: Annotated[
            dict[str, list[str]] | None,
            Field(description="By tool, the tools whose latest call must have succeeded."),
        ] = None,
        idempotent: Annotated[tuple[str, ...], Field(description="Tools safe to run twice.")] = (),
        needs_approval: Annotated[tuple[str, ...], Field(description="Names of tools.")] = (),
        fail: Annotated[tuple[str, ...], Field(description=f"Calls that fail. {_CALLS}")] = (),
        succeed: Annotated[tuple[str, ...], Field(description="Calls that succeed.")] = (),
        deny: Annotated[tuple[str, ...], Field(description="Calls refused approval.")] = (),
    ) -> Reply:
        """Test a fix before you propose it: simulate a turn or a conversation under another policy,
        other tool declarations or other outcomes. No handler and no model runs.

        Read `headline` first. `gone` and `new` are findings, and `assumptions` is what the record
        could not say. After a conversation's `departure`, the model might have acted otherwise.
        If `left_out` names `turns`, ask again with the ID of the turn that interests you.
        """
        # There is no `app` here, because loading one would run the user's code.
        changes = replay.Changes(
            policy=policy,
            cap=cap,
            modes=modes or {},
            requires=requires or {},
            idempotent=idempotent,
            needs_approval=needs_approval,
            fail=fail,
            succeed=succeed,
            deny=deny,
        )
        found = self._store.look_up(id)
        if isinstance(found, Conversation):
            return what_if_as_data(replay.what_if_conversation(found.turns, changes))
        earlier = earlier_turns(self._store, found)
        return what_if_as_data(replay.what_if(found, changes, earlier=earlier))

    def sql(self, query: str) -> Reply:
        """Run one read-only DuckDB query, to count how widespread a fault is, or to read a long
        text in parts with substr(). The views are conversations, messages, turns, calls, decisions
        and findings; "DESCRIBE calls" lists a view's columns.

        Example: SELECT tool, count(*) FROM calls WHERE outcome = 'timeout' GROUP BY tool

        A query gets 20 seconds and 1 GiB. It gives up to 200 rows, and `more_rows` if it has more.
        """
        return run_query(self._store.folder, query)

    def _conversations(self, wanted: TurnFilter, **page: Any) -> Reply:
        listed = self._store.conversations(wanted, lone_turns=True, **page)
        return {
            "total_conversations": self._store.count_conversations(wanted, lone_turns=True),
            "conversations": [*map(summary_as_data, listed)],
        }

    def _turns(self, wanted: TurnFilter, **page: Any) -> Reply:
        listed = self._store.turns(wanted, **page)
        return {"total_turns": self._store.count(wanted), "turns": [*map(summary_as_data, listed)]}


def _turn_filter(filters: BaseModel | None) -> TurnFilter:
    return TurnFilter.parse(**filters.model_dump()) if filters else TurnFilter()
