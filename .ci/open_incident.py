"""Opens the demo's incident in the installed TUI, and checks what the screen says."""

import asyncio
import html
from pathlib import Path

from turnscope.tui import TurnscopeApp

STEPS = [
    ("i", "retry_after_unknown_effect"),
    ("enter", "That did not go through"),
    ("enter", "replay identical"),
]
"""Each key, and what the screen must then show."""


async def main() -> None:
    app = TurnscopeApp(Path(".turnscope-demo"))
    async with asyncio.timeout(60), app.run_test(size=(120, 36)) as pilot:
        for key, awaited in STEPS:
            await app.workers.wait_for_complete()
            await pilot.press(key)
            while awaited not in html.unescape(app.export_screenshot()).replace("\xa0", " "):
                await pilot.pause()
    print("The TUI opened the incident.")


asyncio.run(main())
