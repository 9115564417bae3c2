"""The value that stands next to a secret name, in any syntax: JSON, `.env`, YAML, code or prose.

A sign such as `=` or `:` ties the two together. Where the tie is looser, or the text reads as
code, the value itself must look more like a secret.
"""

import re
from collections.abc import Iterator
from typing import Final

from .names import Mention
from .tokens import Span
from .values import QUOTED, Look, glimpse, in_full, look_of

SIGN: Final = re.compile(
    r"""(?x) (?: \]? (?P<closed> ["'] ) \]? \s{0,80}+ | (?: \[\] | [\]*`] ){0,4} [ \t]{0,80}+ )
    (?P<sign> (?: :[ ]? [\w\[\].&| ]{1,40}? | [Ss]tring ) [ ]=(?=[ ]["'`])  # after a type
        | := | => | :-(?=\S) | [?+]?=(?![=>]) | %3D | :(?!:) | \uff1a ) (?: \*\*(?=[ ]) )?
    (?(closed) \s{0,80}+ | [ \t]{0,80}+ )"""
)
_VALUE: Final = re.compile(
    rf"""(?x) (?: ![a-z]+[ ] | \(sensitive[ ]value\)[ ]->[ ] | (?i:crypt|md5|sha\d)\((?=') )?
    (?: {QUOTED} | (?P<bare> (?:
        (?! [&;,][\w%\[\].-]{{1,40}}= | </ | <br | %26 ) [^\s"'`\\]  # up to the next field
        | (?<![,:\[{{])["'](?=[^\W_]) | \\(?=[^\W_nrtu]) )++ ) )"""
)
_DEFAULT: Final = re.compile(r"""\$\{\w+:?[-=]([^}"\n]{1,200})""")
_DESCRIPTION: Final = re.compile(r"<[a-z]+ [a-z]+ [^<>\n]{1,200}>")
"""Stands in for a value, as `<set to the key 'a' in secret 'b'>` does in kubectl's output."""
_CHANGED_TO: Final = re.compile(r" (?:->|=>|→|to) ")
_MORE_WORDS: Final = re.compile(r"""(?: [^\s"'\\,;()\[\]{}<>`#=:|]++(?![=:]))*+""")
_HEADER_VALUES: Final = {
    "cookie": re.compile(r"""()([\w.-]++=[^\r\n"'\\]*)"""),
    "authorization": re.compile(
        r"""([A-Za-z][\w-]{1,24} )((?:="[\w/+=.@:-]++"|[,;] (?=[\w-]++=)|[^\s"'`\\])++)"""
    ),
}
_CALL: Final = re.compile(
    r"&?[A-Za-z_][\w.]*+(?:(?<![0-9])[(\[{<]|[(\[].*[)\]])|[(\[{*]|-[a-z-]+\Z"
)
_KEYWORD: Final = re.compile(r"[a-z_]+=[^=]")
_VARIABLE: Final = re.compile(
    r"(?i:\w*(?:_|key|token|auth|secret|pass|pw|cred|cookie|value)\w*)|[A-Za-z]{2,5}"
    r"|[A-Za-z][a-z]*(?:[A-Z][a-z]+)+|lambda"
)
_TYPE: Final = re.compile(
    r"!?[0-9]{1,2}|int|bool|bytes|float|number|[Oo]ptional|[Rr]equired|\w+(?:Str|Bytes|String)|Any"
)
_EXAMPLE: Final = re.compile(
    r"""(?ix) secret | mypassword | my-secret | token-?[0-9] | (?!.*secret) (?:
        (?:test|fake|dummy|mock|example|sample|placeholder|missing|my[ _-]) [a-z _-]*
        | [a-z _-]* (?:key|token|credentials?) (?:[ _-][a-z]+)* | [a-z]{2,5} )"""
)
"""What tests and documentation pass in place of a secret."""
_ELEMENT: Final = re.compile(
    r"(?: [^<>]{0,200})?>\s*+(?:<!\[CDATA\[([^<]+)\]\]>|([^<]*[^<\s]))\s*+</"
)
_OPENING_TAG: Final = re.compile(r"<(?:[\w-]+:)?\Z")
_GAP: Final = re.compile(
    r"""(?x) (?: </?t[dh]> | \b(?:is|was|now|to|from)[ ] | (?<=[ ])-+[ ] | (?<=["'],)\r?\n
    | (?<=[ ])(?: --value | [0-9](?=[ ]\S+\r?(?:\n|\Z)) )  # an option, or a router's kind of hash
    | (?!["'`][\w$-]|</) [^\w\n$&\\/+-] | (?<=[ ])\+ | -(?=[ >]) ){1,80}+"""
)
_NEXT_NAME: Final = re.compile(r"[a-z0-9]++(?:_[a-z0-9]++)+|[A-Z]\w?[a-z]*+[0-9]?(?:[A-Z][a-z]++)+")
_PAIR_OPENS: Final = re.compile(r"""(?:[\[,]\s*[\[(]|\(\s*\()\s*b?["']\Z""")
_PAIR_CLOSES: Final = re.compile(r"\s*[\])]")
_LATER_WORD: Final = re.compile(
    r"""(?x) ( (?: (?! \w= | ["'] [ ]?: | [;.][ ] | ["'] [\]}]*, ) [^\n] ){0,48}?  # in its field
        | [:"']? (?: \r?\n [ \t]* ){1,2} (?: [0-9]\)[ ] )? ["'`]? )  # or alone below
    (?: (?<![\w/+.-]) | (?<=%22) ) ([A-Za-z0-9+/]{16}[\w+/=-]*+) (?![.(][\w"'])"""
)
_OWN_NAME: Final = re.compile(
    r"""(?i)(?:(?:id|name|hash|sha\d*|digest|version|user|commit)[ :"']*|for[ "']*)\Z"""
)
_ANNOUNCED: Final = re.compile(
    r"""(?x) (?:
        (?P<whose> (?:[ ]is[ ]\w+ed)? [ ](?i:for)[ ] [^\n:=,;]{1,60}? (?::|[ ]is|[ ]=) ) [ ]['"`]?
        | (?P<sentence> [ ][^\n]{1,100}: | [ "':=]*+ (?: <<[~-]?['"]?[A-Z]+['"]? )? )
            (?P<gap> [ \r]*\n (?: [ \r`+=-]*+ \n ){0,3} ) [ \t]*+ )
    (?P<value> [^\s"'`]+? ) (?= [.,;]? (?: ["'`] | [ \r]*(?:\n|\Z) ) | (?(whose)[.,][ ]|(?!)) )"""
)
"""The rest of a sentence about a secret, or the frame around a block, and then one word alone."""
_CALLED_A_PASSWORD: Final = re.compile(
    r"""(?<![^\s"'`])([^\s"'`]{6,})["'`]? (?:is|as) (?:the|my|your|our) (?:[a-z]+ ){0,2}\Z"""
)
_EARLIER_WORD: Final = re.compile(
    r"""(?x) (?<![^\s"'`(\[,|]) ([\w+/-]{16,}+=*) ["'`]?
    (?: [ ]*(?:\#|//|<-|\()[ ]* | [,\t][ ]?["']? | [ ]\|[ ] | [ ]is[ ] ) (?:[a-z]+[ ]){0,3} \Z"""
)
_REJECTED: Final = re.compile(
    rf"""(?x) (?: (?: \r?\n[ ][ ] [^\n]{{0,300}}? )? ,[ ]input_value=
        | ["'] ,? \s*+ [\])] , [^{{}}]{{0,300}}? ["']input["']: [ ]? )
    (?: {QUOTED} | (?P<bare>[0-9]+) )"""
)
"""How pydantic, and so FastAPI, quotes a value that is not valid: as text, or as a record."""
_WORD_FOLLOWS: Final = re.compile(r" (?!for |to |and )\w")
_HASH: Final = re.compile(r"[0-9a-f-]+")


