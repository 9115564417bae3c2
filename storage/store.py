"""`Store`: the one way to read a store, for the command line, the TUI and programs."""
# ruff: noqa: A002

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Final, Self

from ..model import Event, TurnRecord
from ..model.conversation import Conversation
from ..model.findings import Finding
from ..model.text import printable, well_formed
from ..model.wording import format_time
from ..redaction import Redaction
from .db import adding, database, fold, pruning
from .db.adding import Added
from .db.pruning import Pruned
from .db.reader import Reader, fingerprint
from .db.rows import StoredTurns
from .db.schema import Connection, Row, as_json, scalar
from .db.writer import Superseded
from .errors import (
    AmbiguousIdError,
    DamagedTurnError,
    StoreError,
    StoreNotFoundError,
    TurnNotFoundError,
)
from .layout import DEMO_STORE, Layout, store_folder
from .query import conversations, queries, sql
from .query.conversations import ConversationSummary, StoredConversations
from .query.filters import Conditions, TurnFilter
from .query.parquet import write_parquet
from .query.queries import Sort, TurnSummary
from .query.status import Status, read_status
from .retention import Retention

_MATCHES_LISTED: Final = 10


class Store:
    """A store's folder. It holds no connection, any thread may use it, and every read is current.

    With `read_only`, reading changes no file: events that are not folded yet are read into memory.
    """

    def __init__(self, folder: str | Path | None = None, *, read_only: bool = False) -> None:
        path = store_folder(folder)
        try:
            layout = adding.store_at(path)
        except OSError as error:
            raise StoreError(f"cannot open the store in {path}: {error.strerror}") from error
        if layout is None:
            advice = (
                f"to open the demo's, use --store {DEMO_STORE}"
                if Layout(DEMO_STORE).exists()
                else "name one with --store or $TURNSCOPE_STORE, or try `turnscope demo`"
            )
            raise StoreNotFoundError(f"no store in {path}; {advice}")
        self._layout = layout
        self._reader = Reader(layout, may_fold=not read_only)

    @classmethod
    def create(cls, folder: str | Path | None = None) -> Self:
        """Open the store, making it first if there is none."""
        layout = Layout(store_folder(folder))
        if not layout.exists():
            with database.as_store_errors(layout):
                layout.create()
        return cls(layout.folder)

    def __repr__(self) -> str:
        return f"Store({str(self.folder)!r})"

    @property
    def folder(self) -> Path:
        return self._layout.folder

    def turns(
        self,
        filter: TurnFilter | None = None,
        *,
        limit: int | None = None,
        offset: int = 0,
        sort: Sort = "time",
        descending: bool = True,
    ) -> list[TurnSummary]:
        with self._reader.connect() as db:
            return queries.summaries(
                db, Conditions(filter), limit=limit, offset=offset, sort=sort, descending=descending
            )

    def count(self, filter: TurnFilter | None = None) -> int:
        where = Conditions(filter)
        with self._reader.connect() as db:
            return scalar(db, f"SELECT count(*) FROM data.turns WHERE {where}", where.parameters)

    def load(self, turn_id: str) -> TurnRecord:
        with self._reader.connect() as db:
            return self._load(db, turn_id)

    def records(
        self,
        filter: TurnFilter | None = None,
        *,
        on_damage: Callable[[DamagedTurnError], object] | None = None,
    ) -> Iterator[TurnRecord]:
        """The turns that match now, oldest first. Only one batch is in memory at a time.

        A turn that cannot be read is an error, unless `on_damage` takes the error.
        """
        with database.in_memory() as engine:
            with self._reader.connect(engine=engine) as db:
                batches = queries.id_batches(db, Conditions(filter))
            for batch in batches:
                with self._reader.connect(engine=engine) as db:
                    located = queries.locate(db, batch)
                    stored = StoredTurns(db, [seq for _, seq, _ in located])
                for turn in located:
                    try:
                        yield stored.record(*turn)
                    except DamagedTurnError as error:
                        if on_damage is None:
                            raise
                        on_damage(error)

    def conversations(
        self,
        filter: TurnFilter | None = None,
        *,
        limit: int | None = None,
        offset: int = 0,
        sort: Sort = "time",
        descending: bool = True,
        lone_turns: bool = False,
    ) -> list[ConversationSummary]:
        """Those with a turn that matches, the latest to be active first.

        With `lone_turns`, a turn that names no conversation is listed as one, under its own ID.
        """
        with self._reader.connect() as db:
            return conversations.summaries(
                db,
                Conditions(filter),
                limit=limit,
                offset=offset,
                sort=sort,
                descending=descending,
                lone_turns=lone_turns,
            )

    def count_conversations(
        self, filter: TurnFilter | None = None, *, lone_turns: bool = False
    ) -> int:
        with self._reader.connect() as db:
            return conversations.count(db, Conditions(filter), lone_turns)

    def conversation(self, conversation_id: str) -> Conversation:
        """With its findings and its sub-agents' turns. It also takes a lone turn's ID."""
        with self._reader.connect() as db:
            stored = StoredConversations(db, as_json([well_formed(conversation_id)]))
        if not stored.ids():
            raise self._no_such(conversation_id, "conversation")
        return stored.conversation(*stored.ids())

    def whole_conversations(self, filter: TurnFilter | None = None) -> Iterator[Conversation]:
        """Each conversation or lone turn that matches, oldest first, a batch in memory at a time.

        A sub-agent's turns come inside its caller's conversation, and also as their own.
        """
        with database.in_memory() as engine:
            with self._reader.connect(engine=engine) as db:
                batches = conversations.id_batches(db, Conditions(filter))
            for batch in batches:
                with self._reader.connect(engine=engine) as db:
                    stored = StoredConversations(db, batch)
                yield from map(stored.conversation, stored.ids())

    def look_up(self, text: str) -> TurnRecord | Conversation:
        """The conversation with this ID; else the turn that `resolve` finds; else the one
        conversation whose ID starts so.
        """
        wanted = well_formed(text).strip()
        with self._reader.connect() as db:
            named = conversations.named(db, wanted, _MATCHES_LISTED + 1)
        if wanted in named:
            return self.conversation(wanted)
        try:
            return self.resolve(text)
        except TurnNotFoundError:
            if not named:
                raise self._no_id_fits(wanted) from None
        if len(named) == 1:
            return self.conversation(named[0])
        raise AmbiguousIdError(f"{text[:80]!r} fits several conversations:\n{_listed(named)}")

    def children(self, turn_id: str) -> list[TurnSummary]:
        """The turns that this one's handlers ran, oldest first."""
        where = Conditions.of("parent_turn_id = $1", turn_id)
        with self._reader.connect() as db:
            return queries.summaries(db, where, descending=False)

    def findings(self, turn_id: str) -> list[Finding]:
        """Worst first, with those that span the turn's conversation."""
        with self._reader.connect() as db:
            _, seq, _ = self._locate(db, turn_id)
            return queries.findings(db, [seq]).get(seq, [])

    def find(self, text: str, *, limit: int | None = None) -> list[TurnSummary]:
        """The turns with this turn, response, call or trace ID, newest first.

        Failing that, those with an ID that starts so; failing that, those with an ID that the text
        quotes, as an API's error message does.
        """
        with self._reader.connect() as db:
            return queries.summaries(db, queries.identified(db, well_formed(text)), limit=limit)

    def resolve(self, text: str) -> TurnRecord:
        """The one turn that `find` finds."""
        with self._reader.connect() as db:
            where = queries.identified(db, well_formed(text))
            ids = db.execute(f"SELECT turn_id FROM data.turns WHERE {where}").fetchall()
            if len(ids) == 1:
                return self._load(db, ids[0][0])
            if not ids:
                raise self._no_such(text)
            lines = [*map(_described, queries.summaries(db, where, limit=_MATCHES_LISTED))]
        if len(ids) > len(lines):
            lines.append(f"  and {len(ids) - len(lines):,} more")
        raise AmbiguousIdError("\n".join([f"{text[:80]!r} fits {len(ids):,} turns:", *lines]))

    def sql(
        self,
        query: str,
        params: Sequence[object] | Mapping[str, object] = (),
        *,
        filter: TurnFilter | None = None,
        max_rows: int | None = None,
        max_memory: int | None = None,
    ) -> tuple[list[str], list[Row]]:
        """The columns and rows of one query. It can neither change the store nor touch a file.

        With a `filter`, the table `matching` holds the `turn_id` of each turn that it takes.
        Rows after `max_rows` are not fetched, and `max_memory` is DuckDB's limit in bytes.
        """
        with self._reader.connect(private=True) as db:
            if filter is not None:
                where = Conditions(filter)
                matching = f"SELECT turn_id FROM data.turns WHERE {where}"
                db.execute(f"CREATE TEMP TABLE matching AS {matching}", where.parameters)
            return sql.run(db, well_formed(query), params, max_rows, max_memory)

    def revisions(self, *, content: bool) -> dict[str, str]:
        """By the ID of each turn that has ended, a text that changes when a better copy is stored.

        Without `content`, a copy that only holds more text does not change it.
        """
        with self._reader.connect() as db:
            return queries.revisions(db, content=content)

    def version(self) -> int:
        """A number that changes when a read might give something new. It opens no database."""
        with database.as_store_errors(self._layout):
            return hash((fingerprint(self._layout), *fold.survey(self._layout)))

    def status(self) -> Status:
        with database.as_store_errors(self._layout):
            return read_status(self._layout, self._reader)

    def export_parquet(self, path: str | Path, filter: TurnFilter | None = None) -> int:
        """Write one row for each call, with its turn's columns. Returns the number of rows."""
        where = Conditions(filter)
        target = Path(path).absolute()
        if target.is_dir() or not target.parent.is_dir():
            raise StoreError(f"cannot write {path}: it must name a file in an existing folder")
        if target.resolve() == self._layout.database.resolve():
            raise StoreError(f"{path} is the store itself; name another file")
        with self._reader.connect(private=True) as db:
            return write_parquet(db, where, target)

    def add(self, logs: Iterable[Sequence[Event]], *, redaction: Redaction | None = None) -> Added:
        """Redact and store whole turns. One that is here gives way only to a better copy."""
        return sum((write() for write in self.stage(logs, redaction=redaction)), Added())

    def stage(
        self,
        logs: Iterable[Sequence[Event]],
        *,
        redaction: Redaction | None = None,
        superseded: Superseded | None = None,
    ) -> Iterator[adding.Write]:
        """`add` in steps: redacts a batch and gives its write, which alone holds the database."""
        return adding.stage(self._layout, logs, redaction, superseded or {})

    def merge(self, path: str | Path) -> Added:
        """Take in a copied store or raw journals, and leave them as they are."""
        with database.as_store_errors(self._layout):
            is_store, journals = adding.store_at(Path(path)), adding.journals_at(Path(path))
        if is_store:
            return self.add(turn.events for turn in Store(path, read_only=True).records())
        if not journals:
            raise StoreError(f"{path} is neither a store nor a journal")
        return sum((adding.add_journal(self._layout, journal) for journal in journals), Added())

    def fold(self) -> None:
        """Move the journal's events into the database. Reads do so by themselves."""
        with database.writing(self._layout) as db:
            fold.fold(self._layout, db)

    def prune(self, retention: Retention, *, lazily: bool = False) -> Pruned:
        """Drop the oldest turns. `lazily` is for frequent calls, and seldom rewrites the file."""
        with database.writing(self._layout) as db:
            return pruning.prune(self._layout, db, retention, lazily=lazily)

    def _locate(self, db: Connection, turn_id: str) -> tuple[str, int, str]:
        if located := queries.locate(db, as_json([well_formed(turn_id)])):
            return located[0]
        raise self._no_such(turn_id)

    def _load(self, db: Connection, turn_id: str) -> TurnRecord:
        _, seq, status = self._locate(db, turn_id)
        return StoredTurns(db, [seq]).record(turn_id, seq, status)

    def _no_id_fits(self, text: str) -> TurnNotFoundError:
        """A customer's number is no ID, but the conversations that mention it have one."""
        limit = _MATCHES_LISTED + 1
        found = text and self.conversations(TurnFilter(text=text), limit=limit, lone_turns=True)
        if not found:
            return self._no_such(text, "turn or conversation")
        return TurnNotFoundError(
            f"no turn or conversation has the ID {text[:80]!r}, but these hold that text:\n"
            + _listed([each.conversation_id for each in found])
        )

    def _no_such(self, text: str, kind: str = "turn") -> TurnNotFoundError:
        return TurnNotFoundError(
            f"no {kind} in {self.folder} has the ID {text[:80]!r}; "
            "`turnscope status` tells whether any went unrecorded"
        )


def is_mergeable(path: str | Path) -> bool:
    """Whether the path is a store's folder or database, a journal, or a folder of journals."""
    return adding.store_at(Path(path)) is not None or bool(adding.journals_at(Path(path)))


def _listed(ids: Sequence[str]) -> str:
    lines = [f"  {printable(id_)}" for id_ in ids[:_MATCHES_LISTED]]
    return "\n".join(lines + ["  and more"] * (len(ids) > len(lines)))


def _described(turn: TurnSummary) -> str:
    started = turn.started_at and format_time(turn.started_at)
    facts = (turn.turn_id, started, turn.response_id, turn.conversation)
    return "  " + printable("  ".join(fact for fact in facts if fact))
