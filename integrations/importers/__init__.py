"""Turns from what other agents leave behind: histories, transcripts and spans."""

from .follow import Follower
from .importer import Importer, files_in
from .report import Imported, Problem

__all__ = ["Follower", "Imported", "Importer", "Problem", "files_in"]
