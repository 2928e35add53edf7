"""Refusals that have to do with who is asking."""

from rayflow.errors import BadInput


class NotLoggedIn(BadInput):
    pass


class Forbidden(BadInput):
    pass


class TooManyAttempts(BadInput):
    pass
