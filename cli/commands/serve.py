"""`turnscope serve`: running agents' spans into the store."""

import signal
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import Final

from ...integrations.receiver import DEFAULT_GRPC, DEFAULT_HTTP, Receiver
from ...model.wording import count
from ..import_options import NO_IMPORT_OPTIONS, ImportOptions
from ..options import StoreOption
from ..pasting import pasteable

_OFF: Final = "off"


def run(
    *,
    http: str = DEFAULT_HTTP,
    grpc: str = DEFAULT_GRPC,
    tools: ImportOptions = NO_IMPORT_OPTIONS,
    store: StoreOption = None,
) -> int:
    """Receive OTLP from running agents, in any language, until interrupted.

    An address other than loopback needs a bearer token in $TURNSCOPE_TOKEN.

    Parameters
    ----------
    http
        HOST:PORT for OTLP over HTTP, or off.
    grpc
        HOST:PORT for OTLP over gRPC, or off.
    """
    with receiver_for(store, http, grpc, tools) as receiver, suppress(KeyboardInterrupt):
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        print(f"Listening. {receiver.instructions()}")
        print(f"Watch in another terminal: {pasteable(store=store)}", flush=True)
        while True:
            time.sleep(3600)
    print(f"Received {count(receiver.received, 'span')}.")
    if receiver.problem:
        print("turnscope: the next `serve` will store those that wait", file=sys.stderr)
    return 1 if receiver.problem else 0


def receiver_for(store: Path | None, http: str, grpc: str, tools: ImportOptions) -> Receiver:
    return Receiver(
        store,
        http=None if http == _OFF else http,
        grpc=None if grpc == _OFF else grpc,
        **tools.resolved(),
    )
