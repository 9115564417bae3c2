"""Secrets that a structure gives away, in JSON, YAML, a repr, HCL or XML.

All that lies under a secret name is secret. So is the value of a record whose label is such a
name, or which marks itself as secret.
"""

import re
from collections.abc import Iterator
from itertools import takewhile
from typing import Final

from .names import Mention, Names, describes, words_of
from .structure import Reader, Value, indent_of
from .tokens import Span
from .values import Look, look_of

_KINDS: Final = "Secret|SecretList|SecureString|random_password|SECRET|secret_text|RSA|EC|OKP|oct"
MARK: Final = (
    rf"""(?:kind|ype|kty)[\\"':= ]+(?:{_KINDS})(?:[\\"'\r\n,]|$)"""
    r"|lease_duration|/secrets/[\w-]+/versions/"
    r"""|id[\\"': ]+https://[\w-]+\.vault\.azure\.net/secrets/"""
    r"""|(?:sensitive|[Ss]ecret|secured|masked)[\\"':= ]+[Tt]rue"""
)
"""What a record says of itself if its value is secret: in Kubernetes, Vault, Terraform, a JWK."""
_LABEL: Final = re.compile(
    r"(?i)(?:name|key|label|id|type|field|var|variable|header|path|option|setting|param)"
    r"""["']? {0,20}(?:[:=]|=>|>) ?["']?[\w./: -]{0,80}\Z"""
)
_PAYLOAD: Final = re.compile(
    r"\b(?:value|val|data|default|result|plaintext|content|old|new|before|after)\Z|\A(?:[kdpq]|d[pq]|qi)\Z"
)
_OPERATION: Final = re.compile(r"(?:get|put|list|create|update|delete|describe|rotate) |\w+ \w+ ")
_PAYMENT_FIELD: Final = re.compile(r"value|key|data|raw|header|parameter|basic|bearer|jwt|number")
_MARKUP_VALUE: Final = re.compile(
    r"""(?ix) \b(?:value|content)= (?:"([^"]+)"|'([^']+)') | <(?:\w+:)?(?:value|string)> ([^<]+) <
    | \A<\w+[ ][^<>]*[^/]> ([^<]*[^<\s]) \s*</"""
)
_PARENT_TAG: Final = re.compile(r"</[\w:-]+>\s*(?=</)|<[\w:-]+>(?=\s*<\w)")
_LABEL_REACH: Final = 2000
_DOCUMENT_REACH: Final = 2**21


class Records:
    """Reads the structures of one text. It remembers how far it got, to stay linear."""

    def __init__(self, text: str, names: Names) -> None:
        self._text = text
        self._names = names
        self._read_until: dict[object, int] = {}

    def under(self, mention: Mention, start: int) -> Iterator[Span]:
        """The secrets in the brackets, the indented block or the INI section at `start`."""
        text, name = self._text, mention.name
        opening = text[start : start + 1]
        if start < self._read_until.get(kind := (name.kind, name.needs), 0):
            return
        if opening in ("{", "[", "("):
            reader = Reader(text, start + 1)
        elif mention.starts_line:
            reader = Reader(
                text, start + (opening == "]"), indent_of(mention.before) - (opening == "]")
            )
        else:
            return
        # A long name such as `GetSessionToken` more often names an operation than its secrets.
        is_loose = opening == "(" or bool(_OPERATION.match(name.words))
        if opening == "(" and name.words.endswith(("auth", "login")):
            mention = mention._replace(name=name._replace(words="auth", needs=Look.CHOSEN))
        for path, span, needs in reader:
            value = text[span[0] : span[1]]
            if name.kind == "own":
                needs = Look.NAME
            elif not path and " " in value and look_of(value) <= Look.NAME:
                break  # the description of a parameter
            elif path and self._is_harmless(name.words, path, is_loose=is_loose):
                continue
            elif (
                len(path) > 2
                or (path and is_loose)
                or (opening == "(" and text[span[0] - 1] not in "\"'")
            ):
                needs = Look.RANDOM
            elif opening == "(" or (len(path) != 1 and value[:1].isupper()):
                needs = max(needs, Look.CHOSEN)
            if mention.hides(span, needs):
                yield span
        self._read_until[kind] = reader.position

    def _is_harmless(self, owner: str, path: list[str], *, is_loose: bool) -> bool:
        field = path[-1]
        if is_loose and (len(path) > 1 or field.lower().endswith(("token", "key"))):
            return True  # a secret name speaks for itself
        if owner.endswith(("authorization", "credit card")):  # the record of a payment
            return not _PAYMENT_FIELD.fullmatch(field)
        return any(map(self._names.is_kept, path)) or (
            (not owner.endswith(("token", "credentials")) or is_loose or field != "id")
            and describes(field)
        )

    def labelled(self, mention: Mention) -> Iterator[Span]:
        """The value of the record that has this name as its label, on either side of the label."""
        text, before = self._text, mention.before[-100:]
        is_variable = before.endswith(("=", "= ")) and text[mention.start : mention.end].islower()
        if is_variable or not (label := _LABEL.search(before)):
            return
        position = mention.start - len(before) + label.start()
        if before.rfind("<", 0, label.start()) > before.rfind(">", 0, label.start()):
            found = self._in_markup(position, mention.end, is_element=">" in label[0])
        else:
            reader = Reader.around(text, position, max(position - _LABEL_REACH, 0))
            values = takewhile(lambda value: value.span[0] < position + _LABEL_REACH, reader)
            found = (v for v in values if len(v.path) == 1 and _is_payload(v.path[0]))
        yield from (span for _, span, needs in found if mention.hides(span, needs))

    def marked(self, position: int) -> Iterator[Span]:
        """The values of a record that marks itself as secret."""
        text, limit = self._text, self._read_until.get("mark", 0)
        if text[position] == "/":  # the mark is a part of the record's name
            position = text.rfind("name", max(position - 200, 0), position)
        if position < limit:
            return
        reader = Reader.around(text, position, max(position - _DOCUMENT_REACH, limit))
        for path, span, needs in reader:
            if "metadata" not in path and any(map(_is_payload, path)):
                is_data = len(path) == 1 or any(name.endswith(("data", "Data")) for name in path)
                if look_of(text[span[0] : span[1]]) >= needs and (
                    is_data or not describes(path[-1])
                ):
                    yield span
        self._read_until["mark"] = max(reader.position, position)

    def _in_markup(self, start: int, end: int, *, is_element: bool) -> Iterator[Value]:
        text = self._text
        low, high = max(start - _LABEL_REACH, 0), end + _LABEL_REACH
        if is_element:
            low = max((tag.end() for tag in _PARENT_TAG.finditer(text, low, end)), default=low)
            high = tag.end() if (tag := _PARENT_TAG.search(text, end, high)) else high
        else:
            low, close = text.rfind("<", low, start), text.find(">", end, high)
            content_end = text.find("</", close, high) + 2
            has_content = text[close - 1] != "/" and text.count("<", close, content_end) <= 2
            high = max(content_end, close) if has_content else close
        if high > low and (value := _MARKUP_VALUE.search(text[low:high])):
            first, last = value.span(value.lastindex or 0)
            yield Value([], (low + first, low + last), Look.WORD)


def _is_payload(name: str) -> bool:
    return bool(_PAYLOAD.search(words_of(name)))
