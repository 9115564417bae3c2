"""The base of the errors that a user can act on."""


class TurnscopeError(Exception):
    """Bad input or a bad state, named in one line. The command line prints it and exits with 2."""
