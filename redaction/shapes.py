"""Credentials that can be told by their shape, in any text.

Each shape has an exact pattern for `re`, and a hint for Rust's far faster regex engine. A hint
matches wherever its pattern does, even in text that was JSON-encoded any number of times.

The engine builds its automaton in a cache of fixed size, and is ten times slower once that is
full. A counted or open-ended run of any characters, after a common word, multiplies its states.
"""

import re
from collections.abc import Callable
from typing import Final, NamedTuple

Span = tuple[int, int]

QUOTE: Final = r"""\\*["']"""
"""For hints: a quote at any depth of JSON encoding."""
SPACE: Final = r"(?:[ \t\r\n]|\\+[trn])"
"""For hints: white space at any depth of JSON encoding."""
NOT_ASCII: Final = r"(?:[^\x00-\x7f]|\\+u[0-9a-fA-F]{4})"
"""For hints. Naming such a character would double the engine's tables, and slow it by a fifth."""

# The start of a word, which may follow a spelled-out line break or a percent escape.
_START: Final = r"(?:(?<![A-Za-z0-9_-])|(?<=\\[nrt])|(?<=%[0-9A-F]{2}))"
_STAND_IN: Final = r"\$[A-Z_]+|\$?\{.*\}|\$\(.*|<.*>|%s|[*•.…]*|REDACTED|your[_-](?:api[_-])?key"


class Shape(NamedTuple):
    hint: str
    pattern: str
    """Its first group is the secret."""
    confirms: Callable[[str], bool] = bool


