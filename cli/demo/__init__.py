"""Three sample agents that really run through the executor, with scripted models."""

import asyncio
from pathlib import Path
from typing import Final

from . import booking, coding, support

LABEL: Final = {"source": "turnscope-demo"}
"""On every turn of the demo, so that its turns can be told from a user's."""


async def record(store: Path) -> None:
    await asyncio.gather(booking.record(store, "planned", LABEL), coding.record(store, LABEL))
    await booking.record(store, "gather", LABEL)
    await support.record(store, LABEL)
