"""Turns from what other agents leave behind: histories, transcripts and spans."""

from .importer import Importer, files_in
from .report import Imported, Problem

__all__ = ["Imported", "Importer", "Problem", "files_in"]
