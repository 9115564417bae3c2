"""The screens that compare a turn with another: diff, what-if and explore."""
