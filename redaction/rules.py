"""What counts as a secret: the defaults, and what the user adds to them."""

import re
from collections.abc import Iterable


def normalised(name: str) -> str:
    return re.sub(r"[\W_]", "", name.lower())


class Redaction:
    """Secrets to replace besides the default ones.

    `keys` are names whose values are secret, in any case and with any separators. `patterns` are
    regular expressions; the secret is the group named `secret`, or else the whole match. `keep`
    are names that look secret and are not, such as a `token` that holds a currency.
    """

    def __init__(
        self,
        *,
        keys: Iterable[str] = (),
        patterns: Iterable[str | re.Pattern[str]] = (),
        keep: Iterable[str] = (),
    ) -> None:
        self.keys = frozenset([keys] if isinstance(keys, str) else keys)
        self.keep = frozenset([keep] if isinstance(keep, str) else keep)
        if both := {*map(normalised, self.keys)} & {*map(normalised, self.keep)}:
            raise ValueError(f"{min(both)!r} is in both `keys` and `keep`")
        try:
            self.patterns = tuple(
                re.compile(pattern)
                for pattern in ([patterns] if isinstance(patterns, str) else patterns)
            )
        except re.error as error:
            raise ValueError(f"invalid redaction pattern {error.pattern!r}: {error}") from None

    def __repr__(self) -> str:
        keys, keep = sorted(self.keys), sorted(self.keep)
        return f"Redaction(keys={keys}, patterns={list(self.patterns)}, keep={keep})"
