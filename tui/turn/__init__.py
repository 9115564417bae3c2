"""One turn: its verdict, its timeline, a replay to step through, and its calls."""
