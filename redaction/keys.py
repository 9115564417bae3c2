"""Secrets that can be told by the name of their key."""

import re
from collections.abc import Callable
from functools import lru_cache
from typing import Final

from .shapes import is_card_number, is_literal, looks_random

# A key is secret if its name ends in one of these, whatever its case and separators.
_PASSWORDS: Final = ("password", "passwd", "pass phrase", "pass code", "pwd")
_ENDINGS: Final = (
    *_PASSWORDS,
    *("passwords", "password hash", "password confirmation", "secret", "secrets", "token"),
    *("api key", "api keys", "access key", "secret key", "private key", "signing key"),
    *("encryption key", "account key", "master key", "license key", "subscription key"),
    *("access tokens", "credential", "credentials", "authorization", "cookie", "cookies"),
    *("card number", "card num", "card no", "credit card", "cc number", "security code"),
    *("cvv", "cvv2", "cvc", "cvc2", "card pin", "cc num", "ssn", "social security number"),
    *("primary account number", "db pass", "secret key base", "password1", "password2"),
    *("secret string", "secret value", "client key data"),
)
STAGE: Final = r"(?:[_.-]?(?i:prod|production|staging|dev|test|live|old|new|b64|base64)|_[0-9])"
"""What may follow such an ending: `DB_PASSWORD_PROD`."""
# These names have harmless uses too, so the value decides.
_DOUBTFUL: Final[dict[str, Callable[[str], object]]] = {
    **dict.fromkeys(("card", "number", "pan", "cc"), is_card_number),
    **dict.fromkeys(("pin", "otp"), re.compile(r"[0-9]{4,8}").fullmatch),
    "pass": re.compile(r"(?![0-9.]+\Z)\S{6,}").fullmatch,
    "auth": lambda value: re.fullmatch(r"[A-Za-z0-9+/]{12,}={0,2}", value) and looks_random(value),
}
# An environment variable named `..._KEY` is a credential if its value looks like one.
_KEY_VARIABLE: Final = re.compile(r"(?!.*(?:PUBLI|IDEMPOTENCY|CACHE|PARTITION))[A-Z0-9_]+_KEY")
_HARMLESS_TOKENS: Final = (
    *("page", "next", "pagination", "continuation", "sync", "idempotency", "cancellation"),
    *("max", "per", "first", "eos", "bos", "pad", "unk", "stop", "unexpected"),
)
_HARMLESS: Final = (*(f"{kind}token" for kind in _HARMLESS_TOKENS), "oldpwd")
_VERDICTS: Final = frozenset({"approved", "declined", "denied", "granted", "pending", "failed"})

# An object under one of these is the record of a payment, with a secret in a few fields at most.
_RECORDS: Final = ("authorization", "creditcard")
_SECRET_FIELDS: Final = frozenset(
    {"value", "key", "data", "raw", "header", "parameter", "basic", "bearer", "jwt", "number"}
)
# Under any other secret key, these describe the secret (or its schema) and are not part of it.
_DESCRIPTIVE_FIELD: Final = re.compile(
    r"type|role|description|title|name|user|username|status|reason|error|message|amount|currency"
    r"|scopes?|tokentype|brand|last4|(?:created|updated|issued|expires)(?:at|in)?"
    r"|format|secretname|defaultmode"
)

_FIELD_NAME: Final = re.compile(
    r"(?!(?i:basic|bearer|token) )(?:[A-Za-z_. -]*[0-9]{0,3}|.{0,5}|\w{0,40}(?:[A-Z][a-z]{2,9}){2})"
)
_STAGED: Final = re.compile(rf"{STAGE}\Z")
_JOINT: Final = r"(?:[_. -]|\]?\[|(?:%5D)?%5B)?"
_BRACKET: Final = re.compile(r"[\[\]]|%5[BD]", re.IGNORECASE)


def normalised(key: str) -> str:
    return re.sub(r"%5[bd]|\[[0-9]+\]|[\W_]", "", key.lower())


def is_password(key: str) -> bool:
    return normalised(key).endswith(tuple(map(normalised, _PASSWORDS)))


def is_paired(key: str, value: str, in_list_of_pairs: bool) -> bool:
    """Whether the item after a key is its value, and not the next in `["password", "email"]`."""
    return in_list_of_pairs or key.startswith("--") or not _FIELD_NAME.fullmatch(value)


class SecretKeys:
    """`endings`, `doubtful` and the user's `own` are patterns, which match in any case."""

    endings: Final = tuple(ending.replace(" ", _JOINT) for ending in _ENDINGS)
    doubtful: Final = tuple(_DOUBTFUL)

    def __init__(self, own: frozenset[str], kept: frozenset[str]) -> None:
        self._own = {normalised(key) for key in own} - {""}
        self._kept = {normalised(key) for key in kept} - self._own
        self._endings = tuple(map(normalised, _ENDINGS))
        self.own = [r"(?:[_. \[\]-]|%5[BD])*".join(name) for name in sorted(self._own)]
        self.or_own = "".join(f"|(?i:{name})" for name in self.own)
        """For hints: the user's names as further alternatives."""

    def hides(self, key: str, value: str, owner: str = "") -> bool:
        """Whether this key's value is secret. `owner` is what `owner_within` gave its object."""
        whole, last = _names(key)
        if whole in self._own or last in self._own or owner in self._own:
            return is_literal(value)
        if whole in self._kept or last in self._kept:
            return False
        if owner.endswith(_RECORDS):
            is_owned = whole in _SECRET_FIELDS
        else:
            is_owned = owner and not _DESCRIPTIVE_FIELD.fullmatch(whole)
        if is_owned or self.guards(key):
            is_verdict = whole.endswith(_RECORDS) and value.lower() in _VERDICTS
            return is_literal(value) and not is_verdict
        if _KEY_VARIABLE.fullmatch(key):
            return len(value) >= 16 and looks_random(value) and " " not in value
        return last in _DOUBTFUL and bool(_DOUBTFUL[last](value))

    def owner_within(self, key: str, owner: str) -> str:
        """The secret key that rules an object under `key`: the stricter of it and the outer one."""
        whole, last = _names(key)
        if own := self._own.intersection((whole, last, owner)):
            return min(own)
        if whole in self._kept:
            return ""
        return whole if self.guards(key) and (not owner or owner.endswith(_RECORDS)) else owner

    def guards(self, key: str) -> bool:
        whole, last = _names(key)
        if whole in self._own or last in self._own:
            return True
        stem = normalised(_STAGED.sub("", key)) if _STAGED.search(key) else whole
        return stem.endswith(self._endings) and not stem.endswith(_HARMLESS) and key != "PWD"


@lru_cache(4096)
def _names(key: str) -> tuple[str, str]:
    """A key in its normal form, and the last part of one such as `card[number]`."""
    parts = [part for part in _BRACKET.split(key) if part and not part.isdigit()]
    return normalised(key), normalised(parts[-1] if parts else key)
