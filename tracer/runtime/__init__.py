"""Runs a turn on asyncio: handlers, threads, signals, what turns share, and recording."""
