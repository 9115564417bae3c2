import os

import pytest
from hypothesis import settings

from turnscope.redaction import TurnRedactor

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")
# While the scanner compiles, turns are recorded in threads. Only the test of that should meet it.
TurnRedactor().redact([])


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture(autouse=True)
def _own_environment(monkeypatch):
    """No test may reach the developer's store, collector or API account."""
    prefixes = ("TURNSCOPE_", "OTEL_", "HONEYCOMB_", "ANTHROPIC_", "OPENAI_", "MAX_TOOL_")
    for name in [name for name in os.environ if name.startswith(prefixes)]:
        monkeypatch.delenv(name)
    monkeypatch.delenv("COLUMNS", raising=False)  # parallel workers inherit it
