"""The write side: each process appends its turns to journal files of its own."""
