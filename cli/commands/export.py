"""`turnscope export`: turns to an OTLP endpoint, or to a file."""

import sys
from collections.abc import Generator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Final

from cyclopts import Group, Parameter
from msgspec import structs

from ...integrations.backends.files import FILE_TYPES, STANDARD_OUTPUT, Selection, export_file
from ...model import TurnRecord
from ...model.text import printable
from ...model.wording import count
from ...storage import Store, TurnFilter
from ...tracer.spans.otlp.destination import Destination, Protocol, parse_headers
from ..options import NO_FILTERS, Filters, JsonOption, StoreOption, UsageError
from ..output import console, print_json

if TYPE_CHECKING:
    from ...integrations.backends.export import ExportReport, Watcher

_FORMATS: Final = "; ".join(
    f"{name}: {kind.description} ({', '.join(kind.suffixes)})" for name, kind in FILE_TYPES.items()
)
_FORMAT_HELP: Final = f"{_FORMATS}. Default: by the suffix; for -, spans."


@Parameter(name="*", group=Group("To an endpoint"))
@dataclass(frozen=True, kw_only=True)
class Sending:
    """Where and how to send.

    Parameters
    ----------
    endpoint
        An OTLP receiver's URL. Default: $OTEL_EXPORTER_OTLP_ENDPOINT.
    jaeger
        Send to Jaeger on this machine.
    honeycomb
        Send to Honeycomb, with the key in $HONEYCOMB_API_KEY.
    eu
        With --honeycomb: its EU region.
    protocol
        Default: $OTEL_EXPORTER_OTLP_PROTOCOL, else grpc for port 4317, else http.
    header
        A request header, as NAME=VALUE. May be repeated.
    again
        Also send the turns that this endpoint has already taken.
    retry_for
        Seconds to keep trying a busy or unreachable endpoint.
    """

    endpoint: str | None = None
    jaeger: bool = False
    honeycomb: bool = False
    eu: bool = False
    protocol: Protocol | None = None
    header: Annotated[list[str] | None, Parameter(consume_multiple=False)] = None
    again: bool = False
    retry_for: float = 60


_NOT_SENDING: Final = Sending()


def run(
    turn: Annotated[str | None, Parameter(name="ID")] = None,
    /,
    *,
    output: Annotated[
        Path | None, Parameter(alias="-o", group="To a file", allow_leading_hyphen=True)
    ] = None,
    format: Annotated[str | None, Parameter(group="To a file", help=_FORMAT_HELP)] = None,  # noqa: A002
    content: bool = False,
    service: str | None = None,
    sending: Sending = _NOT_SENDING,
    filters: Filters = NO_FILTERS,
    store: StoreOption = None,
    json: JsonOption = False,
) -> int:
    """Send turns as spans, or write them to a file. Exits with 1 if a span was not accepted.

    Parameters
    ----------
    turn
        Only this turn, conversation or trace. Default: all that pass the filters.
    output
        The file to write; - is standard output.
    content
        Put redacted arguments, outputs, errors and context in spans. Other files always do.
    service
        The spans' service.name. Default: as recorded, else $OTEL_SERVICE_NAME, else turnscope.
    """
    opened = Store(store)
    turns = _narrowed(opened, filters.to_filter(), turn) if turn else filters.to_filter()
    if output is None and format is None:
        from ...integrations.backends.export import export

        with _progress() as watch:
            report = export(
                opened,
                _destination(sending),
                turns,
                content=content,
                service=service,
                again=sending.again,
                patience=sending.retry_for,
                watch=watch,
            )
        if json:
            print_json(structs.asdict(report) | {"unsent": report.unsent, "ok": report.ok})
        else:
            print("\n".join(map(printable, report.sentences())))
        return 0 if report.ok else 1
    if sending != _NOT_SENDING:
        raise UsageError("export either to an endpoint or to a file")
    if output is None:
        raise UsageError("--format needs -o FILE, or -o - for standard output")
    form = format or _format_of(output)
    if (kind := FILE_TYPES.get(form)) is None:
        raise UsageError(f"give --format one of {', '.join(FILE_TYPES)}, or a suffix of theirs")
    number = export_file(Selection(opened, turns, content, service), kind, output, overwrite=True)
    if output == STANDARD_OUTPUT:
        return 0
    if json:
        print_json({"file": output, "format": form, f"{kind.unit}s": number})
    else:
        print(f"Wrote {count(number, kind.unit)} to {printable(str(output))}.")
    return 0


def _format_of(path: Path) -> str:
    suffix = ".json" if path == STANDARD_OUTPUT else path.suffix
    return next((name for name, kind in FILE_TYPES.items() if suffix in kind.suffixes), suffix)


def _narrowed(store: Store, turns: TurnFilter, wanted: str) -> TurnFilter:
    """The filter, narrowed to the trace, the turn or the conversation with this ID."""
    matches = store.find(wanted)
    if matches and all(turn.trace_id == wanted for turn in matches):
        return replace(turns, id=wanted)
    found = store.look_up(wanted)
    if isinstance(found, TurnRecord):
        return replace(turns, id=found.id)
    if turns.conversation not in (None, found.id):
        raise UsageError("give either a conversation's ID or --conversation")
    return replace(turns, conversation=found.id)


def _destination(sending: Sending) -> Destination:
    from ...integrations.backends import honeycomb, jaeger

    headers = parse_headers(sending.header or ())
    if (sending.jaeger and sending.honeycomb) or (sending.eu and not sending.honeycomb):
        raise UsageError("choose one of --jaeger, --honeycomb and --honeycomb --eu")
    if sending.honeycomb:
        endpoint = sending.endpoint or (honeycomb.EU if sending.eu else honeycomb.US)
        return honeycomb.honeycomb(endpoint, sending.protocol, headers)
    if sending.jaeger and not sending.endpoint:
        return jaeger.local_jaeger(sending.protocol, headers)
    return Destination.of(sending.endpoint, sending.protocol, headers)


@contextmanager
def _progress() -> Generator["Watcher"]:
    from rich.progress import MofNCompleteColumn, Progress

    terminal = console(stderr=True)
    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    with Progress(
        *columns, console=terminal, transient=True, disable=not sys.stderr.isatty()
    ) as bar:
        task = bar.add_task("Sending spans", total=None)

        def watch(report: "ExportReport", waiting: str | None) -> None:
            bar.update(task, total=report.spans, completed=report.accepted + report.rejected)
            if waiting:
                terminal.print(printable(waiting), soft_wrap=True)

        yield watch
