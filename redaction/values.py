"""How much a value looks like a secret, judged by itself.

Every rule weighs this against its context: the clearer the context, the less the value must show.
"""

import re
from enum import IntEnum
from functools import lru_cache
from typing import Final

from .tokens import Span


class Look(IntEnum):
    PLACEHOLDER = 0
    """Stands for a secret or for none: `${TOKEN}`, `****`, `null`."""
    NAME = 1
    """Reads as code, a path or a sentence: `$TOKEN`, `self.token`, `./db.txt`."""
    WORD = 2
    """Could be anything: `swordfish`, `737`."""
    CHOSEN = 3
    """Like a password that a person chose: `hunter22`."""
    RANDOM = 4
    """Like a generated key."""


_ENDS_A_JSON_STRING: Final = r"""
    " (?: [\]}\s]* [,:] \s* (?: ["\[{] | (?:true|false|null|[-.0-9]+) \s* [,\]}] )
    | [\]}\s]+ \Z )"""
QUOTED: Final = rf"""(?:[bfru]|"")? (?!{_ENDS_A_JSON_STRING}) (?P<quote>["'`])
    (?P<json>(?=[{{\[]))? (?P<quoted> (?: (?(json)|(?!"[,:\]}}]))
        (?: (?!(?P=quote))[^\\\n] | \\. | (?P=quote)(?=[^\W_]) ) )*+ )
    (?: (?P=quote) | \\?\Z | (?<=[^\n]{{200}}) )"""
"""For a verbose pattern: a string in quotes. It may be cut short, or be long and never closed."""

_PLACEHOLDER: Final = re.compile(
    r"""(?isx) null | none | nil | true | false | undefined | str | string | your[ _-].* | arn:aws.*
    | [\W_]* | (?:[\w ]{0,20}[_-])?x{3,} | .*(?:\.\.\.|x{12})  # a mask
    | \W*(?:redacted|hidden|masked)\W*
    | .*REDACTED:[0-9a-f]{12}\].* | (?:basic|bearer)[ ]?(?:[<{$%].*|x+|xyz|token)?
    | .*\$\{\w+\}.* | \$\(.* | \$?\{\{.* | \{[a-z_.]+\[.* | %[sqv] | %\(\w+\)s  # a template
    | [\^~]?[0-9]+\.[0-9]+\.[0-9]+ | \d{4}-\d\d-\d\dT[\d:.+-]+Z?  # a version, or a time
    | (?=.*(?:pass|token|secret|key|credential)|.{150}) (?-i:[A-Z][a-z]+) (?:[ ][\w']+){2}
        (?:.*[.?]|.{130,})  # a sentence about a secret"""
)
_TEMPLATE: Final = re.compile(r"""(?:[\w :-]*+\{([^{}"]*)\})+[\w -]*|<([^<>]*)>""")
_IDENTIFIER: Final = re.compile(
    r"""(?sx) \w+://.* | [a-z0-9-]+:[a-z]*(?:[A-Z0-9]{1,4}[a-z]{2,})+[A-Z*]{0,3}  # an action
    | [\w.-]*(?:Key|Token|Secret|Credentials?|Error|Exception) | Test[A-Z]\S+ | (?:[a-z_]+\.){2,}\w+
    | [A-Z][A-Z0-9]*(?:_[A-Z0-9]{1,12}){2,} | -?0[xX][0-9a-fA-F]{1,8}[uUlL]* | \*?u?int[0-9]+
    | (?:[a-z]+\.)?[A-Z][a-z]+\[[A-Z][\w\[\] |,.]*\] | \w+Types? | object
    | .*(?:\\x[0-9a-f]{2}|\][{+*][0-9]?\W|\w(?:::|->|<<)\w).*  # bytes, a pattern, or code"""
)
"""Names whose parts could pass for random."""
_NAME: Final = re.compile(
    r"""(?x) (?:[.~]*/|[A-Z]:\\)[\w.~@/\\-]* | [\w./-]*\.[a-z]+ | [^@]+@[\w.-]+\.[a-z]+  # a place
    | \$[A-Z_][A-Z0-9_]* | \$[a-z_-]+ | %[A-Z_]+% | \*+[a-z_]+ | \$[0-9]
    | (?i:pass(?:w(?:or)?d|phrase)?|(?:my|some)?_?(?:token|key)|value|tiger|abc|foo|bar)
    | [a-z ]+[ ](?:password|token|key)\.?  # what manuals write
    | [A-Za-z_]+[0-9]?(?:\.[A-Za-z_]\w*)+ | [A-Z]+[0-9]?(?:_[A-Z]+[0-9]?)+  # a variable
    | \{"\w+":?
    | --[a-z-]+ | \#[0-9a-fA-F]{6} | \w+[ ]\|[ ]None | .*\[[^\]]*-[^\]]*\][+*?].*  # other code
    | (?:[a-z]+[_-])* (?i:sha|md|argon|pbkdf|utf|latin|base|oauth|ed|aes|rsa|[hre]s|x|v)
        -?[0-9][a-z0-9_-]*  # an algorithm, or a version
    | (?=[^0-9=]*\Z)(?=.*[ ]) .*\b(?i:the|an?|of|to|for|is|be|in|or|if|not|must|expected)\b.*"""
)
_CHOSEN: Final = re.compile(
    r"(?=.*[A-Za-z])(?=.*(?:[0-9]|!(?![rs]\Z)|\w[@#$%^&]\w))(?![0-9.T:-]+[A-Za-z]{1,2}\Z|[0-9]\*)\S{6,}"
)
_HEX: Final = re.compile(r"(?i)(?=.*[a-f])(?=.*[0-9])[0-9a-f-]{16,}")
_SHORT_WORDS: Final = re.compile(r"(?:[a-z0-9]{0,11}[_./:\\-])+[a-z0-9]{0,11}")
# The letters that commonly follow each letter, from a to z, in English words and in identifiers.
_FOLLOWERS: Final = (
    "bcdfgiklmnprstuvwxy aeijlorsuy acehiklorstuy adeilorsuy abcdefgilmnpqrstvwxy aefilortuy "
    "aeghilnorsu aeiortu abcdefglmnoprstvxz aeosu aeis adeilostuy abeilmopsu acdefgiklnopstuvy "
    "abcdfgijklmnoprstuvwx adehiloprstuy u acdefgiklmnoprstuvy acehiklmopstuwy acehilmoprstuy "
    "abcdefgilmnprst aeio adehinors aceipt elmnopst aeio"
)
_COMMON_PAIRS: Final = frozenset(
    first + second
    for first, followers in zip("abcdefghijklmnopqrstuvwxyz", _FOLLOWERS.split(), strict=True)
    for second in followers
)
_PAIR: Final = re.compile(r"(?=([A-Za-z][A-Za-z0-9]|[0-9][A-Za-z]))")
_NEW_WORD: Final = re.compile(r"(?<=[a-z])(?=[A-Z][a-z]{2})")
_GLIMPSE: Final = 800
_JUDGED: Final = 200
"""A longer value is judged by this many characters."""


