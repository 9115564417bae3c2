"""A call and its result in one short line each, for lists that say what was done."""

import re
from contextlib import suppress
from typing import Any, Final, cast

import msgspec

from .wording import shorten

_LABEL_WIDTH: Final = 120
_GIST_WIDTH: Final = 200
_SCANNED: Final = 4000
"""How many characters are read at each end of a long error."""

# The arguments that say most about a call, the most telling first.
_TELLING: Final = (
    *("command", "cmd", "pattern", "query", "url", "file_path", "filePath", "absolute_path"),
    *("notebook_path", "path", "filename", "file", "expression", "sql", "to", "recipient"),
)
_DESCRIBING: Final = ("description", "title", "name", "summary", "subject")
_ID_NAME: Final = re.compile(r"(?:^|_)(?:id|ID)s?$|[a-z]I[dD]s?$")
_STRING_FIELD: Final = re.compile(r'"(\w{1,40})"\s*:\s*"((?:[^"\\]|\\.){0,300})')
_PATCHED_FILE: Final = re.compile(r"^\*\*\* (?:Add|Update|Delete) File: (.+)", re.MULTILINE)
_CHANGE_FOLDER: Final = re.compile(r"^cd \S+ *(?:&&|;) *")
_DEEP_PATH: Final = re.compile(r"(?:[A-Za-z]:)?(?:[/\\][^/\\\s]+){2,}((?:[/\\][^/\\\s]+){2})")

# What coding agents put around a command's output.
_WRAPPER_TAG: Final = re.compile(r"</?(?:tool_use_error|tool_error|error|persisted-output)>")
_HEADER_LINE: Final = re.compile(
    r"\s*(?:(?:Error: )?(?:Exit code:?|Process exited with code) (?P<code>-?\d+)"
    r"|(?:Chunk ID|Wall time|Original token count|Total output lines):? [^\n]*"
    r"|Script (?:completed|failed)|Output:)[ \t\r]*(?:\n|$)"
)
_LINE_NUMBER: Final = re.compile(r"^ *\d+(?:\t|→)", re.MULTILINE)
_ERROR_LINE: Final = re.compile(
    r"^\s*(?:FAILED|FAIL\b|ERROR\b|fatal:|panic:|[\w.]*(?:Error|Exception)\b)|\berror(?:\[\w+\])?:"
)
_ENVELOPE: Final = re.compile(r'\[?\s*\{\s*"(?:type|text|source|output)"')
_MESSAGE_FIELDS: Final = ("error", "message", "detail", "stderr", "output", "content", "text")


def call_label(tool: str, arguments: str | None) -> str:
    """The tool's name and its most telling argument, such as `Bash pytest -q` or `refund O-17`."""
    return f"{shorten(tool, 64) or 'call'} {telling_argument(arguments or '')}".rstrip()


def telling_argument(arguments: str) -> str:
    """`arguments` may be cut short, or be the free text that a custom tool takes."""
    value = parsed(arguments)
    if isinstance(value, str) and value.lstrip().startswith("{"):
        value = dict(_STRING_FIELD.findall(value[:_SCANNED]))
    if isinstance(value, dict):
        value = _most_telling(cast(dict[str, Any], value))
    text = _as_words(value)
    if "*** Begin Patch" in text[:200]:
        text = " ".join(map(_short_path, _PATCHED_FILE.findall(text))) or text
    return shorten(_short_path(_CHANGE_FOLDER.sub("", text)), _LABEL_WIDTH)


def _most_telling(arguments: dict[str, Any]) -> object:
    given = {name: value for name, value in arguments.items() if value not in (None, "", [], {})}
    identifiers = (name for name in given if _ID_NAME.search(name))
    for names in (_TELLING, identifiers, _DESCRIBING):
        for name in names:
            if name in given:
                return given[name]
    return [value for value in given.values() if isinstance(value, str | int | float)][:3] or given


def _as_words(value: object) -> str:
    match value:
        case str():
            return value
        case [str(), "-c" | "-lc" | "-Command", str(script)]:
            return script
        case list():
            return " ".join(map(_as_words, cast(list[object], value)[:20]))
        case _:
            return "" if value is None or value == {} else msgspec.json.encode(value).decode()


def _short_path(text: str) -> str:
    """The end of a long path says more than its start, which is all that a narrow column shows."""
    deep = _DEEP_PATH.fullmatch(text) if len(text) < _SCANNED else None
    return f"…{deep[1]}" if deep else text


def gist(text: str, *, failed: bool = False) -> str:
    """A result on one line, without a wrapper's header. A failure gives the line with its cause."""
    if text.startswith(("{", "[")) and (failed or _ENVELOPE.match(text)):
        text = _unwrapped(text, failed)
    if not failed:
        text = text[: _GIST_WIDTH * 4]
    elif len(text) > 2 * _SCANNED:
        text = f"{text[:_SCANNED]}\n{text[-_SCANNED:]}"
    text, start, exit_code = _WRAPPER_TAG.sub("", text), 0, "0"
    while header := _HEADER_LINE.match(text, start):
        start, exit_code = header.end(), header["code"] or exit_code
    body = text[start:]
    if failed:
        lines = [line for line in body.splitlines() if line.strip()]
        # A traceback or a test run ends with its cause. Other errors start with it.
        at = next((at for at in reversed(range(len(lines))) if _ERROR_LINE.search(lines[at])), 0)
        body = " ".join(lines[at : at + 5])
    else:
        body = _LINE_NUMBER.sub("", body)
    line = shorten(body, _GIST_WIDTH)
    return line if exit_code == "0" else f"exit {exit_code}{line and ': '}{line}"


def _unwrapped(text: str, failed: bool) -> str:
    """The message inside a JSON error, a command's envelope or a list of content blocks."""
    value = parsed(text)
    for _ in range(4):
        match value:
            case [{"type": "text" | "input_text"} as block, *_]:
                value = block.get("text")
            case [{"type": "image" | "input_image" | "document" as kind}, *_]:
                return f"({kind.removeprefix('input_')})"
            case {"output": str(output), "metadata": _}:
                value = output
            case dict() if failed:
                fields = cast(dict[str, Any], value)
                value = next(filter(None, map(fields.get, _MESSAGE_FIELDS)), None)
            case _:
                break
    return value if isinstance(value, str) else text


def parsed(text: str) -> Any:
    """The value that the text holds as JSON, or else the text itself."""
    with suppress(ValueError, RecursionError):
        return msgspec.json.decode(text)
    return text
