"""Serves a store to a coding agent over MCP. Only `server` needs the `mcp` extra."""