def glimpse(pattern: re.Pattern[str], text: str, start: int) -> re.Match[str] | None:
    """Match no further than is needed to judge a value, which keeps the search linear."""
    return pattern.match(text, start, start + _GLIMPSE)


def in_full(match: re.Match[str], span: Span) -> Span:
    """The whole of a secret that `glimpse` may have cut short."""
    is_cut = match.endpos - 2 <= span[1] and match.endpos < len(match.string)
    if not is_cut or not (whole := match.re.match(match.string, match.pos)):
        return span
    return span[0], max(span[1], whole.end(whole.lastindex or 0))


def look_of(value: str) -> Look:
    return _look_of(value[:_JUDGED])


@lru_cache(1024)
def _look_of(value: str) -> Look:
    if _PLACEHOLDER.fullmatch(value):
        return Look.PLACEHOLDER
    if template := _TEMPLATE.fullmatch(value):
        inside = template[1] or template[2] or ""
        return Look.CHOSEN if _is_random(inside, shortest=6) else Look.PLACEHOLDER
    if _IDENTIFIER.fullmatch(value):
        return Look.NAME
    if _is_random(value, shortest=12):
        return Look.RANDOM
    if _NAME.fullmatch(value):
        return Look.NAME
    return Look.CHOSEN if _CHOSEN.fullmatch(value) else Look.WORD


def _is_random(value: str, shortest: int) -> bool:
    """Whether many neighbouring characters follow each other as they seldom do in words."""
    if len(value) < shortest or " " in value:
        return False
    if _HEX.fullmatch(value):
        return True
    if _SHORT_WORDS.fullmatch(value):
        return False
    pairs = _PAIR.findall(_NEW_WORD.sub(" ", value))
    odd = sum(p.lower() not in _COMMON_PAIRS or p[0].islower() > p[1].islower() for p in pairs)
    return odd >= max(shortest / 2.5, len(pairs) / 3)
