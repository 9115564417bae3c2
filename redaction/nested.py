"""An object or a list under a secret key, in text that is not JSON as a whole."""

import re
from typing import Final, NamedTuple

from .bare_values import INDENTED, LINE_NUMBER, LOCATION, NOT_VALUES, block_lines, indent_of
from .keys import SecretKeys
from .shapes import Span

_TOKEN: Final = re.compile(
    rf"""(?:\n{LINE_NUMBER}|[\s,])*+(?x:
        (?P<quote>["']) (?P<text> (?: (?!(?P=quote))[^\\\n] | \\. )*+ ) (?P=quote) (?P<colon>[ ]?:)?
        | (?P<name>[A-Za-z_]\w*+) :[ ]
        | (?P<number>[0-9]{{4,}}+) (?=[\s,\]}}])
        | (?P<open>[{{\[]) | (?P<close>[}}\]])
        | -?[0-9.]++ | [Tt]rue | [Ff]alse | null | None
    )"""
)
_YAML_ENTRY: Final = re.compile(
    r"""(?x) (?P<dash> -[ ]+ )? (?: ["']? (?P<name>[\w./-]+) ["']? : (?: [ ]+ | \Z ) )?
    (?: (?P<quote>["']) (?P<quoted>.*) (?P=quote) | (?P<bare> (?: [^ ] | [ ]++(?!\#) )*+ ) )"""
)
_NAME: Final = re.compile(r"[A-Za-z_. -]*")


class Nested(NamedTuple):
    secrets: list[Span]
    end: int


def in_brackets(text: str, start: int, key: str, keys: SecretKeys) -> Nested:
    """JSON or a repr, whose lines may be numbered. It ends at anything else, such as code."""
    secrets: list[Span] = []
    outer: list[tuple[str, str]] = []
    owner = ""
    while token := _TOKEN.match(text, start):
        start = token.end()
        if token["open"]:
            outer.append((key, owner))
            owner = keys.owner_within(key, owner) if token["open"] == "{" else owner
        elif token["close"]:
            key, owner = outer.pop()
            if not outer:
                break
        elif token["name"] or token["colon"]:
            key = token["name"] or token["text"]
        elif (value := token["text"] or token["number"]) and keys.hides(key, value, owner):
            secrets.append(token.span("text" if token["text"] else "number"))
    return Nested(secrets, start)


def in_yaml(text: str, start: int, key: str, line: str, keys: SecretKeys) -> Nested:
    """The lines from `start` that belong to the key. `line` is what stands before the key."""
    secrets: list[Span] = []
    outer = [(indent_of(line), key, "")]
    """The keys that enclose a line: each one's indent, its name and its owner."""
    for inner in INDENTED.finditer(text, start):
        entry = _YAML_ENTRY.match(text, *inner.span(2))
        if inner.start() < start or not entry or inner[2][:1] in ("", "#"):
            continue
        # A list may stand at its key's own indent.
        indent = len(inner[1]) + len(entry["dash"] or "")
        while outer and indent <= outer[-1][0]:
            outer.pop()
        if not outer or not (entry["name"] or entry["dash"]):
            break
        start, (_, name, owner) = inner.end(), outer[-1]
        if entry["name"]:
            name, owner = entry["name"], keys.owner_within(name, owner)
            outer.append((indent, name, owner))
        if keys.hides(name, entry["quoted"] or entry["bare"] or "", owner):
            if re.fullmatch("[|>][+-]?", entry["bare"] or ""):
                secrets += (block := [*block_lines(text, start, " " * indent)])
                start = block[-1][1] if block else start
            elif entry["quoted"] or _is_value(entry["bare"], listed=not entry["name"]):
                secrets.append(entry.span("quoted" if entry["quoted"] else "bare"))
    return Nested(secrets, start)


def _is_value(bare: str, *, listed: bool) -> bool:
    """Compose files and manifests list their secrets' names and paths under the same keys."""
    is_name = listed and _NAME.fullmatch(bare)
    return not (is_name or len(bare) < 4 or bare.lower() in NOT_VALUES or LOCATION.search(bare))
