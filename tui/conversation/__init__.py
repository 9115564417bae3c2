"""One conversation: its story, the ledger of its writes, and where its values came from."""
