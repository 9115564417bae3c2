"""Where text that is not JSON gives a key a value: `.env`, YAML, a form, a repr, XML, code."""

import re
from collections.abc import Iterable, Iterator
from typing import Final

from .bare_values import bare_secret, begins_its_line, block_lines, is_next_word, punctuated_secret
from .colours import COLOUR_START
from .keys import STAGE, SecretKeys, is_paired
from .nested import Nested, in_brackets, in_yaml
from .shapes import NOT_ASCII, QUOTE, SPACE, Span, is_literal, looks_random

_KEY_END: Final = rf"(?:{QUOTE})?(?:(?:\]|%5[Dd])?(?:\[|%5[Bb])?[0-9]*(?:\]|%5[Dd])(?:{QUOTE})?)?"
"""What may close a key, as in `headers['key']`, `user[key]` and `keys[0]`."""
_GAP: Final = r"(?:[^0-9A-Za-z]|\\[nrt]|b|CDATA)*"
_NEXT_LINE: Final = r"\r?\n[ \t0-9→]{0,80}"
_ASSIGNED_VALUE: Final = rf"""(?x:
    {_KEY_END} (?:
        (?: (?<=["']) [, ]+ | ,? {_NEXT_LINE} ) (?:{QUOTE})? [Vv]alue (?:{QUOTE})? [ ]?[:=][ ]?
        | (?<=["']) (?P<comma> , ) {SPACE}* (?= b?{QUOTE} )
        | : [ ] [\w\[\].]{{1,30}} (?: [ ]\|[ ]None )? [ ]=[ ] (?= ["'] )
        | (?P<sign> [ \t]* (?: := | => | [:=] ) [ \t]* | [ ]{{1,40}}+ )
    ) (?:
        b?(?P<quote> \\*+["'] ) (?P<quoted> (?: (?!(?P=quote)) (?:\\.|[^\n\\]) )*+ )
        | (?P<block> [|>][+-]? \r?\n )
        | (?P<below> \r?\n )
        | (?P<mark> (?= [&,;()\[\]{{}}<>] ) )
        | (?P<bare> (?: [^\s"'\\&,;()\[\]{{}}<>`=] [^\s"'\\&,;()\[\]{{}}<>`]*+ ) ) (?P<next> .? )
    ) )"""
_ELEMENT: Final = re.compile(
    r"<(?P<tag>[\w:.-]{1,80})(?: [^<>]*)?>\s*+(?:<!\[CDATA\[)?(?P<text>[^<]+?)(?:\]\]>)?"
    r"(?<!\s)\s*+</(?P=tag)>"
)
_NAME_BEFORE: Final = re.compile(r"(?:[Uu]nexpected )?[\w%\[\]-]{0,40}\Z")
_PAIR_IN_A_LIST: Final = re.compile(rf"[\[(,]{SPACE}*[\[(]{SPACE}*b?{QUOTE}\Z")
_PAIR_END: Final = re.compile(rf"{QUOTE}{SPACE}*[\])]")


class Assignments:
    def __init__(self, keys: SecretKeys) -> None:
        self._keys = keys
        names = "|".join([*keys.endings, *keys.doubtful, *keys.own])
        self._pattern = f"(?P<key>(?i:{names}){STAGE}?|_KEY){_ASSIGNED_VALUE}"
        self._lowered_names = f"{names}|_key".lower()
        self.hint = _hint(keys)
        """Matches wherever a key, in JSON or not, may hold a secret."""

    def spans(self, text: str) -> Iterator[Span]:
        resume, nested_until, assignment = 0, 0, re.compile(self._pattern)
        # `re` finds the names several times faster if it need not ignore their case.
        names, lowered = re.compile(self._lowered_names), text.replace("İ", "I").lower()
        while name := names.search(lowered, resume):
            if not (match := assignment.match(text, name.start())):
                resume = name.start() + 1
                continue
            resume = max(match.end("key"), match.end("bare") - 40)
            key, before = _key_of(match)
            if match.start() >= nested_until and (nested := self._nested(match, key, before)):
                yield from nested.secrets
                nested_until = nested.end
            for start, end in self._secrets_of(match, key, before):
                if is_literal(text[start:end]):
                    resume = end
                    yield start, end
        if "</" in text:
            for element in _ELEMENT.finditer(text):
                if self._keys.hides(element["tag"].rpartition(":")[2], element["text"]):
                    yield element.span("text")

    def _nested(self, match: re.Match[str], key: str, before: str) -> Nested | None:
        text, end, sign = match.string, match.end(), (match["sign"] or "").strip()
        if not (sign and self._keys.guards(key)):
            return None
        if match["mark"] is not None and text[end] in "{[":
            return in_brackets(text, end, key, self._keys)
        line = before.rpartition("\n")[2]
        is_yaml = match["below"] and sign == ":" and begins_its_line(line)
        return in_yaml(text, end, key, line, self._keys) if is_yaml else None

    def _secrets_of(self, match: re.Match[str], key: str, before: str) -> Iterable[Span]:
        text = match.string
        value = match["quoted"] or match["bare"] or "a value"
        if match["below"] or not self._keys.hides(key, value):
            return ()
        line = before.rpartition("\n")[2]
        if match["block"]:
            return block_lines(text, match.end(), line)
        if match["quoted"] is not None:
            span = _quoted_secret(match, key, before)
        else:
            is_assigned = not (match["sign"] or "=").isspace()
            value_start = max(match.start("bare"), match.start("mark"))
            span = punctuated_secret(text, value_start, line) if is_assigned else None
            span = span or (bare_secret(match, key, line) if match["bare"] else None)
        return [span] if span else ()


