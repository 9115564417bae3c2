"""What a name says about its value, in any case and with any separators."""

import re
import string
from collections.abc import Iterable
from functools import lru_cache
from typing import Final, Literal, NamedTuple

from .rules import normalised
from .tokens import Span
from .values import Look, look_of

PASSWORDS: Final = ("password", "passwort", "passwd", "pass phrase", "pass code", "pwd")
PASSWORD_SETTINGS: Final = "(?:require|store|key)pass|(?:root|bind)pw|masterauth"
"""Servers and tools spell these as one word."""
_KEYS: Final = "api access secret private signing encryption account master license subscription"
# The value of a name that ends in one of these is a secret, whatever it looks like.
SECRETS: Final = (
    *PASSWORDS,
    *(f"{kind} key" for kind in _KEYS.split()),
    *(
        "secret",
        "secret string",
        "token",
        "credential",
        "authorization",
        "cookie",
        "honeycomb team",
    ),
    *("card num", "card number", "card no", "credit card", "cc num", "cc number", "security code"),
    *("cvv", "cvc", "ssn", "social security number", "primary account number"),
    *("seed phrase", "recovery phrase", "mnemonic", "recovery code", "backup code"),
)
# These words have harmless uses too, so the value must look like a secret.
DOUBTFUL: Final = (
    *("key", "auth", "pass", "pw", "pat", "psk", "salt", "pepper", "cred", "bearer", "plaintext"),
    *("sessionid", "sessid", "jwt", "totp", "hmac", "login"),
)
CODES: Final = ("pin", "otp")
# These may follow a secret word and leave its meaning as it is: `DB_PASSWORD_PROD`.
SUFFIX: Final = (
    "prod|production|staging|dev|test|live|old|new|current|b|base|hash|confirm|confirmation"
    "|value|data|[0-9]"
)
_SUFFIXES: Final = re.compile(rf"(?: (?:{SUFFIX})[0-9]*)+\Z")
_HARMLESS: Final = re.compile(
    r"\b(?:page|next|pagination|continuation|sync|idempotency|cancell?ation|max|per|first|last|has"
    r"|eos|bos|pad|unk|sep|cls|mask|stop|start|end|input|output|client request|change|unexpected"
    r"|pub|public|public key|publishable|cache|partition|sort|object|row|foreign|dedup\w*|routing"
    r"|recv|creation|purchase|host|site|fencing|resume) ?(?:token|key)s?\Z"
    r"|\bhas \w+\Z|\bno ?password\Z"
    r"|(?:by|com)pass\Z|\b(?<!access )(?<!api )(?<!auth )tokens\Z"
)
_DESCRIBING: Final = re.compile(
    r"(?:\b(?:id|ref|at|in|dir|by)|name|arn|url|uri|path|file|type|kind|role|description|title"
    r"|documentation|user|status|reason|error|message|amount|currency|scope|brand|last 4|format"
    r"|mode|method|version|fingerprint|digest|checksum|etag|policy|algorithm|alg|prefix|pattern"
    r"|created|updated|expires|expiry|date|time|length|region|provider|host|port|shape|email|max"
    r"|min|sha(?: [0-9]+)?|location|integrity|license|resolved|source|target|operation"
    r"|required|json|yaml|txt|expiration)s?\Z"
)
_WORD: Final = re.compile(r"[A-Z]{2,}s(?![a-z])|[A-Z]+(?![a-z])|[A-Z]?[^\W\dA-Z_]+|[0-9]+")
_ESCAPED_BRACKET: Final = re.compile("%5[BDbd]")
_IDENTIFIER: Final = re.compile(r"[0-9a-f-]+|[a-z0-9_-]{3,}/.*|.*[:.#\\].*")
_CODE: Final = re.compile(r"[0-9]{4,8}")
_SETTING: Final = re.compile(
    "(?i)approved|declined|denied|granted|pending|failed|include|omit|same-origin|read|write"
)

LINE_NUMBER: Final = r"(?: *[0-9]+[→\t]|(?:[\w./-]{1,200}\.\w{1,8}[:-])?[0-9]+[:-])"
"""A coding agent puts one before each line that it reads. `grep -n` may add the file's name."""
_LINE_START: Final = re.compile(rf"{LINE_NUMBER}?[ \t+-]*[\"'\[]?")
_NAME_CHARACTERS: Final = string.ascii_letters + string.digits + "_.%-"
_NAME_END: Final = re.compile(r"(?:[\w-]|%5[BD]|\.(?=\w)|\[[0-9]+\]| [0-9](?=:)){0,80}+")
_NAMESPACE: Final = re.compile(r"[A-Za-z0-9]::\Z")
_LOOK_BACK: Final = 160


def any_of(phrases: Iterable[str]) -> str:
    return "|".join(phrase.replace(" ", "[_. -]?") for phrase in phrases)


# A word in front, as in `next token`, may make the name harmless.
_SECRET_WORD: Final = "(?:next|page|unexpected|public) (?:token|key)|" + any_of(
    sorted((*SECRETS, *DOUBTFUL, *CODES), key=len, reverse=True)
)
_ENDS_IN_PASSWORD: Final = re.compile(
    rf"(?:{any_of(PASSWORDS)}|\w pass|\w pw|{PASSWORD_SETTINGS})s?\Z"
)
_ENDS_IN_SECRET: Final = re.compile(rf"(?:{any_of(SECRETS)})s?\Z")
_HAS_PASSWORD: Final = re.compile(rf"{any_of(PASSWORDS)}|(?:secret|pass|pw|psk)\b")
_HAS_DOUBTFUL: Final = re.compile(
    rf"(?:{any_of(SECRETS)}|key|auth|sessionid|sessid|\b(?:{any_of(DOUBTFUL)}))s?\b"
)


