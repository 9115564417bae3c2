"""Govern and record the tool calls of an agent framework. Each module needs its own extra."""
