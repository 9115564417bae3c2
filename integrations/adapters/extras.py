"""A clear message for an adapter whose framework is not installed."""

from collections.abc import Generator
from contextlib import contextmanager


@contextmanager
def needs_extra(extra: str) -> Generator[None]:
    try:
        yield
    except ImportError as error:
        advice = f"this adapter needs its extra: pip install 'turnscope[{extra}]' ({error})"
        raise ImportError(advice, name=error.name) from error
