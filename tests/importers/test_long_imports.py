"""An import of several batches, which a helper process writes."""

import io
import os
import signal
import sys

import pytest

from support.importing import as_lines, asks, result, run_import, user
from support.stores import start_python
from turnscope.integrations.importers import Importer, batches
from turnscope.storage import Store, StoreBusyError, StoreError, helper_process


def request(number, answered=True):
    call_id = f"toolu_{number:024}"
    answer = [user(result(call_id, f"password=hunter{number}"))] if answered else []
    return {"messages": [asks(call_id, cents=number), *answer]}


def feed(importer, *requests):
    importer.add_stream(io.BytesIO(as_lines(requests)), "input")


@pytest.fixture
def helpers(monkeypatch):
    """The processes that an import starts, with every turn in a batch of its own."""
    started, start = [], helper_process.start

    def noted(*arguments, **options):
        started.append(start(*arguments, **options))
        return started[-1]

    monkeypatch.setattr(batches, "_BATCH_BYTES", 0)
    monkeypatch.setattr(helper_process, "start", noted)
    return started


def test_one_helper_stores_what_this_process_would_and_then_ends(tmp_path, helpers, monkeypatch):
    log = as_lines([request(1, answered=False), request(2), request(1)])
    report, turns = run_import(tmp_path, log)
    assert (report.added, report.calls) == (2, 2)
    assert all(turn.calls[0].output.startswith("password=[REDACTED") for turn in turns)
    [helper] = helpers
    assert helper.returncode is not None

    monkeypatch.setattr(sys, "frozen", True, raising=False)
    assert run_import(tmp_path, log)[0].unchanged == 2
    assert len(helpers) == 1


@pytest.mark.slow
def test_a_helpers_death_is_an_error_and_importing_again_adds_the_rest(tmp_path, helpers):
    importer = Importer(Store.create(tmp_path))
    feed(importer, request(1), request(2))
    helpers[0].kill()
    helpers[0].wait()
    with pytest.raises(StoreError, match="import again"):
        feed(importer, request(3), request(4))
    assert len(run_import(tmp_path, as_lines(map(request, range(1, 5))))[1]) == 4


READER = """
    import duckdb, sys
    db = duckdb.connect(sys.argv[1], read_only=True)
    print("open", flush=True)
    sys.stdin.read()
"""


@pytest.mark.slow
def test_a_helpers_error_is_raised_as_it_is(tmp_path, helpers):
    run_import(tmp_path, request(0))
    importer = Importer(Store(tmp_path))
    with start_python(READER, tmp_path / "traces.duckdb") as reader:
        assert reader.stdout.readline() == "open\n"
        feed(importer, request(1))
        with pytest.raises(StoreBusyError, match="close it there"):
            importer.finish()
    assert all(helper.returncode is not None for helper in helpers)


KILLED_IMPORT = """
    import functools, io, os, sys
    from turnscope.integrations.importers import Importer, batches
    from turnscope.storage import Store, helper_process

    batches._BATCH_BYTES = 0
    witness = os.dup(1)  # the test's pipe stays open as long as the helper lives
    helper_process.start = functools.partial(helper_process.start, pass_fds=[witness])
    importer = Importer(Store.create(sys.argv[1]))
    importer.add_stream(io.BytesIO(sys.argv[2].encode()), "input")
    print("handed over", flush=True)
    sys.stdin.read()
"""


@pytest.mark.skipif(os.name != "posix", reason="passes a file descriptor on")
def test_the_helper_of_a_killed_import_ends_its_write_and_then_itself(tmp_path):
    with start_python(KILLED_IMPORT, tmp_path, as_lines([request(1)]).decode()) as process:
        assert process.stdout.readline() == "handed over\n"
        process.send_signal(signal.SIGKILL)
        assert process.stdout.read() == ""
    assert Store(tmp_path).count() == 1
