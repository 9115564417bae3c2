import os

import pytest


@pytest.fixture(autouse=True)
def _no_telemetry(monkeypatch):
    for name in [name for name in os.environ if name.startswith(("LANGSMITH_", "LANGCHAIN_"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("PYDANTIC_AI_NO_VERSION_CHECK", "1")
    monkeypatch.setenv("OPENAI_AGENTS_DISABLE_TRACING", "1")
