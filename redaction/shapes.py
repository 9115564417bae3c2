"""Secrets that their own shape gives away, or the URL or command in which they stand."""

import re
from collections.abc import Callable, Iterator
from functools import cache
from typing import Final, NamedTuple

from .tokens import Span
from .values import Look, glimpse, in_full, look_of

compiled: Final = cache(re.compile)
"""Most programs meet few of the shapes, so each is compiled when it is first needed."""
_NOT_WITHIN_A_WORD: Final = r"(?!(?<=:)\*)(?:(?<![\w+-])|(?<=%[0-9A-F]{2})|(?=\W))"


class Shape(NamedTuple):
    """One pattern in two parts. The secret is its group, or else all that it matches."""

    start: str
    """The scanner looks for this part, so it must also hold in JSON-encoded text."""
    rest: str
    needs: Look = Look.WORD
    confirms: Callable[[str], object] = bool
    hint: str = ""
    """What the scanner should also see after the start, where that alone is common."""

    def find(self, text: str, position: int) -> Iterator[Span]:
        pattern = compiled(f"{_NOT_WITHIN_A_WORD}(?:{self.start}){self.rest}")
        if match := glimpse(pattern, text, position):
            secret = match[group := match.lastindex or 0]
            if look_of(secret) >= self.needs and self.confirms(secret):
                yield in_full(match, match.span(group))


