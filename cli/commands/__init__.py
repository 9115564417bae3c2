"""One module for each command, and the table that lists them."""

from typing import Final

# Each command is the function `run` of the module with its name, imported only when it is used.
COMMANDS: Final[dict[str, str]] = {
    "demo": "Run three sample agents, record them, and open the debugger.",
    "ls": "List turns or conversations, newest first.",
    "sql": "Run a read-only SQL query.",
    "import": "Import histories, transcripts, spans, bundles or other stores.",
    "repair": "Mend a message history that its vendor refuses.",
    "status": "Show the store's size and health.",
    "prune": "Delete the oldest turns, by age or size.",
    "show": "Give the verdict on a conversation or a turn, with its writes and a fix to try.",
    "check": "Fail if turns hold findings, or more of them than a baseline.",
    "replay": "Re-execute turns and compare them with the record.",
    "whatif": "Simulate turns under another policy, other tags or other outcomes.",
    "explore": "Try a turn's other completion orders, failures and interrupts.",
    "diff": "Put two turns side by side.",
    "pin": "Write a pytest that keeps a turn from going wrong again.",
    "stats": "Sum up latency and errors by tool, and risky turns by model.",
    "export": "Send turns to Jaeger, Honeycomb or any OTLP endpoint, or write them to a file.",
    "pull": "Fetch turns from Jaeger or ClickHouse.",
    "serve": "Receive OTLP from running agents.",
    "mcp": "Serve the store, read-only, to a coding agent.",
}