def is_card_number(text: str) -> bool:
    digits = text.replace(" ", "").replace("-", "")
    if not re.fullmatch(r"[2-6][0-9]{12,18}", digits):
        return False
    weighted = (int(digit) * (1 + place % 2) for place, digit in enumerate(reversed(digits)))
    return sum(value // 10 + value % 10 for value in weighted) % 10 == 0


def _is_no_word(text: str) -> bool:
    return not re.fullmatch(r"[A-Za-z]?[a-z]{1,15}(?:[-_/.][a-z]{1,15})*\.?|[A-Z_]{1,24}", text)


def looks_random(text: str) -> bool:
    """Whether letters and digits alternate as they do in no word, version or identifier."""
    changes = len(re.findall(r"[A-Za-z](?=[0-9])|[0-9](?=[A-Za-z])", text))
    return len(text) >= 8 and changes >= (1 if re.search("[A-Za-z0-9]{16}", text) else 3)


def is_literal(text: str) -> bool:
    """Whether this is a value, as opposed to a variable or a mask that stands for one."""
    return not re.fullmatch(_STAND_IN, text)


_VENDOR_KEYS: Final = "|".join(
    [
        r"[sr]k_(?:live|test)_[A-Za-z0-9]{10,}",  # Stripe
        r"(?:pi|seti)_[A-Za-z0-9]+_secret_[A-Za-z0-9]{16,}",
        r"whsec_[A-Za-z0-9+/=]{20,}",
        r"gh[pousr]_[A-Za-z0-9]{20,}",  # GitHub
        r"github_pat_[A-Za-z0-9_]{20,}",
        r"glpat-[A-Za-z0-9_-]{16,}",  # GitLab
        r"xox[abeprs]-[A-Za-z0-9-]{10,}",  # Slack
        r"xapp-[0-9]-[A-Za-z0-9-]{10,}",
        r"A[KS]IA[A-Z0-9]{16}",  # AWS
        r"AIza[A-Za-z0-9_-]{30,}",  # Google
        r"ya29\.[A-Za-z0-9_.-]{20,}",
        r"(?:hf|npm|gsk)_[A-Za-z0-9]{30,}",  # Hugging Face, npm, Groq
        r"xai-[A-Za-z0-9]{30,}",
        r"pypi-Ag[A-Za-z0-9_-]{30,}",
        r"SG\.[A-Za-z0-9_-]{16,}\.[A-Za-z0-9_-]{16,}",  # SendGrid
        r"eyJ[A-Za-z0-9_-]{8,}\.[A-Za-z0-9_-]{3,}\.[A-Za-z0-9_.-]*",  # JSON Web Token
    ]
)
_MODEL_KEY: Final = r"sk-[A-Za-z0-9_-]{16,}"  # OpenAI, Anthropic and their imitators
_CREDENTIAL: Final = r"[A-Za-z0-9._~+/=-]"
_URL_USER: Final = r"""[^ \t\r\n/:"'<>]*"""
# A generated password may hold a slash, but what follows a port is a path.
_URL_PASSWORD: Final = r"""(?:[^ \t\r\n/"<>]+|[0-9]*[A-Za-z+][A-Za-z0-9+=_-]*/[A-Za-z0-9+/=_-]*)"""
_URL_WITH_PASSWORD: Final = rf"://{_URL_USER}:{_URL_PASSWORD}@"
_BEFORE_SQL_PASSWORD: Final = (
    r"(?:PASSWORD|[Ww]ith password|IDENTIFIED (?:WITH [a-z0-9_]+ )?BY|' identified by) \\*'"
)
_BEFORE_SIGNATURE: Final = (
    r"hooks\.slack\.com/services/|[?&](?:sig|X-Amz-Signature|X-Goog-Signature)="
)
_PORT_TO_PASSWORD: Final = r":(?:[56]43[0-9]|\*):[A-Za-z0-9_*-]+:[A-Za-z0-9_.@*-]+:"
"""Of a line in `.pgpass`: `host:port:database:user:password`."""
_GROUPED_CARD: Final = r"[2-6][0-9]{3}[ -](?:[0-9]{4}[ -][0-9]{4}[ -][0-9]{4}|[0-9]{6}[ -][0-9]{5})"

SHAPES: Final = (
    Shape(_VENDOR_KEYS, rf"{_START}({_VENDOR_KEYS})"),
    Shape(
        rf"(?:^|[^a-z]|\\[nrt]){_MODEL_KEY}",
        rf"{_START}({_MODEL_KEY})",
        _is_no_word,
    ),
    Shape(
        r"[Bb](?:earer|EARER) +(?:[a-z]*[A-Z0-9_~+/=-]|[a-z]+\.[A-Za-z0-9]|[a-z]{16})",
        rf"[Bb](?:earer|EARER) +({_CREDENTIAL}{{5,}}[A-Za-z0-9_~+/=-])",
        _is_no_word,
    ),
    Shape(
        rf"[Aa]uthorization(?:{QUOTE})?: *(?:{QUOTE})?[A-Za-z]+ {_CREDENTIAL}",
        rf"""[Aa]uthorization\\*["']?: *\\*["']?(?i:basic|bearer|token|apikey) ({_CREDENTIAL}+)""",
        is_literal,
    ),
    Shape(_URL_WITH_PASSWORD, rf"://{_URL_USER}:({_URL_PASSWORD})@", is_literal),
    # Outside the web, a second `@` is no part of a path, so the first is part of the password.
    Shape(
        _URL_WITH_PASSWORD,
        rf"""(?<!http)(?<!https)(?<!ssh)://{_URL_USER}:([^\s/"<>]+@[^\s"<>,;@]{{1,60}})@""",
    ),
    Shape(r"://[A-Za-z0-9_-]+@", r"://([A-Za-z0-9_-]{20,})@", looks_random),
    Shape(_BEFORE_SQL_PASSWORD, rf"{_BEFORE_SQL_PASSWORD}([^'\\\n]+)", is_literal),
    Shape(
        _PORT_TO_PASSWORD,
        rf"""(?<![\w:.*/-])(?!arn:)[\w.*/-]++{_PORT_TO_PASSWORD}((?:\\:|[^\s"'\\])+)""",
        is_literal,
    ),
    Shape(_BEFORE_SIGNATURE, rf"(?:{_BEFORE_SIGNATURE})([A-Za-z0-9%+/=_-]{{16,}})"),
    Shape(
        r"PRIVATE KEY(?: BLOCK)?-----",
        r"-----BEGIN [A-Z ]{0,20}PRIVATE KEY(?: BLOCK)?-----"
        r"""((?:[^-"'\\]|\\+[nr/]|-(?!----)){16,}+)""",
    ),
    Shape(_GROUPED_CARD, rf"(?<![0-9-])({_GROUPED_CARD})(?![0-9])", is_card_number),
    Shape(
        r"(?i-u:card|visa|amex)(?:[^0-9\n,\\]|\\+[^n\\])+[2-6][0-9]{12}",
        r"(?i:card|visa|amex)[^0-9\n,]{1,12}([0-9]{13,19})(?![0-9])",
        is_card_number,
    ),
)
