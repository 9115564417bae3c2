"""The command line's entry point, and the one place where errors become exit codes."""

import os
import sys
from collections.abc import Sequence

from cyclopts import App, CycloptsError, Parameter

from ..model import TurnscopeError
from ..model.text import printable
from .commands import COMMANDS, browse


def build_app(chosen: str | None = None) -> App:
    """The `chosen` command gets its docstring as help; the others are listed without an import."""
    app = App(
        name="turnscope",
        help="Browse, replay and export recorded LLM tool calls.",
        default_parameter=Parameter(negative=()),
        result_action="return_value",
    )
    app.default(browse.run)
    for name, summary in COMMANDS.items():
        module = "import_" if name == "import" else name
        target = f"{__package__}.commands.{module}:run"
        app.command(target, name=name, help=None if name == chosen else summary)
    return app


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command. 0 is fine, 1 a divergence or a failed check, 2 bad usage or input."""
    words = sys.argv[1:] if argv is None else argv
    if reconfigure := getattr(sys.stdout, "reconfigure", None):
        reconfigure(errors="backslashreplace")  # recorded text need not fit the locale
    try:
        app = build_app(words[0] if words else None)
        return app(words, exit_on_error=False, print_error=False) or 0
    except (TurnscopeError, CycloptsError) as error:
        print(f"turnscope: {printable(str(error).strip(), multiline=True)}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:
        # The reader has seen enough (`| head`); keep the exit's flush from failing too.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
