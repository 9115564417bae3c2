import sys
from contextlib import nullcontext
from io import BufferedIOBase
from pathlib import Path
from typing import Annotated, Any, cast

import msgspec
from cyclopts import Parameter

from ...integrations.importers.documents import READ_ERRORS, InputFile, UnreadableError, objects
from ...model.report.json_form import json_text
from ...model.text import printable
from ...wire import MALFORMED, read_request
from ...wire.history import messages_field
from ...wire.registry import is_message
from ...wire.repair import Repair, repair
from ..output import print_json


def run(
    file: Annotated[Path, Parameter(allow_leading_hyphen=True)],
    /,
    *,
    model: str | None = None,
    format: str | None = None,  # noqa: A002
) -> int:
    """Print a history as its vendor accepts it, and on standard error what was wrong.

    The file is left as it is. Exits with 1 if a fault remains that no change to the messages mends.

    Parameters
    ----------
    file
        A list of messages or a request body, as JSON; or one message or request on each line.
        `-` is standard input.
    model
        The model that the history goes to, if the file does not say. Some rules depend on it.
    format
        The wire format, if the messages' shape does not tell.
    """
    try:
        documents = _read(file)
        one_a_line = not any(map(_is_history, documents))
        histories = [documents] if one_a_line else documents
        repairs = [_repair(history, model, format) for history in histories]
    except (UnreadableError, *READ_ERRORS) as error:
        raise UnreadableError(
            f"cannot repair {file}: {getattr(error, 'strerror', None) or error}"
        ) from None
    repaired = [_in_shape_of(given, done) for given, done in zip(histories, repairs, strict=True)]
    if one_a_line or len(repaired) > 1:
        for document in repaired[0] if one_a_line else repaired:
            sys.stdout.buffer.write(
                msgspec.json.format(json_text(document).encode(), indent=0) + b"\n"
            )
        sys.stdout.buffer.flush()
    else:
        print_json(repaired[0])
    for number, done in enumerate(repairs, 1):
        _report(done, f"History {number}: " if len(repairs) > 1 else "")
    return int(any(done.remaining for done in repairs))


def _read(file: Path) -> list[Any]:
    with nullcontext(sys.stdin.buffer) if str(file) == "-" else file.open("rb") as opened:
        documents = list(InputFile(cast(BufferedIOBase, opened), None, lambda _: None).documents())
    for document in documents:
        if document.error:  # to skip the line would drop a message without a word
            raise UnreadableError(f"line {document.line}: {document.error}")
    return [document.value for document in documents]


def _is_history(document: Any) -> bool:
    return type(document) is list or bool(messages_field(document))


def _repair(history: Any, model: str | None, wire: str | None) -> Repair:
    try:
        request = read_request(history)
        if not any(map(is_message, objects(list(request.messages)))):
            raise UnreadableError("it holds no list of messages and no request body")
        return repair(request._replace(model=model or request.model), wire)
    except MALFORMED as error:
        raise UnreadableError(str(error)) from None


def _in_shape_of(given: Any, done: Repair) -> Any:
    field = None if given.__class__ is list else messages_field(given)
    return given | {field: done.messages} if field else done.messages


def _report(done: Repair, prefix: str) -> None:
    lines = [f"Mended: {fault}." for fault in done.mended]
    lines += [f"Not mended: {fault}." for fault in done.remaining]
    for line in lines or ["No fault was found."]:
        print(printable(prefix + line), file=sys.stderr)
