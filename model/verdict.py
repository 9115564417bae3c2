"""The public name of a turn's verdict, which `report/verdict.py` works out."""

from .report.verdict import Verdict, verdict_of

__all__ = ["Verdict", "verdict_of"]
