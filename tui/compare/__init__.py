"""The screens that compare a turn or a conversation with another: diff, what-if and explore."""
