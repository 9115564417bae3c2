import os
import subprocess
import sys
from contextlib import suppress

import pytest

from turnscope.cli import main


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "needs a terminal"),
        (["nothing"], "has the ID 'nothing'"),
        (["shwo"], "mean show?"),
        (["--listen"], "turnscope serve"),
        (["--http", "off"], "go with --listen"),
    ],
)
def test_what_cannot_be_browsed_gets_one_line(bookings, capsys, arguments, message):
    assert main([*arguments, "--store", str(bookings)]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line


def test_other_commands_do_not_load_textual(bookings):
    code = (
        "import sys, turnscope.cli as c; c.main(sys.argv[1:]); sys.exit('textual' in sys.modules)"
    )
    command = [sys.executable, "-c", code, "ls", "--store", bookings]
    assert subprocess.run(command, capture_output=True, check=False).returncode == 0


@pytest.mark.parametrize(
    ("wanted", "shown"),
    [("toolu_2_0", b"replay identical"), ("first", b"Writes: "), ("on call", b"Writes: ")],
)
@pytest.mark.slow
def test_in_a_terminal_an_id_or_a_text_opens_what_it_fits(bookings, wanted, shown):
    pty, termios = pytest.importorskip("pty"), pytest.importorskip("termios")
    screen, inside = pty.openpty()
    termios.tcsetwinsize(inside, (24, 80))
    command = [sys.executable, "-m", "turnscope.cli", wanted, "--store", bookings]
    with subprocess.Popen(command, stdin=inside, stdout=inside, stderr=inside) as process:
        os.close(inside)
        seen = b""
        while shown not in seen:
            seen += os.read(screen, 65536)
        os.write(screen, b"q")
        with suppress(OSError):
            while os.read(screen, 65536):
                pass
    os.close(screen)
    assert process.returncode == 0
