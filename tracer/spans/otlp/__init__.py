"""Sends spans through opentelemetry-exporter-otlp, for live and later export alike.

The exporters encode, compress and send. The code here adds what they lack: batches of a bounded
size, a ledger, the receiver's answer (they report rejected spans as sent), and retries that outlast
an outage (they give up after six tries).
"""
