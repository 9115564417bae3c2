"""Where a table's header names a secret column: CSV, TSV, Markdown, a database shell's output."""

import re
from collections.abc import Iterator
from typing import Final

from .keys import SecretKeys
from .shapes import NOT_ASCII, QUOTE, Span

_DELIMITERS: Final = ",;\t|│"
_RULE: Final = re.compile(r"[ |:+=\u2500-\u257f-]+")
# A coding agent puts each line's number before it.
_NAME: Final = re.compile(r' *(?:\d+[→\t])?"?((?:[\w .#%/?-]|\([^()]*\)){0,60})"? *')
_NO_VALUE: Final = re.compile(r"(?i:null|none|true|false|yes|no|varchar|text|[tf-]|\\N)")
_CELL: Final = {
    delimiter: re.compile(rf'(?:\A|(?<=[{delimiter}]))(?: *"(?:[^"]|"")*+")?[^{delimiter}]*')
    for delimiter in _DELIMITERS
}


def column_hint(keys: SecretKeys) -> str:
    """Matches wherever a header, at any depth of JSON encoding, names a secret column."""
    name = f"(?i-u:{'|'.join(keys.endings)}){keys.or_own}"
    delimiter = rf"(?:{QUOTE})?(?:[,;\t]|\\+t| *(?:\||{NOT_ASCII}) *)(?:{QUOTE})?"
    row_below = rf"(?:{QUOTE})? *(?:\r?\n|(?:\\+r)?\\+n)(?:[^ \r\n\\]|\\+[\x22tu]| +[0-9])"
    return rf"(?:{name})(?:{delimiter}(?:[A-Za-z_\r\n]|\\+[rn])|{row_below})"


def secret_cells(text: str, keys: SecretKeys) -> Iterator[Span]:
    for delimiter in _DELIMITERS:
        if delimiter in text:
            yield from _secret_cells(text, delimiter, keys)


def _secret_cells(text: str, delimiter: str, keys: SecretKeys) -> Iterator[Span]:
    """A table starts where the number of delimiters changes, and ends at a line with none."""
    header: list[str] = []
    width = start = 0
    for line in text.splitlines(keepends=True):
        offset, start = start, start + len(line)
        if _RULE.fullmatch(line := line.rstrip("\r\n")):
            continue
        width_above, width = width, line.count(delimiter)
        if not width:
            header = []
        elif header and len(cells := [*_CELL[delimiter].finditer(line)]) == len(header):
            for column, cell in zip(header, cells, strict=True):
                value = cell[0].strip().removeprefix('"').removesuffix('"')
                if column and not _NO_VALUE.fullmatch(value) and keys.hides(column, value):
                    at = offset + line.index(value, cell.start())
                    yield at, at + len(value)
        elif width != width_above:
            header = _secret_columns(line, delimiter, keys) or header


def _secret_columns(line: str, delimiter: str, keys: SecretKeys) -> list[str]:
    """The name of each column that is secret and `""` for the others, if there is such a one."""
    if delimiter in ",;" and f"{delimiter} " in line:
        return []  # prose, or code
    cells = [_NAME.fullmatch(cell) for cell in line.split(delimiter)]
    names = [cell[1].strip() for cell in cells if cell]
    if len(names) < len(cells) or sum(name[:1].isalpha() for name in names) < 2:
        return []
    secret = [name if keys.guards(name) else "" for name in names]
    return secret if any(secret) else []
