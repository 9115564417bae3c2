"""`turnscope mcp`: the store as read-only tools for a coding agent."""

from importlib.util import find_spec

from ..options import StoreOption, UsageError


def run(*, store: StoreOption = None) -> None:
    """Serve the store to a coding agent, over MCP on standard input and output.

    Its tools list, search, show, trace a value, diff, simulate and query. They change nothing and
    run no handler.
    """
    if find_spec("mcp") is None:
        raise UsageError("this command needs the mcp extra: pip install 'turnscope[mcp]'")
    from ...integrations.mcp_server.server import build_server

    build_server(store).run()
