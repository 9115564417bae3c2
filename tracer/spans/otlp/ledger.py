"""How spans and destinations are named in the store's ledger of what was exported."""

import hashlib
from pathlib import Path
from typing import Self

import msgspec

from ....storage.export_ledger import Editions, ExportLedger, Heading, Marks, Sent
from ....storage.layout import Layout
from .. import names
from ..span import Span
from .destination import Destination

__all__ = ["Editions", "Ledger", "Marks", "Sent", "mark_of"]


def mark_of(span: Span) -> int:
    """A call's position. The turn's own span counts them all, as a negative number."""
    position = span.attributes.get(names.POSITION)
    return -1 - span.attributes[names.CALLS] if position is None else position


class Ledger(ExportLedger):
    @classmethod
    def of(cls, store: Path, destination: Destination, *, content: bool) -> Self:
        # A header can choose the account, as Honeycomb's key does; a bearer token only expires.
        account = [header for header in destination.headers if header[0] != "authorization"]
        identity = msgspec.json.encode([str(destination), account, content])
        name = hashlib.sha256(identity).hexdigest()[:16]
        return cls(Layout(store).exports / f"{name}.sent", Heading(str(destination), content))
