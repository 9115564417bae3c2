"""The read side: filters, lists, statistics and the user's own SQL."""
