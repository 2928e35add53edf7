"""Secrets that this process has seen, and their removal from text that leaves it."""

import re
import threading
from collections.abc import Mapping
from typing import Any

MASK = "***"

_SHORTEST = 5  # Hiding shorter text would garble logs, and give the secret away by where the gaps are.
_SENSITIVE_NAME = re.compile(
    r"pass(word|wd|phrase)|secret|token|(api|private|access)[-_. ]?key|authorization|keyfile_dict|service_account"
    r"|connection_string|webhook_url|prox(y|ies)",
    re.IGNORECASE,
)

_lock = threading.Lock()
_secrets: tuple[str, ...] = ()  # Longest first, so that a secret which contains another is hidden whole.


def is_sensitive(name: object) -> bool:
    return isinstance(name, str) and _SENSITIVE_NAME.search(name) is not None


def mask_secret(secret: object, name: str | None = None) -> None:
    """Hide `secret` from now on. With a `name`, and for a dict's values, only where the name is a sensitive one."""
    global _secrets
    if isinstance(secret, Mapping):
        for key, value in secret.items():
            mask_secret(value, name if is_sensitive(name) else str(key))
    elif isinstance(secret, list | tuple | set):
        for value in secret:
            mask_secret(value, name)
    elif isinstance(secret, str) and (name is None or is_sensitive(name)):
        # Logs are cut into lines, and a secret inside a printed container has its quotes and breaks escaped.
        forms = {secret, repr(secret)[1:-1], *secret.splitlines()}
        with _lock:
            new = {form for form in forms if len(form.strip()) >= _SHORTEST}.difference(_secrets)
            if new:
                _secrets = tuple(sorted([*_secrets, *new], key=len, reverse=True))


def redact(item: Any, name: str | None = None) -> Any:
    """A copy of text or of a container with known secrets hidden, and all text under a sensitive name."""
    if isinstance(item, str):
        if name is not None and is_sensitive(name):
            return MASK
        for secret in _secrets:
            item = item.replace(secret, MASK)
        return item
    if isinstance(item, Mapping):
        return {key: redact(value, name if is_sensitive(name) else key) for key, value in item.items()}
    if isinstance(item, list | tuple):
        hidden = [redact(value, name) for value in item]
        return hidden if isinstance(item, list) else tuple(hidden)
    return item
