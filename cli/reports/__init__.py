"""What the debugger's commands print for people."""
