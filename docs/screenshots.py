"""Makes the pictures in docs/images from the real TUI on the demo: `python docs/screenshots.py`."""

import asyncio
import re
from pathlib import Path
from tempfile import TemporaryDirectory

from textual.pilot import Pilot

from turnscope.cli import demo
from turnscope.tui import TurnscopeApp

IMAGES = Path(__file__).with_name("images")

# A picture's name, the terminal's size, the search to start with, and the keys to press.
PICTURES = [
    ("browser", (132, 38), None, []),
    ("conversation", (132, 26), "4711", []),
    ("origins", (100, 15), "8203", ["left_square_bracket", "o", "down"]),
    ("timeline", (132, 38), "conversation:gather/BK-0017", ["enter", "n", "n"]),
    ("what-if", (110, 16), "4711", ["w"]),
    ("streaming", (100, 26), "finding:sibling_abort", ["enter", "t"]),
    ("overview", (110, 40), None, ["o"]),
]


async def settle(pilot: Pilot[None]) -> None:
    await pilot.pause(0.2)
    while any(not worker.is_finished for worker in pilot.app.workers):
        await pilot.pause(0.2)


def standalone(svg: str) -> str:
    """With no font to fetch, and with spaces that every viewer keeps."""
    svg = re.sub(r"@font-face \{.*?\}\s*", "", svg, flags=re.DOTALL)
    svg = svg.replace("font-size: 20px", "font-size: 19.83px")  # a glyph as wide as a cell
    svg = svg.replace("Fira Code, monospace", "Fira Code, Menlo, Consolas, monospace")
    return svg.replace("<svg ", '<svg xml:space="preserve" ', 1)


async def main() -> None:
    IMAGES.mkdir(exist_ok=True)
    with TemporaryDirectory() as folder:
        await demo.record(Path(folder))
        for name, size, search, keys in PICTURES:
            app = TurnscopeApp(Path(folder), search)
            async with app.run_test(size=size) as pilot:
                await settle(pilot)
                for key in keys:
                    await pilot.press(key)
                    await settle(pilot)
                picture = standalone(app.export_screenshot(simplify=True))
            (IMAGES / f"{name}.svg").write_text(picture, encoding="utf-8")
            print(f"{name}.svg")


if __name__ == "__main__":
    asyncio.run(main())
