"""`turnscope export`: turns to an OTLP endpoint, or to a file."""

import os
import sys
from collections.abc import Generator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, BinaryIO, Final, Literal

from cyclopts import Group, Parameter
from msgspec import structs

from ...model.text import printable
from ...model.wording import count
from ...storage import Store, TurnFilter
from ...tracer.spans.otlp.destination import Destination, Protocol, parse_headers
from ..options import NO_FILTERS, Filters, JsonOption, StoreOption, UsageError
from ..output import console, print_json

if TYPE_CHECKING:
    from ...integrations.backends.export import ExportReport, Watcher

Format = Literal["otlp-json", "bundle", "parquet"]

_FORMAT_BY_SUFFIX: Final[dict[str, Format]] = {
    ".json": "otlp-json",
    ".jsonl": "otlp-json",
    ".bundle": "bundle",
    ".parquet": "parquet",
}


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
    format: Annotated[Format | None, Parameter(group="To a file")] = None,  # noqa: A002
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
        Only this turn, or this trace's turns. Default: all that pass the filters.
    output
        The file to write; - is standard output.
    format
        Spans, whole turns to import and replay, or a row for each call. The last two always hold
        content. Default: by the suffix .json, .jsonl, .bundle or .parquet; for -, spans.
    content
        Put arguments, outputs, errors and context in spans, redacted as in the store.
    service
        The spans' service.name. Default: as recorded, else $OTEL_SERVICE_NAME, else turnscope.
    """
    opened = Store(store)
    turns = replace(filters.to_filter(), id=turn and _whole_id(opened, turn))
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
        _print_report(report, json=json)
        return 0 if report.ok else 1
    if sending != _NOT_SENDING:
        raise UsageError("export either to an endpoint or to a file")
    if output is None:
        raise UsageError("--format needs -o FILE, or -o - for standard output")
    form = format or _format_of(output)
    number, unit = _write(opened, turns, output, form, content, service)
    if str(output) == "-":
        return 0
    if json:
        print_json({"file": output, "format": form, f"{unit}s": number})
    else:
        print(f"Wrote {count(number, unit)} to {printable(str(output))}.")
    return 0


def _format_of(path: Path) -> Format:
    if form := "otlp-json" if str(path) == "-" else _FORMAT_BY_SUFFIX.get(path.suffix):
        return form
    raise UsageError(f"{path} has no known suffix; give --format otlp-json, bundle or parquet")


def _whole_id(store: Store, text: str) -> str:
    found = store.find(text)
    is_trace = bool(found) and all(turn.trace_id == text for turn in found)
    return text if is_trace else store.resolve(text).id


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


def _print_report(report: "ExportReport", *, json: bool) -> None:
    if json:
        print_json(structs.asdict(report) | {"unsent": report.unsent, "ok": report.ok})
        return
    spans = f"{count(report.spans, 'span')} of {count(report.turns, 'turn')}"
    taken = spans if report.ok else f"{report.accepted:,} of the {spans}"
    lines = [f"{report.destination} accepted {taken}." if report.spans else "Nothing to send."]
    lines += report.problems
    if report.rejected:
        lines.append(f"It rejected {count(report.rejected, 'span')}; only --again resends those.")
    if report.unsent:
        lines.append(f"The same command will send the {count(report.unsent, 'span')} left.")
    if report.already_sent:
        lines.append(f"{count(report.already_sent, 'turn')} went before; --again resends them.")
    if report.running:
        lines.append(f"Left for later, as still running: {count(report.running, 'turn')}.")
    print("\n".join(map(printable, lines)))


def _write(
    store: Store, turns: TurnFilter, path: Path, form: Format, content: bool, service: str | None
) -> tuple[int, str]:
    """How many of what were written."""
    if form == "parquet":
        if str(path) == "-":
            raise UsageError("Parquet needs a file, not standard output")
        return store.export_parquet(path, turns), "row"
    if path.resolve().parent == store.folder.resolve() and path.suffix not in _FORMAT_BY_SUFFIX:
        raise UsageError(f"{path} may be one of the store's own files; name another")
    with _replacing(path) as file:
        if form == "bundle":
            from ...integrations.bundle import write_bundle

            return write_bundle(store.records(turns), file), "turn"
        from ...integrations.backends.export import write_otlp_json

        return write_otlp_json(store.records(turns), file, content=content, service=service), "span"


@contextmanager
def _replacing(path: Path) -> Generator[BinaryIO]:
    """A file that takes the path's place once it is whole. Like the store, it is private."""
    if str(path) == "-":
        yield sys.stdout.buffer
        return
    # A device or a pipe is written to, not replaced.
    is_stream = path.exists() and not path.is_file()
    target = path if is_stream else path.resolve()
    draft = target if is_stream else target.with_name(f".{target.name}.{os.getpid()}.tmp")
    try:
        with open(draft, "wb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            yield file
        if not is_stream:
            draft.replace(target)
    except OSError as error:
        raise UsageError(f"cannot write {path}: {error.strerror}") from None
    finally:
        if not is_stream and draft.exists():
            draft.unlink()
