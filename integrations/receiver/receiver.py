"""Starts and stops the two servers, on a thread of their own."""

import os
from collections.abc import Mapping
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Self

from ...model import Mode
from ...storage import Store
from .address import DEFAULT_GRPC, DEFAULT_HTTP, TOKEN_VARIABLE, Address, ListenError

if TYPE_CHECKING:
    from ...replay import App
    from ..settings import Settings
    from .pipeline import Pipeline


class Receiver:
    """Listens from `start` to `stop`, or within a `with` block.

    An address is `HOST:PORT`, where port 0 takes a free one, or `None` to leave that protocol off.
    The default `token` is `$TURNSCOPE_TOKEN`. Any address but loopback needs one.
    `modes`, `app` and `settings` describe the tools, as they do for `Importer`.
    """

    def __init__(
        self,
        store: str | Path | None = None,
        *,
        http: str | None = DEFAULT_HTTP,
        grpc: str | None = DEFAULT_GRPC,
        token: str | None = None,
        modes: Mapping[str, Mode] | None = None,
        app: "App | None" = None,
        settings: "Settings | None" = None,
    ) -> None:
        self.http = Address.parse(http) if http else None
        self.grpc = Address.parse(grpc) if grpc else None
        self._token = token or os.environ.get(TOKEN_VARIABLE, "").strip() or None
        self._folder, self._modes, self._app, self._settings = store, modes, app, settings
        self._pipeline: Pipeline | None = None
        self._running = ExitStack()
        if not (self.http or self.grpc):
            raise ListenError("HTTP and gRPC cannot both be off")
        for address in filter(None, (self.http, self.grpc)):
            if not (address.is_loopback or self._token):
                raise ListenError(
                    f"other machines can reach {address}; set {TOKEN_VARIABLE} to a token for them"
                )

    def start(self) -> None:
        """Returns once both servers listen. Raises `ListenError` if one cannot."""
        # The servers' libraries take a while to load, and only a running receiver needs them.
        from anyio.from_thread import start_blocking_portal

        from ..importers import Importer
        from .grpc_server import serving_grpc
        from .http_server import serving_http
        from .pipeline import Pipeline
        from .service import ExportService

        with ExitStack() as stack:
            listener = self.http and stack.enter_context(self.http.bind("--http"))
            if self.http and listener:
                self.http = self.http._replace(port=listener.getsockname()[1])
            if self.grpc:
                with self.grpc.bind("--grpc") as probe:  # gRPC does not say why it cannot bind
                    self.grpc = self.grpc._replace(port=probe.getsockname()[1])
            store = Store.create(self._folder)
            importer = partial(
                Importer, store, modes=self._modes, app=self._app, settings=self._settings
            )
            try:
                self._pipeline = Pipeline(store, self._app, importer)
            except OSError as error:
                raise ListenError(f"cannot write to {store.folder}: {error.strerror}") from None
            stack.callback(self._pipeline.close)
            service = ExportService(self._pipeline, self._token)
            stack.callback(service.close)
            on_loop = stack.enter_context(start_blocking_portal()).wrap_async_context_manager
            if listener:
                stack.enter_context(on_loop(serving_http(service, listener)))
            if self.grpc:
                stack.enter_context(on_loop(serving_grpc(service, self.grpc)))
            self._running = stack.pop_all()

    def stop(self) -> None:
        """Returns once the accepted spans are in the store."""
        self._running.close()

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    @property
    def received(self) -> int:
        """How many spans have been accepted since the start."""
        return self._pipeline.received if self._pipeline else 0

    @property
    def problem(self) -> str | None:
        """Why spans are not reaching the store, while that is so."""
        return self._pipeline and self._pipeline.problem

    def instructions(self) -> str:
        """A few lines that say how to point an agent here. They never hold the token."""
        protocols = {"http/protobuf": self.http, "grpc": self.grpc}
        (protocol, url), *other = [(name, at.url) for name, at in protocols.items() if at]
        lines = [
            "Start your agent with these variables:",
            "",
            f"  export OTEL_EXPORTER_OTLP_ENDPOINT={url}",
            f"  export OTEL_EXPORTER_OTLP_PROTOCOL={protocol}",
            "  export OTEL_BSP_SCHEDULE_DELAY=500",
            "  export OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT=SPAN_ONLY",
        ]
        if self._token:
            header = f"authorization=Bearer%20${TOKEN_VARIABLE}"
            lines.append(f'  export OTEL_EXPORTER_OTLP_HEADERS="{header}"')
        lines += (f"\nAn agent that sends gRPC needs the endpoint {url}." for _, url in other)
        return "\n".join(lines)