def assigned(mention: Mention, sign: re.Match[str]) -> Iterator[Span]:
    """The value after a sign."""
    text, name = mention.text, mention.name
    if sign[0] == ":" and mention.before.endswith(":"):
        return  # a part of an ARN, or of another name with colons in it
    header = _HEADER_VALUES.get(name.words.rpartition(" ")[2])
    if header and sign["sign"] == ":" and (match := glimpse(header, text, sign.end())):
        # Any word may be a scheme, but a sentence has words too.
        is_known = match[1].lower() in ("", "basic ", "bearer ", "token ")
        if len(match[2]) > 3 and look_of(match[2]) >= (
            Look.WORD if is_known or "=" in match[2] else Look.CHOSEN
        ):
            yield in_full(match, match.span(2))
            return
    if _DESCRIPTION.match(text, sign.end()) or not (value := glimpse(_VALUE, text, sign.end())):
        return
    if default := _DEFAULT.match(text, value.start(_group(value))):
        span, needs = default.span(1), Look.WORD
    elif value["quoted"] is None:
        span, needs = _bare(mention, sign, value)
    else:
        span, needs = value.span("quoted"), _needed_in_quotes(mention, sign, value["quoted"])
    if mention.hides(span, needs):
        yield in_full(value, span)
    yield from _changed(mention, value.end())


