"""What the scanner looks for around a secret word: enough to pass over most source code.

A trigger decides nothing, and only says where to look. Each holds at any depth of JSON encoding.
"""

from typing import Final

from .names import CODES, DOUBTFUL, PASSWORD_SETTINGS, PASSWORDS, SECRETS, SUFFIX, any_of

_QUOTE: Final = r"""\\*["'`]"""
_BREAK: Final = r"(?:[\r\n]|\\+[rn])"
_END: Final = rf"(?:{_BREAK}|{_QUOTE}|$)"
_SYMBOL: Final = r"(?:[|?\x80-\xff]|\\+u[0-9a-f]{4})"
_SIGN: Final = r"[ \t]*(?::[=-]?|[?+]?=>?|%3D)[ \t]*"

# API responses are full of `next_token`, `page_token` and `input_tokens`.
_TOKEN: Final = "(?:^|[^et_]|[^xu]t|[^g]e|[^a]ge|[^p]age)_?token|(?:access|api|auth)_?tokens"
_OTHERS: Final = any_of(word for word in SECRETS if word != "token")
_CERTAIN: Final = rf"(?i:(?:(?:{_OTHERS})s?|{_TOKEN})(?:[_.-]?(?:{SUFFIX}))*)"
_REJECTED: Final = rf"{_BREAK}+  [A-Z]|, input_value|(?:[\s,\])]|\\+n)+{_QUOTE}msg"
_AFTER_CERTAIN: Final = (
    rf"(?:{_SIGN}|:? [\w\[\].&| ]+ = )[bfru]?{_QUOTE}",  # a string
    rf"{_SIGN}(?:[{{\[(|>0-9$]|{_BREAK}+[ 0-9-])",  # a structure or a number
    rf"""{_SIGN}(?:[\w-]*[0-9-]|(?:[^\s"'\\.,()\[_N]|N[^o])+(?:{_END}|[&;]| #))""",  # a word
    rf"""=[^\s"'\\,()\[]+(?:{_END}|[&; ])|: [a-z]+_\w+{_END}""",  # one that could be a variable
    rf"""(?:>|\\+u003e| \w+=\\*"| {{|\({_QUOTE}|\]{_BREAK}\w)""",  # an element, a call or a block
    rf"[,;](?:\w|{_QUOTE})|\t|\\t| *{_SYMBOL}|  ",  # a cell
    rf"{_QUOTE},(?:\s|\\+n)*b?{_QUOTE}",  # a pair
    _REJECTED,  # a validation error
)
_CLOSERS: Final = r"""(?:[\\"'`*\[\]]|%5D)*"""

_CLEAR: Final = "(?i:passw(?:or)?d|passphrase|requirepass|secret|token|api.?key|credentials?)"
_COMMON: Final = f"(?:{_CLEAR}|(?i:pass|pwd?|psk|masterauth))"
_HEADING: Final = rf"(?:[A-Z]\w* [\w ]*|[\w-]*)(?:{_COMMON}|(?i:key|ssn|cvv|hash|.number))"
_NEXT_ROW: Final = rf"""(?:{_BREAK}+(?:[^ \\]|\\+"| +[0-9])|[\])],(?:\s|\\+n)*[\[("\\])"""
_LABEL: Final = r"(?i:pass(?:word)?|pwd|secret|[i_.-]key|key\d|[^t]token|credential|ization|cookie)"

_REST: Final = r"s?(?:[A-Z0-9_.-][\w.-]*)?(?:%5D)?"
_GAP: Final = (
    rf"""(?:[\\"'`\]*),;>:= \t\r\n\[{{]|<[/-]?| -|--(?:-|value)?|%3D|\({_QUOTE}|\\[trn]"""
    rf"|{_SYMBOL}|t[dh]>|is |\d:? )+"
)
_ODD: Final = "(?:[A-Za-z][0-9]|[0-9][A-Za-z]|[a-z][A-Z][a-z]?[A-Z]|[a-z]{14}|[A-Z]{14})"
_GENERATED: Final = rf"""[^\s"'(\\,]*(?:{_ODD}[\w+/-]{{7}}|[\w+/-]{{7}}{_ODD})"""
_CHOSEN: Final = r"""[^\s"'(\\,.]*(?:[A-Za-z][0-9!@$]|[0-9][A-Za-wyz])"""
_UNBROKEN: Final = f"(?:[A-Za-z0-9]*{_ODD}[A-Za-z0-9+/]{{7}}|[A-Za-z0-9+/]{{7,}}{_ODD})"
_SAME_LINE: Final = r"""(?:[^\n\\,]|\\+")*"""
_BEFORE_A_WORD: Final = (
    rf"""(?:{_BREAK}+[ 0-9)\\"]*|(?:`|EO[FT]){_BREAK}+ *|{_QUOTE}|[^\w/.\\-]|%22)"""
)
_REMARK: Final = rf"""[\\"'`]*(?: *(?:#|//|\()|, ?{_QUOTE}|,| \| | is )[\w ]*"""

TRIGGERS: Final = (
    rf"{_CERTAIN}{_CLOSERS}(?:{'|'.join(_AFTER_CERTAIN)})",
    rf"(?i:{any_of(PASSWORDS)}|cookie|authorization|db.?pass|{PASSWORD_SETTINGS}){_CLOSERS} ?[:=]",
    r"(?:TOKEN|SECRET|KEY|PASS|PW)\w*=|_PASS\\*\"?:",
    r"(?i)--[\w-]*(?:pass|secret|token|key|cookie|credential)\w* [^ ]",
    rf"(?i:auth|login)=?\({_QUOTE}",
    rf"(?i:(?:{any_of(CODES)})(?:_?code)?){_GAP}[0-9]{{4}}",
    rf"(?:{any_of(CODES)}){_CLOSERS}(?:{_REJECTED})",
    # The last heading of a table, and the label of a record.
    rf"""(?:[,;\t|]|\\t)[ \\"']*{_HEADING}[ \\"']*{_NEXT_ROW}|\) (?:VALUES|values|FROM stdin)""",
    rf"(?:[:=] ?{_QUOTE}|(?i:name|key): |[ey]>|e=)[\w./-]*{_LABEL}(?:[_-][\w-]+)?(?:{_END}|[<,])",
    # A value that looks like a secret by itself: next to the word, further on, or before it.
    rf"(?i:{any_of((*SECRETS, *DOUBTFUL))}){_REST}{_GAP}{_GENERATED}",
    rf"{_COMMON}{_REST}{_GAP}{_CHOSEN}",
    rf"{_CLEAR}(?:[^a-z_\n]{_SAME_LINE})?{_BEFORE_A_WORD}{_UNBROKEN}",
    # A sentence that presents a password.
    rf"""(?i:password(?: is \w+)? for ){_SAME_LINE}(?::| is| =) ['"`\\]*{_CHOSEN}""",
    rf"(?i:password) {_SAME_LINE}(?::|<<-?[A-Z]+){_BREAK}+ *{_CHOSEN}",
    r" (?:is|as) (?:the|my|your|our) [a-z ]*password",
    rf"{_ODD}[\w+/=-]*{_REMARK}{_COMMON}(?:{_END}|[).]| \|)",
)