def _key_of(match: re.Match[str]) -> tuple[str, str]:
    """The whole key, of which the match has only the ending, and the text before it."""
    text, start = match.string, match.start()
    name = _NAME_BEFORE.search(text, max(0, start - 40), start)
    start = name.start() if name else start
    return text[start : match.end("key")], text[max(0, start - 80) : start]


def _quoted_secret(match: re.Match[str], key: str, before: str) -> Span | None:
    text, value, line = match.string, match["quoted"], before.rpartition("\n")[2]
    if is_next_word(match, key):
        return match.span("quoted") if looks_random(value) and " " not in value else None
    up_to_value = line + text[match.end("key") - len(key) : match.start("quote")]
    if up_to_value.count(match["quote"]) % 2 and value.startswith((")", ", ", " + ")):
        return None  # the quote ends a string, as in `input("Password: ")`
    if match["comma"]:
        listed = _PAIR_IN_A_LIST.search(before) and _PAIR_END.match(text, match.end())
        if not is_paired(key, value, bool(listed)):
            return None
    return match.span("quoted")


def _hint(keys: SecretKeys) -> str:
    # Paging tokens fill API responses, so `page_token` and `next_token` must not be a hit.
    not_paging = "^.{0,3}|[^et_. -]|[^g]e|[^a]ge|[^p]age|[^x]t|[^e]xt|[^n]ext|[_. -][_. -]|[. ]"
    word_start = r"(?:^|[^A-Za-z_]|\\[nrt]|%5[Bb])"
    own = keys.or_own
    key = "|".join(
        [
            f"(?i-u:{'|'.join(ending for ending in keys.endings if ending != 'token')})",
            f"(?i:{not_paging})[_-]?(?i-u:token)",
            f"{word_start}(?i-u:pin|otp|pass){own}",
        ]
    )
    labels = rf"(?:{QUOTE})?(?:,|{SPACE}|[0-9]|{NOT_ASCII})+(?:{QUOTE})?[Vv]alue(?:{QUOTE})? ?[:=]"
    follows = (
        rf"[_-]*{_KEY_END}(?:{SPACE}*[:=]|>|\\+u003e|{COLOUR_START})"
        rf"|{QUOTE},{SPACE}*b?{QUOTE}|{labels}"
    )
    random = r"[!#-\[\]-~]*(?:[A-Za-z][0-9]|[0-9][A-Za-z])"
    return "|".join(
        [
            rf"(?:{key}){STAGE}?(?:{follows}| +(?:{QUOTE})?{random})",
            rf"(?:_KEY|{word_start}(?i-u:auth))(?:{follows}|{SPACE})(?:{SPACE}|{QUOTE}|[=>])*{random}",
            rf"--[A-Za-z0-9_-]*(?:(?i-u:{'|'.join([*keys.endings, *keys.doubtful])}){own}) [^ ]",
            rf"{word_start}(?i-u:card|number|pan|cc)(?:{follows}){_GAP}[2-6][0-9 -]{{12}}",
        ]
    )