def _needed_in_quotes(mention: Mention, sign: re.Match[str], value: str) -> Look:
    if not sign["closed"] and value[:1] in " ,:;)]}+%.'":
        return Look.RANDOM  # in `input("Password: ")` the quote ends a string
    is_data = sign["closed"] == '"' or _is_shell_variable(mention, sign)
    if is_data or mention.name.kind == "own":
        return Look.NAME
    is_example = "=" in sign["sign"] and _EXAMPLE.fullmatch(value[:80])
    if is_example or sign.string.startswith("``", sign.end()):
        return Look.RANDOM
    # Tokens and cookies are generated, so a word that code assigns to one is its name or kind.
    is_generated = " = " in sign[0] and mention.name.words.endswith(("token", "cookie"))
    return (
        Look.CHOSEN
        if is_generated and re.fullmatch(r"[a-z_]+|[A-Z_]+|\S+/\S+", value)
        else Look.WORD
    )


def _bare(mention: Mention, sign: re.Match[str], value: re.Match[str]) -> tuple[Span, Look]:
    """Where a value with no quotes ends, and what it must show to be more than code or prose."""
    text, name, before = mention.text, mention.name, mention.before
    start, word = value.start("bare"), value["bare"]
    in_brackets = sign["closed"] or any(bracket in before for bracket in "([{<")
    if _is_shell_variable(mention, sign) and not (in_brackets or word.endswith(",")):
        return (start, start + len(word.rstrip(";"))), Look.WORD if word[0] == "$" else Look.NAME
    if _CALL.match(word):
        is_generated = (
            word[0] not in "(["
            and not sign["closed"]
            and not re.match(r"&?[\w.]*[a-z]{4}\w{0,8}[(\[{]", word)
        )
        return (start, value.end() if is_generated else start), Look.RANDOM
    word = word.rstrip(",;:)]}>`")
    if sign["closed"] or (in_brackets and look_of(word) < Look.RANDOM):
        word = re.split(r"[,)\]}]", word)[0]
    end = start + len(word)
    is_argument = text[end : end + 1] in (",", ")") or before.endswith(", ")
    is_statement = before.isspace() and sign["sign"] != ":"
    may_be_code = is_argument or is_statement or sign[0] != "="
    if word.isdigit() and (len(word) > 2 or name.kind == "own"):
        return (start, end), Look.WORD
    fills_line = mention.starts_line and text[end : end + 1] in '\r\n"' and not is_statement
    is_annotation = before.startswith("    ") and word.istitle() and name.kind != "password"
    is_setting = fills_line and name.kind == "password" and (sign["sign"] == ":" or "_" not in word)
    is_variable = may_be_code and not is_setting and _VARIABLE.fullmatch(word[:80])
    if sign["closed"] or is_variable or is_annotation or _TYPE.fullmatch(word):
        is_code = "_" in word and (is_argument or is_statement or sign["closed"])
        needs = Look.RANDOM if is_code else Look.WORD if name.kind == "own" else Look.CHOSEN
        return (start, end), needs
    if not may_be_code and re.fullmatch(r"(?!self\.)\w+(?:\.\w+)+", word):
        return (start, end), Look.NAME
    if name.kind in ("password", "own"):
        # A passphrase has several words. Inside a sentence, a word with a digit is all of it.
        is_phrase = sign["sign"] == ":" and word.isalpha()
        more = glimpse(_MORE_WORDS, text, end) if is_phrase else None
        return (start, more.end() if more else end), Look.WORD
    is_data = fills_line or not may_be_code or (sign[0] == "=" and "-" in word)
    return (start, end), Look.WORD if is_data else Look.CHOSEN


def _is_shell_variable(mention: Mention, sign: re.Match[str]) -> bool:
    return sign[0] == "=" and mention.text[mention.start : mention.end].isupper()


