"""Recognises the usual ways in which tools report a failure in their output's text."""

import re
from typing import Any, Final

from .documents import object_in, parsed
from .observed import ObservedCall

_MESSAGE: Final = re.compile(
    r"""\s*(?:
        (?i:(?:(?:tool|api|fatal|mcp)\ )?(?:error|exception|failed|failure)(?:\ -?\d+)?[:!]\s*\S)
      | (?i:\[error\]|<(?:tool_(?:use_|call_)?)?error>)
      | (?i:error\ (?:executing|calling|invoking|running|while|in\ tool)\b)
      | (?i:an?\ (?:unexpected\ )?error\ occurred\b)
      | (?i:tool\ (?:execution|call)\ failed\b)
      | (?i:(?:failed|unable)\ to\ [a-z])
      | [a-z]+_\w+\ failed:
      | (?:\w+\.)*[A-Z]\w*(?:Error|Exception)(?::\ |\()
      | Traceback\ \(most\ recent\ call\ last\):
    )""",
    re.VERBOSE,
)
_NO_ERROR: Final = re.compile(r"\s*\w+:\s*(?:none|null|false|0)\b", re.IGNORECASE)
_FAILURE_FIELD: Final = re.compile(r'"(?:is_?[eE]rror|errors?|status|success|ok)"\s*:')
_ERROR_FIELDS: Final = {"error", "errors", "message", "code", "detail", "details", "type"}
_LONGEST_ERROR_OBJECT: Final = 20_000

# A tool that returns a file's content can return anything, error messages included.
_FILE_TOOL: Final = re.compile(
    r"(?<![a-z])(?:read|cat|view|open|grep|tail|head|download|files?|logs?)(?![a-z])"
)
_FILE_ARGUMENT: Final = re.compile(
    r'"(?:\w*[pP]ath|file_?(?:[nN]ame)?)"\s*:|"(?:command|cmd)"\s*:\s*"(?:cat|tail|head|grep|rg) '
)
_CANNOT_READ: Final = re.compile(
    r"no such file|not found|not exist|permission denied|access denied|is a directory|ENOENT|EACCES"
    r"|(?:cannot|could not|failed to|unable to|error) (?:read|open)",
    re.IGNORECASE,
)


def shows_failure(call: ObservedCall, output: str, *, writes: bool) -> bool:
    """Whether the output is a failure's message, and no content that merely looks like one."""
    if not (_is_message(output) or _is_error_object(output)):
        return False
    if writes or not _returns_files(call):
        return True
    return "\n" not in output.strip() and _CANNOT_READ.search(output, 0, 500) is not None


def _is_message(output: str) -> bool:
    return _MESSAGE.match(output, 0, 200) is not None and not _NO_ERROR.match(output, 0, 200)


def _is_error_object(output: str) -> bool:
    if not output.startswith("{") or len(output) > _LONGEST_ERROR_OBJECT:
        return False
    if not _FAILURE_FIELD.search(output):
        return False
    fields: dict[str, Any] = object_in(parsed(output))
    if fields.get("isError") is True or fields.get("is_error") is True:
        return True
    # A record that merely has a status, such as a failed payment's, is data.
    rest = fields.keys() - _ERROR_FIELDS - {"status", "success", "ok"}
    said = fields.get("error") or fields.get("errors") or fields.get("status") == "error"
    refused = fields.get("success") is False or fields.get("ok") is False
    return bool(said and refused) or (bool(said or refused) and not rest)


def _returns_files(call: ObservedCall) -> bool:
    words = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", call.name).lower()
    return bool(_FILE_TOOL.search(words) or _FILE_ARGUMENT.search(call.arguments or "", 0, 2000))
