"""One reader for each kind of history or transcript."""