def _is_card_number(text: str) -> bool:
    digits = text.replace(" ", "").replace("-", "")
    weighted = (int(digit) * (1 + place % 2) for place, digit in enumerate(reversed(digits)))
    return sum(value // 10 + value % 10 for value in weighted) % 10 == 0


_KEY_PREFIX: Final = (
    r"[sr]k_(?:live|test)_|whsec_|gh[pousr]_|github_pat_|gl(?:pat|rt|dt)-|xox[abeprs]-|xapp-|AIza"
    r"|GOCSPX-|ya29\.|(?:hf|npm|gsk|glsa|lsv2|sbp)_|xai-|sk-|pypi-Ag|SG\.|hv[sb]\.|shp(?:at|ss)_"
    r"|do[po]_v1_|dckr_pat_|lin_api_|sntry[su]_|pplx-|tvly-|ATATT3|AGE-SECRET-KEY-"
)
_SIGNED_URL: Final = (
    r"hooks\.slack\.com/services/|/api/webhooks/[0-9]+/|telegram\.org/bot|/IncomingWebhook/"
    r"|[?&](?:sig|[Ss]ignature|X-Amz-Signature|X-Goog-Signature|code|key)="
)
# A generated password may hold `/` or `@`, but what follows a port is a path.
_URL_PASSWORD: Final = r"""(?![0-9]*[/?#])([\w+/=@-]+(?=@[^@\s]*+(?!\S))|[^\s"<>/]+)@"""
_PGPASS: Final = r"(?::[56]43[0-9]|(?:\*|localhost|\.\w+):\*):[\w*-]+:[A-Za-z_*]"
_GROUPED_CARD: Final = r"[2-6][0-9]{3}[ -](?:[0-9]{4}[ -][0-9]{4}[ -][0-9]{4}|[0-9]{6}[ -][0-9]{5})"
_NAMED_CARD: Final = r"(?i:card|visa|amex|number|pan|cc)(?:%5D)?[^0-9\n,]+([2-6][0-9]{12,18})"

# A double quote before a comma or a bracket more likely ends the JSON string around the command.
_IN_SINGLE_QUOTES: Final = r"""'(\{[^'\n]+|(?:(?!"[,:\]}])[^'\n])+)'"""
_SPACE: Final = r"""(?: |\\*",(?:\s|\\+n)*\\*")"""
"""The words of a command are on one line, or the items of a JSON list."""
_ARGUMENTS: Final = rf"""(?:(?:[^\s|;&"]++|"[^"\n]{{0,200}}"){_SPACE}|\\\n *+){{0,30}}?"""
_ARGUMENT: Final = rf"""(?:"([^"\n,][^"\n]*)"|{_IN_SINGLE_QUOTES}|([^\s"'\\;|&`-][^\s"'\\;|&`]*))"""
_PASSWORD_OPTIONS: Final = {
    "(?:mysql|mariadb)[a-z-]*": "-p(?![0-9]+:[0-9])",
    "(?:docker|podman|registry|az|oc|cf) login|mongo(?:sh|dump|restore)?": f"-p{_SPACE}",
    "sshpass": f"-p{_SPACE}?",
    "user(?:add|mod)": "-p ",
    "ssh-keygen": "-N ",
    "redis-cli": f"-a{_SPACE}",
    "sqlcmd|(?:un)?zip|ipmitool": f"-P{_SPACE}",
    "ldap(?:search|add|modify)": f"-w{_SPACE}",
    "htpasswd -[a-z]*b[A-Za-z]*": r"\S+ \S+ ",
    "secrets? (?:set|create|put)": "(?:-b ?|--(?:body|value)[ =])",
}
_TAKES_A_SECRET: Final = (
    r"::add-mask::|ConvertTo-SecureString |snmp-server community |--from-literal=[\w.-]+="
)
_PIPE: Final = r" ?\| ?(?:gh secret set|(?:sudo )?chpasswd|sudo -S|[^\n|;&]+--password-stdin)"

SHAPES: Final = (
    Shape(rf"(?:{_KEY_PREFIX})[\w-]{{10}}", r"(?:[\w+/=-]|\.(?=\w))*", Look.CHOSEN),
    Shape("A[KS]IA[A-Z0-9]{16}", ""),
    Shape("(?:pi|seti)_[A-Za-z0-9]+_secret_", r"\w{16,}"),
    Shape(r"eyJ[\w-]{8}", r"[\w-]*+\.[\w-]{3,}+(?:\.[\w.-]*|\Z)", Look.NAME),  # a JSON Web Token
    Shape(r"\$(?:[156y]|2[aby]|apr1|argon2id?)\$", r"[\w./$=,+-]{20,}"),  # a password's hash
    Shape("(?:[Bb]earer|BEARER) ", r" *([\w.~+/=-]{5,}[\w~+/=-])", Look.CHOSEN),
    Shape("PRIVATE KEY(?: BLOCK)?-----", r"""(?=[^"]{0,200}?\w{16})((?:[^-"'\\]|-(?!----))++)"""),
    Shape(r"""://[^\s/:"'<>]*:""", _URL_PASSWORD, hint=r"[0-9]*[^\s0-9/?#\"\\]|[0-9]+@"),
    Shape(r"://([\w-]{20,})@", "", Look.RANDOM),
    Shape(r":([^\s:@]+)@tcp\(", ""),
    Shape("jdbc:oracle:", r"\w+:\w+/([^\s@]+)@"),
    Shape("(?:sqlplus|expdp|impdp) ", r"""(?:-\w+ )*\w+/([^\s@"'\\]+)"""),
    Shape(r"getConnection\(", r"""[^,\n]{1,200}, ?[^,\n]{1,80}, ?"([^"\n]+)"\)"""),
    Shape(_SIGNED_URL, r"([\w%+/=:.~-]{16,})", Look.RANDOM),
    Shape(r"(?:[A-Z_]*SESSION|connect\.sid)=", r"""["']?([\w%+/=:.~-]{16,})""", Look.RANDOM),
    Shape(_PGPASS, r"""[\w.@*-]*:((?:\\:|[^\s"'\\:])++)(?=[\r\n"]|\Z)"""),
    Shape(r"(?:PASSWORD|(?i:with password|identified (?:with \w+ )?by)) ", _IN_SINGLE_QUOTES),
    Shape("IDENTIFIED BY ", r""""?([\w$#!@]+)""", Look.CHOSEN),
    # Four groups in a longer row of such groups are more likely a table of codes.
    Shape(
        _GROUPED_CARD, r"(?![0-9]|(?: \w{4}){2}\b)(?<![0-9A-F]{4} .{19})", confirms=_is_card_number
    ),
    Shape(_NAMED_CARD, "(?![0-9])", confirms=_is_card_number),
    *(
        Shape(f"(?:{command}){_SPACE}", _ARGUMENTS + option + _ARGUMENT)
        for command, option in _PASSWORD_OPTIONS.items()
    ),
    Shape(
        f"curl{_SPACE}", rf"""(?s:.*?)(?<![\w-])(?:-u|--user){_SPACE}["']?[\w.@-]*:([^\s"'\\]+)"""
    ),
    Shape("curl ", rf"""[^\n]*?(?<= )-b (?=["']?[\w.-]+=[^$]){_ARGUMENT}"""),
    Shape("(?:echo|printf) ", rf"""(?:-n |["']?%s["']? )?{_ARGUMENT}{_PIPE}"""),
    Shape(_TAKES_A_SECRET, _ARGUMENT, Look.CHOSEN),
)
