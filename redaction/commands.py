"""Passwords that a command takes from a pipe or a short option, which by itself says nothing."""

import re
from collections.abc import Iterator
from typing import Final

from .shapes import QUOTE, SPACE, Shape, is_literal

_BEFORE_THE_PASSWORD: Final = {
    r"(?:mysql|mariadb)[a-z-]{0,12}": "-p",
    r"(?:docker|podman|registry|az) login|mongo(?:sh|dump|restore)?": "-p ",
    r"redis-cli": "-a ",
    r"sqlcmd": "-P ",
}
_WORD: Final = r"""["']?((?<=")[^"\n]+|(?<=')[^'\n]+|[^\s"'\\;|&`-][^\s"'\\;|&`]*)"""
_READS_A_SECRET: Final = r"(?:gh secret set|[^\n|;&]{1,300}--password-stdin)"
_NO_PORTS: Final = r"(?![0-9]+:[0-9])"
_ARGUMENT_LIST: Final = re.compile(r'\[\s*+"([\w./-]++(?:",\s*+"[^"\\]*+)++)"')


def _hint(pattern: str) -> str:
    """The words may also be the items of a JSON list."""
    return pattern.replace(" ", rf"(?: |{QUOTE},{SPACE}*{QUOTE})")


def _is_literal_cookie(cookies: str) -> bool:
    return is_literal(cookies.partition("=")[2])


COMMANDS: Final = (
    *(
        Shape(
            _hint(rf"(?:{command})(?: [!#-~]+)? -"),
            rf"(?:{command})(?: [^\s|;&]++){{0,20}}? {option}{_NO_PORTS}{_WORD}",
            is_literal,
        )
        for command, option in _BEFORE_THE_PASSWORD.items()
    ),
    Shape(_hint("sshpass -p"), rf"sshpass -p ?{_WORD}", is_literal),
    Shape(
        _hint("gh secret set"),
        rf"gh secret set(?: [^\s|;&]++){{0,20}}? (?:-b ?|--body[ =]){_WORD}",
        is_literal,
    ),
    Shape(
        _hint("gh secret set|--password-stdin"),
        rf"""(?:echo(?: -n)?|printf(?: ["']?%s["']?)?) {_WORD}["']? ?\| ?{_READS_A_SECRET}""",
        is_literal,
    ),
    Shape(
        _hint(rf" -b (?:{QUOTE})?[A-Za-z0-9_.-]+="),
        rf"""curl [^\n]{{0,500}}?(?<= )-b (?=["']?[\w.-]+=){_WORD}""",
        _is_literal_cookie,
    ),
    Shape(
        _hint(rf" (?:-u|--user) (?:{QUOTE})?[A-Za-z0-9_.@-]+:"),
        r"""curl [^\n]{0,500}?(?<= )(?:-u|--user) ["']?[\w.@-]+:([^\s"'\\]+)""",
        is_literal,
    ),
)


def passwords_in_argument_lists(text: str) -> Iterator[str]:
    """Of the commands that JSON text gives as lists: `["curl", "-u", "ann:secret"]`."""
    for words in _ARGUMENT_LIST.findall(text) if '"-' in text else ():
        line = re.sub(r'",\s*"', " ", words)
        for shape in COMMANDS:
            yield from filter(shape.confirms, re.findall(shape.pattern, line))
