"""How states and users' text look on a terminal."""

import re

# In order of interest: the first that any instance has stands for its task. Click and rich both know these colours.
COLOURS = {
    "running": "cyan",
    "restarting": "cyan",
    "up_for_retry": "yellow",
    "deferred": "magenta",
    "up_for_reschedule": "magenta",
    "scheduled": "blue",
    "failed": "red",
    "waiting": "white",
    "upstream_failed": "yellow",
    "success": "green",
    "skipped": "white",
}

_CONTROL = re.compile("[\0-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def harmless(text: str, keep: str = "\n\t") -> str:
    """Users' text with whatever would steer a terminal written out."""
    return _CONTROL.sub(lambda found: found[0] if found[0] in keep else ascii(found[0])[1:-1], text)
