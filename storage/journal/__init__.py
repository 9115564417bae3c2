"""The journal's files, which recording processes append to and folds read."""