class Name(NamedTuple):
    words: str
    """In lower case, with spaces between them."""
    kind: Literal["own", "password", "secret", "code", "doubtful"]
    """`own` is a name that the user listed, and `code` one such as `pin`."""
    needs: Look
    """The least that its value must show."""

    @property
    def is_certain(self) -> bool:
        return self.needs is Look.NAME

    def hides(self, value: str, at_least: Look = Look.NAME) -> bool:
        """Whether this value of the name is secret. `at_least` is what the syntax asks of it."""
        if self.kind == "code":
            return bool(_CODE.fullmatch(value))
        if look_of(value) < max(self.needs, at_least):
            return False
        if self.words.endswith(("token", "cookie")) and value.isdigit() and len(value) < 6:
            return False  # a constant of a parser or a protocol
        if self.words in ("key", "keys", "login") and _IDENTIFIER.fullmatch(value):
            return False  # the key of a row or a file
        if self.words == "pass" and re.match("test_[a-z]", value):
            return False  # a test that passed
        if at_least > Look.NAME or (self.kind == "secret" and value != "secret"):
            is_own_name = normalised(self.words).endswith(normalised(value[:80]))
            return not (is_own_name or _SETTING.fullmatch(value))
        return True


class Mention(NamedTuple):
    """A name, where it stands in a text."""

    name: Name
    text: str
    start: int
    end: int
    before: str
    """Its line up to there, or the end of that."""

    @property
    def starts_line(self) -> bool:
        return bool(_LINE_START.fullmatch(self.before))

    def hides(self, value: Span, at_least: Look = Look.NAME) -> bool:
        return self.name.hides(self.text[value[0] : value[1]], at_least)


class Names:
    """The default names, with those that the user added and less those that the user keeps."""

    def __init__(self, own: frozenset[str], kept: frozenset[str]) -> None:
        self._own = {normalised(name) for name in own} - {""}
        self._kept = {normalised(name) for name in kept} - self._own
        own_words = ["[_. -]?".join(name) for name in sorted(self._own)]
        self.word = re.compile("|".join([*own_words, _SECRET_WORD]))
        """Finds, in lower case text, the names that are worth reading."""
        # The scanner sees any other character as `?`, as bytes or as an escape.
        self.own_triggers = tuple("(?i)" + re.sub(r"[^ -~]", ".{1,12}", w) for w in own_words)
        self.read = lru_cache(4096)(self._read)

    def mention_at(self, text: str, word: Span) -> tuple[int, Mention | None]:
        """Where the name that holds this word ends, and the name if it says anything."""
        line = text[max(word[0] - _LOOK_BACK, 0) : word[0]].rpartition("\n")[2]
        before = line.rstrip(_NAME_CHARACTERS)
        rest = _NAME_END.match(text, word[1])
        start, end = word[0] - len(line) + len(before), rest.end() if rest else word[1]
        # `AWS::IAM::AccessKey` is a type.
        name = None if _NAMESPACE.search(before[-4:]) else self.read(text[start:end])
        return end, name and Mention(name, text, start, end, before)

    def is_kept(self, name: str) -> bool:
        return normalised(name) in self._kept

    def _read(self, name: str) -> Name | None:
        """What the name says, or `None` if it says nothing of a secret."""
        name = _ESCAPED_BRACKET.sub("[", name)
        # In `card[number]` and `user.password`, the last part is a name too.
        last = re.split(r"[\[.]", name.rstrip("[]0123456789"))[-1]
        spellings, words = {normalised(name), normalised(last)}, words_of(name)
        if spellings & self._own:
            return Name(words, "own", Look.NAME)
        stem = _SUFFIXES.sub("", words)
        is_blob = len(name) > 40 and look_of(name) is Look.RANDOM
        if is_blob or spellings & self._kept or _HARMLESS.search(stem):
            return None
        if name in ("PWD", "OLDPWD"):  # a shell's folder, or a password in ODBC
            return Name(stem, "password", Look.WORD)
        if _ENDS_IN_PASSWORD.search(stem):
            is_short = stem.endswith((" pass", " pw")) and not name.isupper() and "db" not in stem
            return Name(stem, "password", Look.CHOSEN if is_short else Look.NAME)
        if _ENDS_IN_SECRET.search(stem):
            return Name(stem, "secret", Look.NAME)
        if stem.removesuffix(" code").rpartition(" ")[2] in CODES:
            return Name(stem, "code", Look.WORD)
        if stem.endswith("secret id"):  # a name in most services, and a password in Vault
            return Name(stem, "doubtful", Look.RANDOM)
        if describes(stem):
            return None
        if _HAS_PASSWORD.search(stem):
            return Name(stem, "doubtful", Look.CHOSEN)
        return Name(stem, "doubtful", Look.RANDOM) if _HAS_DOUBTFUL.search(stem) else None


def words_of(name: str) -> str:
    return " ".join(_WORD.findall(name)).lower()


@lru_cache(1024)
def describes(name: str) -> bool:
    """Whether a field of this name describes a secret, as its type or its ID does."""
    return bool(_DESCRIBING.search(words_of(name)))