def adjacent(mention: Mention) -> Iterator[Span]:
    """The value that no sign ties to the name: in an element, a pair, a call, a row or prose."""
    text, end = mention.text, mention.end
    if _OPENING_TAG.search(mention.before[-20:]):
        if element := _ELEMENT.match(text, end):
            yield from filter(mention.hides, [element.span(element.lastindex or 0)])
    elif (gap := _GAP.match(text, end)) and (value := glimpse(_VALUE, text, gap.end())):
        start, stop = value.span(_group(value))
        if value["bare"]:
            if (
                _CALL.match(value[0])
                or re.search(r"[(\[*]|,\s", gap[0])
                or _KEYWORD.match(value[0])
            ):
                return  # code
            stop = start + len(re.split(r"[,|(]", value[0])[0].rstrip(".;:)]}"))
        if mention.hides((start, stop), _needed_after(mention, gap[0], value)):
            yield in_full(value, (start, stop))
            yield from _changed(mention, value.end())


def _needed_after(mention: Mention, gap: str, value: re.Match[str]) -> Look:
    text, start = mention.text, mention.start
    if text.startswith("--", start) and gap.strip() in ("", '",', "',"):
        is_help = value["bare"] and (
            value[0].isupper() or gap != " " or mention.before.endswith(("and ", "the "))
        )
        return Look.RANDOM if is_help else Look.WORD
    if value["quoted"] is None:
        is_code = re.search(r"[={`]", gap)
        is_clear = mention.name.kind == "password" or text[start : mention.end].isupper()
        return Look.CHOSEN if is_clear and not is_code else Look.RANDOM
    if _PAIR_OPENS.search(text, max(start - 40, 0), start) and _PAIR_CLOSES.match(
        text, value.end()
    ):
        return Look.WORD
    # In a list of names, the next item is only the next name.
    is_label = (
        mention.name.is_certain and gap[0] in "\"'" and not _NEXT_NAME.fullmatch(value["quoted"])
    )
    return Look.CHOSEN if is_label or "," not in gap else Look.RANDOM


def nearby(mention: Mention) -> Iterator[Span]:
    """A generated value a few words after the name, or just before it. A hash does not count."""
    text = mention.text
    word = glimpse(_LATER_WORD, text, mention.end)
    if word and _is_generated(word[2]) and not _OWN_NAME.search(word[1]):
        yield in_full(word, word.span(2))
    elif text[mention.end : mention.end + 1] in "\"'\r\n).] ":
        word = _EARLIER_WORD.search(text, mention.start - len(mention.before), mention.start)
        if word and _is_generated(word[1]):
            yield word.span(1)


def announced(mention: Mention) -> Iterator[Span]:
    """The one word that a sentence or a block presents as the secret."""
    text, is_password = mention.text, mention.name.kind == "password"
    if word := glimpse(_ANNOUNCED, text, mention.end):
        lead = word["whose"] or word["sentence"]
        is_next_in_a_list = not lead and word["gap"].count("\n") == 1
        if not (is_next_in_a_list or _OWN_NAME.search(lead) or _CALL.match(word["value"])):
            span = word.span("value")
            if mention.hides(span, Look.CHOSEN) if is_password else _is_generated(word["value"]):
                yield in_full(word, span)
    if is_password and not _WORD_FOLLOWS.match(text, mention.end):
        word = _CALLED_A_PASSWORD.search(text, mention.start - len(mention.before), mention.start)
        if word and mention.hides(word.span(1), Look.CHOSEN):
            yield word.span(1)


def rejected(mention: Mention) -> Iterator[Span]:
    """The value that a validation error quotes for this field."""
    value = glimpse(_REJECTED, mention.text, mention.end)
    if value and mention.hides(span := value.span(_group(value))):
        yield in_full(value, span)


def _is_generated(word: str) -> bool:
    return look_of(word) is Look.RANDOM and not _HASH.fullmatch(word)


def _changed(mention: Mention, position: int) -> Iterator[Span]:
    """A diff or a plan shows the new value after the old one."""
    arrow = _CHANGED_TO.match(mention.text, position)
    if arrow and (value := glimpse(_VALUE, mention.text, arrow.end())):
        span = value.span(_group(value))
        if mention.hides(span, Look.CHOSEN if value["bare"] else Look.WORD):
            yield in_full(value, span)


def _group(value: re.Match[str]) -> str:
    return "bare" if value["quoted"] is None else "quoted"
