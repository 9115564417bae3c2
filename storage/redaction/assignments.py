"""Where text that is not JSON gives a key a value: `.env`, YAML, a form, a repr, XML, code."""

import re
from collections.abc import Iterator
from typing import Final

from .keys import SecretKeys, is_paired, is_password, normalised
from .shapes import QUOTE, SPACE, Span, is_literal

_KEY_END: Final = rf"(?:{QUOTE})?(?:(?:\]|%5[Dd])?(?:\[|%5[Bb])?[0-9]*(?:\]|%5[Dd])(?:{QUOTE})?)?"
"""What may close a key, as in `headers['key']`, `user[key]` and `keys[0]`."""
_ASSIGNED_VALUE: Final = rf"""(?x:
    {_KEY_END} (?:
        (?<=["']) [, ]+ (?:{QUOTE})? [Vv]alue (?:{QUOTE})? [ ]?[:=][ ]?
        | (?<=["']) (?P<comma> , ) {SPACE}* (?= b?{QUOTE} )
        | (?P<sign> [ \t]*[:=][ \t]* | [ ] )
    ) (?:
        b?(?P<quote> \\*+["'] ) (?P<quoted> (?: (?!(?P=quote)) (?:\\.|[^\n\\]) )*+ )
        | (?P<bare> (?: [^\s"'\\&,;()\[\]{{}}<>`=] [^\s"'\\&,;()\[\]{{}}<>`]*+ ) ) (?P<next> .? )
    ) )"""
_ELEMENT: Final = re.compile(
    r"<(?P<tag>[\w:.-]{1,80})(?: [^<>]*)?>\s*+(?:<!\[CDATA\[)?(?P<text>[^<]+?)(?:\]\]>)?"
    r"(?<!\s)\s*+</(?P=tag)>"
)
_NAME_BEFORE: Final = re.compile(r"(?:[Uu]nexpected )?[\w%\[\]-]{0,40}\Z")
_PAIR_IN_A_LIST: Final = re.compile(rf"[\[(,]{SPACE}*[\[(]{SPACE}*b?{QUOTE}\Z")
_PAIR_END: Final = re.compile(rf"{QUOTE}{SPACE}*[\])]")
_REST_OF_LINE: Final = re.compile(r"""[^\r\n"'\\]*""")
_MORE_WORDS: Final = re.compile(r"""(?: [^\s"'\\,;()\[\]{}<>`#=:|]++(?![=:]))*+""")
_ADVICE: Final = re.compile(
    r"(?i:must|should|cannot|please|click|too) .*|(?:The|An?|Optional) .*(?:\.|\bpassword\b.*)"
)
_NOT_VALUES: Final = {
    *("none", "null", "nil", "true", "false", "undefined", "required", "optional", "value"),
    *("str", "string", "bytes", "int", "bool", "secretstr", "bearer", "basic", "token"),
}
_VARIABLE: Final = re.compile(
    r"(?:[a-z_.]*[._])?(?:key|token|auth|cookies|creds|credentials?|value)(?:_[a-z_]+)?"
    r"|[a-z_]+\.[a-z_.]*(?:password|secret)"
)


class Assignments:
    def __init__(self, keys: SecretKeys) -> None:
        self._keys = keys
        names = "|".join([*keys.endings, *keys.doubtful, *keys.own])
        self._pattern = f"(?i:(?P<key>{names})){_ASSIGNED_VALUE}"
        self.hint = _hint(keys)
        """Matches wherever a key, in JSON or not, may hold a secret."""

    def spans(self, text: str) -> Iterator[Span]:
        resume, assignment = 0, re.compile(self._pattern)
        while match := assignment.search(text, resume):
            resume = match.end("key")
            if match["sign"] == " " and "--" not in text[max(0, resume - 60) : resume]:
                continue
            span = self._secret_of(match)
            if span is None:
                resume = max(resume, match.end("bare") - 40)
            elif is_literal(text[slice(*span)]):
                resume = span[1]
                yield span
        if "</" in text:
            for element in _ELEMENT.finditer(text):
                if self._keys.hides(element["tag"].rpartition(":")[2], element["text"]):
                    yield element.span("text")

    def _secret_of(self, match: re.Match[str]) -> Span | None:
        text, start = match.string, match.start()
        name = _NAME_BEFORE.search(text, max(0, start - 40), start)
        start = name.start() if name else start
        key, before = text[start : match.end("key")], text[max(0, start - 80) : start]
        if match["sign"] == " " and not key.lstrip("[").startswith("--"):
            return None
        if not self._keys.hides(key, match["quoted"] or match["bare"] or ""):
            return None
        line = before.rpartition("\n")[2]
        if match["quoted"] is None:
            return _bare_secret(match, key, line)
        is_in_string = (line + text[start : match.start("quote")]).count(match["quote"]) % 2
        if is_in_string and match["quoted"].startswith((")", ", ", " + ")):
            return None  # the quote ends a string, as in `input("Password: ")`
        if match["comma"]:
            listed = _PAIR_IN_A_LIST.search(before) and _PAIR_END.match(text, match.end())
            if not is_paired(key, match["quoted"], bool(listed)):
                return None
        return match.span("quoted")


def _bare_secret(match: re.Match[str], key: str, line: str) -> Span | None:
    """Tells `password=hunter2` from code and prose. `line` is what stands before the key."""
    text, sign, value, following = match.string, match["sign"] or "=", match["bare"], match["next"]
    start, end = match.span("bare")
    if normalised(key).endswith("cookie") and "=" in value:
        return start, _end_of(_REST_OF_LINE, text, start)
    is_code = following in ("(", "[") or normalised(value.rpartition(".")[2]) == normalised(key)
    if is_code or value.lower() in _NOT_VALUES:
        return None
    is_statement = sign == " = " and line.startswith("    ")
    if (is_statement or following in (",", ")")) and _VARIABLE.fullmatch(value):
        return None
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


def _hint(keys: SecretKeys) -> str:
    # Paging tokens fill API responses, so `page_token` and `next_token` must not be a hit.
    not_paging = "^.{0,3}|[^et_. -]|[^g]e|[^a]ge|[^p]age|[^x]t|[^e]xt|[^n]ext|[_. -][_. -]|[. ]"
    word_start = r"(?:^|[^A-Za-z_]|\\[nrt]|%5[Bb])"
    key = "|".join(
        [
            f"(?i-u:{'|'.join(ending for ending in keys.endings if ending != 'token')})",
            f"(?i:(?:{not_paging})[_-]?token)",
            f"{word_start}(?i-u:pin|otp|pass)",
            *(f"(?i:{name})" for name in keys.own),
        ]
    )
    follows = (
        rf"[_-]*{_KEY_END}(?:{SPACE}*[:=]|>|\\+u003e)|{QUOTE}(?:,{SPACE}*b?{QUOTE}|,? .?[Vv]alue)"
    )
    return "|".join(
        [
            rf"(?:{key})(?:{follows})",
            rf"--[A-Za-z0-9_-]*(?i:{'|'.join([*keys.endings, *keys.doubtful, *keys.own])}) [^ ]",
            rf"{word_start}(?i-u:card|number|pan|cc)(?:{follows})[^0-9]{{0,24}}[2-6][0-9 -]{{12}}",
        ]
    )
