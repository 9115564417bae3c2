"""What the adapters share: each response's calls become a turn of the one scheduler."""
