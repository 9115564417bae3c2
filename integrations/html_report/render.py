"""Fills the report's template. Recorded text reaches it only through Jinja's autoescaping."""

import time
from base64 import b64encode
from hashlib import sha256
from importlib.resources import files
from typing import Any, BinaryIO, Final

from jinja2 import Environment, StrictUndefined
from markupsafe import Markup

from ...model import TurnscopeError
from ...model.report.conversation_verdict import ledger_totals
from ...model.report.story import Called, Found, Said
from ...model.text import format_duration, printable, well_formed
from ...model.wording import count, format_time, short_id, shorten
from ...storage import Store, TurnFilter
from .content import chapters_of

_LONGEST_TEXT: Final = 3000
_HELPERS: Final[dict[str, Any]] = {
    "count": count,
    "format_duration": format_duration,
    "format_time": format_time,
    "ledger_totals": ledger_totals,
    "short_id": short_id,
    "shorten": shorten,
    "isinstance": isinstance,
    "Called": Called,
    "Found": Found,
    "Said": Said,
}


def write_report(store: Store, turns: TurnFilter, file: BinaryIO) -> int:
    """Returns how many turns the report covers. Text is as stored, and so already redacted."""
    chapters, left_out = chapters_of(store, turns)
    if not chapters:
        raise TurnscopeError("no turns match, so there is nothing to report")
    environment = Environment(
        autoescape=True,
        finalize=_shown,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    style = _resource("report.css")
    page = environment.from_string(_resource("report.html"), _HELPERS).generate(
        chapters=chapters,
        conversations_left_out=left_out,
        filters=turns.given(),
        now=time.time_ns() // 1000,
        style=Markup(style),
        style_digest=b64encode(sha256(style.encode()).digest()).decode(),
    )
    file.writelines(part.encode() for part in page)
    return sum(len(chapter.conversation.all_turns) for chapter in chapters)


def _resource(name: str) -> str:
    return files(__package__ or "").joinpath(name).read_text("utf-8")


def _shown(value: object) -> object:
    """Applied to every value in the template: cuts a long text, and spells out its controls."""
    if not isinstance(value, str) or isinstance(value, Markup):
        return value
    text = value[:_LONGEST_TEXT].replace("\r\n", "\n")
    if len(value) > _LONGEST_TEXT:
        text += f"… [{count(len(value) - _LONGEST_TEXT, 'more character')} left out]"
    return printable(well_formed(text), multiline=True)
