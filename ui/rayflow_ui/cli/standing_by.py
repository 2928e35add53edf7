"""What a supervisor does about the other site."""


def wait_for_turn() -> None:
    """Return once this site may schedule."""


def keep_watch() -> None:
    """Start watching, beside the caller, for this site's being superseded."""
