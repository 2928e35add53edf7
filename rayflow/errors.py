"""Errors that Rayflow itself raises. Their text is written for users and is shown without a traceback."""


class RayflowError(Exception):
    pass


class BadInput(RayflowError):
    """The request, file or setting is wrong, and nothing was changed."""


class NotFound(BadInput):
    pass


class Conflict(BadInput):
    """The request contradicts what is already there, such as a run with the same id."""


class NotLoggedIn(BadInput):
    pass


class Forbidden(BadInput):
    pass


class TooManyAttempts(BadInput):
    pass


class Stale(RayflowError):
    """The caller no longer holds what it acts on: its attempt has ended, or another shard has its lease."""


class Unavailable(RayflowError):
    """Whoever should answer cannot be reached. Asking again later may work."""
