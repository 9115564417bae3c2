"""Where a value with no quotes ends, and whether it is a secret at all."""

import re
from collections.abc import Iterator
from typing import Final

from .keys import is_password, normalised
from .shapes import Span, looks_random

_REST_OF_LINE: Final = re.compile(r"""[^\r\n"'\\]*""")
_MORE_WORDS: Final = re.compile(r"""(?: [^\s"'\\,;()\[\]{}<>`#=:|]++(?![=:]))*+""")
_ADVICE: Final = re.compile(
    r"(?i:must|should|cannot|please|click|too) .*|(?:The|An?|Optional) .*(?:\.|\bpassword\b.*)"
)
NOT_VALUES: Final = {
    *("none", "null", "nil", "true", "false", "undefined", "required", "optional", "value"),
    *("str", "string", "bytes", "int", "bool", "secretstr", "bearer", "basic", "token"),
}
_VARIABLE: Final = re.compile(
    r"(?:[a-z_.]*[._])?(?:key|token|auth|cookies|creds|credentials?|value)(?:_[a-z_]+)?"
    r"|[a-z_]+\.[a-z_.]*(?:password|secret)"
)
_CHOSEN: Final = re.compile(r"(?!(?i:sha|argon|pbkdf))[A-Za-z]{4,}[0-9]+[!?]?")
LOCATION: Final = re.compile(r"\A[./~$]|://|\.[A-Za-z]{1,5}\.?\Z")
# The last word of a line, with none of the marks of code, a query or a connection string.
_PUNCTUATED: Final = re.compile(
    r"""(?x) (?! [A-Za-z_][\w.]*[(\[] \S{0,200}[)\]][,;]? (?!\S) | \S{0,200}[&;,][\w%\[\].-]+= )
    [^\s"'`\\]{6,200} (?<![,;(\[{]) (?= [ ]+\# | [ ]*(?:[\r\n]|\\[rn]|\Z) )"""
)
LINE_NUMBER: Final = r" *[0-9]+[→\t]"
"""A coding agent puts one before each line that it reads."""
INDENTED: Final = re.compile(rf"(?:{LINE_NUMBER})?( *)([^\r\n]*)\r?\n?")


def is_next_word(match: re.Match[str], key: str) -> bool:
    """Whether only spaces tie the value to its key, as in prose, and the key is no `--option`."""
    return (match["sign"] or "=").isspace() and not key.lstrip("[").startswith("--")


def punctuated_secret(text: str, start: int, line: str) -> Span | None:
    """A generated password holds marks that end any other value: `k9&Tq(2v,x`."""
    word = _PUNCTUATED.match(text, start)
    if not word or re.search(r"[(\[{<]", line) or not re.search(r"[&,;()\[\]{}<>]", word[0]):
        return None
    return word.span() if re.search("[0-9]", word[0]) and re.search("[A-Za-z]", word[0]) else None


def indent_of(line: str) -> int:
    """Of the key before which `line` stands."""
    return len(re.sub(rf"\A{LINE_NUMBER}", "", line))


def begins_its_line(line: str) -> bool:
    return bool(re.fullmatch(rf"(?:{LINE_NUMBER})?[ -]*", line))


def block_lines(text: str, start: int, line: str) -> Iterator[Span]:
    """Of the YAML block that begins at `start`. `line` is what stands before its key."""
    indent = indent_of(line)
    for inner in INDENTED.finditer(text, start):
        if inner[2] and len(inner[1]) <= indent:
            return
        if inner[2]:
            yield inner.span(2)


def bare_secret(match: re.Match[str], key: str, line: str) -> Span | None:
    """Tells `password=hunter2` from code and prose. `line` is what stands before the key."""
    text, sign, value, following = match.string, match["sign"] or "=", match["bare"], match["next"]
    start, end = match.span("bare")
    if normalised(key).endswith("cookie") and "=" in value:
        return start, _end_of(_REST_OF_LINE, text, start)
    is_code = following in ("(", "[") or normalised(value.rpartition(".")[2]) == normalised(key)
    if is_code or value.lower() in NOT_VALUES:
        return None
    is_statement = sign == " = " and line.startswith("    ")
    if (is_statement or following in (",", ")")) and _VARIABLE.fullmatch(value):
        return None
    if is_next_word(match, key):
        is_secret = looks_random(value) or (is_password(key) and _CHOSEN.fullmatch(value))
        return (start, end) if is_secret and not LOCATION.search(value) else None
    if sign in ("=", " "):
        return None if value.startswith("-") else (start, end)
    has_digit = re.search(r"[0-9]", value)
    if is_password(key) and ":" in sign:
        # A passphrase has several words. Inside a sentence, a word with a digit is all of it.
        if not (has_digit and line.strip(" \t-")):
            end = _end_of(_MORE_WORDS, text, end)
        is_annotation = following in (",", ")") and re.fullmatch(r"(?:\w+\.)?[A-Z][A-Za-z]+", value)
        return None if is_annotation or _ADVICE.fullmatch(text, start, end) else (start, end)
    if has_digit:
        return (start, end) if len(value) >= 3 else None
    is_word = len(value) < (4 if is_password(key) else 16) or "." in value
    is_word |= not is_password(key) and bool(
        re.fullmatch(r"(?:[A-Z][a-z]{2,})+|[a-z]+(?:_[a-z]+)+", value)
    )
    return (start, end) if not is_word and following in ("", "\r", "\\") else None


def _end_of(pattern: re.Pattern[str], text: str, start: int) -> int:
    match = pattern.match(text, start)
    return match.end() if match else start
