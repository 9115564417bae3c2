"""Secrets that can be told by the name of their key."""

import re
from collections.abc import Callable, Iterator
from typing import Final

from .shapes import QUOTE, SPACE, is_card_number, is_literal

# A key is secret if its name ends in one of these, whatever its case and separators.
_PASSWORDS: Final = ("password", "passwd", "pass phrase", "pass code", "pwd")
_ENDINGS: Final = (
    *_PASSWORDS,
    *("passwords", "password hash", "password confirmation", "secret", "secrets", "token"),
    *("api key", "api keys", "access key", "secret key", "private key", "signing key"),
    *("encryption key", "account key", "master key", "license key", "subscription key"),
    *("access tokens", "credential", "credentials", "authorization", "cookie", "cookies"),
    *("card number", "card num", "card no", "credit card", "cc number", "security code"),
    *("cvv", "cvv2", "cvc", "ssn", "social security number", "db pass"),
)
# These names have harmless uses too, so the value decides.
_DOUBTFUL: Final[dict[str, Callable[[str], object]]] = {
    **dict.fromkeys(("card", "number", "pan", "cc"), is_card_number),
    **dict.fromkeys(("pin", "otp"), re.compile(r"[0-9]{4,8}").fullmatch),
    "pass": re.compile(r"(?![0-9.]+\Z)\S{6,}").fullmatch,
}
_SHORT_NAMES: Final = ("pin", "otp", "pass")
_HARMLESS_TOKENS: Final = (
    *("page", "next", "pagination", "continuation", "sync", "idempotency", "cancellation"),
    *("max", "per", "first", "eos", "bos", "pad", "unk", "stop", "unexpected"),
)
_HARMLESS: Final = (*(f"{kind}token" for kind in _HARMLESS_TOKENS), "oldpwd")
_NOT_VALUES: Final = {
    *("none", "null", "nil", "true", "false", "undefined", "required", "optional"),
    *("str", "string", "bytes", "int", "bool", "secretstr", "bearer", "basic", "token"),
}

_ASSIGNED_VALUE: Final = r"""(?x:
    \\*["']? (?P<sign> [ \t]*[:=][ \t]* | [ ] ) (?:
        b?(?P<quote> \\*+["'] ) (?P<quoted> (?: (?!(?P=quote)) (?:\\.|[^\n\\]) )*+ )
        | (?P<bare> (?: [^\s"'\\&,;()\[\]{}<>`=] [^\s"'\\&,;()\[\]{}<>`]*+ ) ) (?P<next> .? )
    ) )"""
_NAME_BEFORE: Final = re.compile(r"(?:[Uu]nexpected )?[\w-]{0,40}\Z")
_REST_OF_LINE: Final = re.compile(r"""[^\r\n"'\\]*""")


def normalised(key: str) -> str:
    return re.sub(r"[\W_]+", "", key).lower()


def guards_only(key: str, value: str) -> bool:
    """Whether the key, though not secret in itself, is so with this value."""
    test = _DOUBTFUL.get(key.lower())
    return bool(test and test(value))


class SecretKeys:
    def __init__(self, extra: frozenset[str]) -> None:
        self._extra = {normalised(key) for key in extra} - {""}
        self._endings = tuple(map(normalised, _ENDINGS))
        own = ["[_. -]*".join(name) for name in sorted(self._extra)]
        endings = [ending.replace(" ", "[_. -]?") for ending in _ENDINGS]
        self._assignment = (
            f"(?i:(?P<key>{'|'.join([*endings, *_SHORT_NAMES, *own])})){_ASSIGNED_VALUE}"
        )
        self.hint = _hint(endings, own)

    def guards(self, key: str) -> bool:
        """Whether what lies under this key is secret."""
        name = normalised(key)
        if name in self._extra:
            return True
        return name.endswith(self._endings) and not name.endswith(_HARMLESS) and key != "PWD"

    def assignments(self, text: str) -> Iterator[tuple[int, int]]:
        """Where text that is not JSON gives a secret key a value: `.env`, YAML, a URL, a repr."""
        resume, assignment = 0, re.compile(self._assignment)
        while match := assignment.search(text, resume):
            resume = match.end("key")
            if match["sign"] == " " and "--" not in text[max(0, resume - 60) : resume]:
                continue
            before = _NAME_BEFORE.search(text, max(0, match.start() - 40), match.start())
            key = (before[0] if before else "") + match["key"]
            is_secret = self.guards(key) or guards_only(key, match["quoted"] or match["bare"] or "")
            if not is_secret or (match["sign"] == " " and not key.startswith("--")):
                continue
            if match["quoted"] is not None:
                start, end = match.span("quoted")
            elif normalised(key).endswith("cookie") and "=" in match["bare"]:
                line = _REST_OF_LINE.match(text, match.start("bare"))
                start, end = line.span() if line else match.span("bare")
            elif _is_bare_secret(key, match["sign"], match["bare"], match["next"]):
                start, end = match.span("bare")
            else:
                resume = max(resume, match.end("bare") - 40)
                continue
            if is_literal(text[start:end]):
                resume = end
                yield start, end


def _is_bare_secret(key: str, sign: str, value: str, following: str) -> bool:
    """Tells `password=hunter2` from source code and prose, such as `password: str`."""
    is_code = following in ("(", "[") or normalised(value.rpartition(".")[2]) == normalised(key)
    if is_code or value.lower() in _NOT_VALUES:
        return False
    if sign in ("=", " "):
        return not value.startswith("-")
    if re.search(r"[0-9]", value):
        return len(value) >= 3
    is_password = normalised(key).endswith(tuple(map(normalised, _PASSWORDS)))
    is_word = len(value) < (4 if is_password else 16) or "." in value
    is_word |= not is_password and bool(
        re.fullmatch(r"(?:[A-Z][a-z]{2,})+|[a-z]+(?:_[a-z]+)+", value)
    )
    return not is_word and following in ("", "\r", "\\")


def _hint(endings: list[str], own: list[str]) -> str:
    # Paging tokens fill API responses, so `page_token` and `next_token` must not be a hit.
    not_paging = "^.{0,3}|[^et_. -]|[^g]e|[^a]ge|[^p]age|[^x]t|[^e]xt|[^n]ext|[_. -][_. -]|[. ]"
    ascii_names = "|".join(ending for ending in endings if ending != "token")
    short_names = "|".join(_SHORT_NAMES)
    key = "|".join(
        [
            f"(?i-u:{ascii_names})",
            f"(?i:(?:{not_paging})[_-]?token)",
            rf"(?:^|[^A-Za-z]|\\[nrt])(?i-u:{short_names})",
            *(f"(?i:{name})" for name in own),
        ]
    )
    value = rf"""(?:b?{QUOTE}|[^ "]*[0-9=]|[^ ",;()]{{4}})"""
    return "|".join(
        [
            rf"(?:{key})(?:[_-]*{QUOTE}{SPACE}*[:=]|=[^ =]|{SPACE}*[:=]{SPACE}*{value})",
            rf"(?:{key}){QUOTE},{SPACE}*{QUOTE}[Vv]alue",
            rf"--[A-Za-z-]*(?i:{'|'.join([*endings, short_names, *own])}) [^ ]",
            rf"{QUOTE}(?i-u:card|number|pan|cc){QUOTE}{SPACE}*:{SPACE}*(?:{QUOTE})?"
            r"[2-6][0-9 -]{12}",
        ]
    )
