"""Secrets that this process has seen, and their removal from text that leaves it."""

import json
import os
import re
import threading
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any
from urllib.parse import quote, quote_plus

MASK = "***"

_SHORTEST = 5  # Hiding shorter text would garble logs, and give the secret away by where the gaps are.
_OWN_NAMES = os.environ.get("AIRFLOW__CORE__SENSITIVE_VAR_CONN_NAMES", "").split(",")
_SENSITIVE_NAME = re.compile(
    r"pass(word|wd|phrase)|secret|token|(api|private|access)[-_. ]?key|authorization|keyfile_dict|service_account"
    r"|connection_string|webhook_url|prox(y|ies)"
    + "".join(f"|{re.escape(name.strip().lower())}" for name in _OWN_NAMES if name.strip())
)

_lock = threading.RLock()  # A signal handler may come by a secret too.
_given: set[str] = set()
_secrets: tuple[str, ...] = ()  # Longest first, so that a secret which contains another is hidden whole.
_witness: Callable[[], None] | None = None


def is_sensitive(name: object) -> bool:
    return isinstance(name, str) and _SENSITIVE_NAME.search(name.lower()) is not None


def known_secrets() -> tuple[str, ...]:
    """In every form that is looked for. It is the same tuple until there is a new secret."""
    return _secrets


def on_new_secret(witness: Callable[[], None] | None) -> None:
    """Have `witness` called before whoever came by a secret can print it."""
    global _witness
    _witness = witness


def mask_secret(secret: object, name: str | None = None) -> None:
    """Hide `secret` from now on. With a `name`, and for a dict's values, only where the name is a sensitive one."""
    if isinstance(secret, str):
        if secret in _given:
            return
        if name is None or is_sensitive(name):
            _add(secret)
        if secret.lstrip().startswith(("{", "[")) and is_sensitive(secret):
            with suppress(ValueError, RecursionError):
                mask_secret(json.loads(secret), "")
    elif isinstance(secret, Mapping):
        for key, value in secret.items():
            mask_secret(value, name if is_sensitive(name) else str(key))
    elif isinstance(secret, list | tuple | set):
        for value in secret:
            mask_secret(value, name)
    elif type(secret) is int:
        mask_secret(str(secret), name)


async def amask_secret(secret: object, name: str | None = None) -> None:
    mask_secret(secret, name)


def _add(secret: str) -> None:
    global _secrets
    data = secret.encode(errors="replace")
    # Logs are cut into lines, and a secret is escaped inside a container, JSON, a URL or a shell command.
    forms = {secret, secret.strip(), *secret.splitlines(), quote(data), quote(data, safe=""), quote_plus(data)}
    forms |= {repr(secret)[1:-1], repr(f'{secret}"')[1:-2], repr(data)[2:-1], secret.replace("'", "'\"'\"'")}
    forms |= {json.dumps(secret)[1:-1], json.dumps(secret, ensure_ascii=False)[1:-1]}
    with _lock:
        if len(secret.strip()) >= _SHORTEST:
            new = {form for form in forms if len(form.strip()) >= _SHORTEST}.difference(_secrets)
            _secrets = tuple(sorted([*_secrets, *new], key=len, reverse=True))
            if _witness:
                _witness()
        _given.add(secret)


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


def without_secrets(item: Any) -> Any:
    """A copy of a JSON value with known secrets hidden. Unlike `redact`, it leaves other text whatever its name."""
    if isinstance(item, dict):
        return {key: without_secrets(value) for key, value in item.items()}
    return list(map(without_secrets, item)) if isinstance(item, list) else redact(item)


def _new_lock() -> None:
    global _lock
    _lock = threading.RLock()


os.register_at_fork(after_in_child=_new_lock)
