"""Finds turns in the spans that other instrumentation made."""
