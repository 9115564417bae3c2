"""Sends spans over OTLP, for live and later export alike.

The SDK's exporters are not used, as they report rejected spans as sent, batch by count rather than
by size, and drop what overflows their queue.
"""
