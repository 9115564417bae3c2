"""A report for people with no terminal: one HTML file that needs no network and no scripts."""

from .render import write_report

__all__ = ["write_report"]
