"""Which variables, connections and state can be stored, and how much of them people may be shown."""

import json
import re
from collections.abc import Mapping
from typing import Any, TypeVar

from msgspec.structs import asdict, replace

from rayflow.errors import BadInput
from rayflow.protocol.lookups import SetState, StoredConnection, StoredVariable
from rayflow.sdk.masking import MASK, is_sensitive, redact
from rayflow.secrets.forms import shown_host

Record = TypeVar("Record", StoredVariable, StoredConnection)

MAX_NAME = 250
MAX_VALUE = 4 * 2**20
_MOVED_MASK = f"A {MASK} stands for a secret only where it was shown. Write the secret out."
_UNSTORABLE = re.compile("[\0\ud800-\udfff]")


def name_of(record: StoredVariable | StoredConnection) -> str:
    return record.key if isinstance(record, StoredVariable) else record.conn_id


def is_name(name: object) -> bool:
    return isinstance(name, str) and bool(name.strip()) and len(name) <= MAX_NAME and not _UNSTORABLE.search(name)


def check(record: StoredVariable | StoredConnection) -> None:
    """Raise `BadInput` for what cannot be stored. The message never holds a value."""
    subject = "Variable" if isinstance(record, StoredVariable) else "Connection"
    _check_texts(subject, name_of(record), asdict(record))
    if isinstance(record, StoredConnection):
        if record.port is not None and not 0 <= record.port <= 65535:
            raise BadInput(f"Connection {record.conn_id!r}: its port must be between 0 and 65535.")
        if record.extra and not isinstance(_container(record.extra), dict):
            raise BadInput(f"Connection {record.conn_id!r}: its extra must be a JSON object.")


def check_state(request: SetState) -> None:
    if request.key is not None:
        _check_texts("State", request.key, {"value": request.value})


def _check_texts(subject: str, name: str, fields: Mapping[str, object]) -> None:
    if not is_name(name):
        raise BadInput(f"{subject} {str(name)[:60]!r}: a name is text of 1 to {MAX_NAME} characters, without NUL.")
    for field, text in fields.items():
        if isinstance(text, str) and len(text) > MAX_VALUE:
            raise BadInput(f"{subject} {name!r}: its {field} is over the limit of {MAX_VALUE:,} characters.")
        if isinstance(text, str) and _UNSTORABLE.search(text):
            raise BadInput(f"{subject} {name!r}: its {field} holds a NUL, or is not valid Unicode.")


def shown(record: Record) -> Record:
    """The record for pages and replies: `***` stands for a password, and for whatever has a sensitive name."""
    if isinstance(record, StoredVariable):
        return replace(record, value=MASK if is_sensitive(record.key) else _shown_json(record.value))
    host, extra = record.host and shown_host(record.host), record.extra and _shown_json(record.extra)
    return replace(record, host=host, password=record.password and MASK, extra=extra)


def shown_conf(text: str) -> Any:
    """A JSON object for pages and replies, with `***` for all text under a sensitive name."""
    conf = json.loads(text)
    try:
        return redact(conf) if is_sensitive(text) else conf
    except RecursionError:
        return dict.fromkeys(conf, MASK)


def restored(edited: Record, stored: Any) -> Record:
    """An edit of what `shown` gave, with the stored secrets back wherever `***` was left standing."""
    if isinstance(edited, StoredVariable):
        return replace(edited, value=_restored_json(edited.value, stored.value))
    host = stored.host if stored.host and edited.host == shown_host(stored.host) else edited.host
    if host and host != stored.host and MASK in host:
        raise BadInput(_MOVED_MASK)
    password = _restore(MASK, stored.password) if edited.password == MASK else edited.password
    extra = edited.extra and _restored_json(edited.extra, stored.extra or "")
    return replace(edited, host=host, password=password, extra=extra)


def _dumps(value: Any) -> str:
    """Half of a surrogate pair, which JSON allows and UTF-8 does not, stays an escape."""
    return json.dumps(value, ensure_ascii=False).encode(errors="backslashreplace").decode()


def _container(text: str) -> Any:
    try:
        return json.loads(text) if text.lstrip().startswith(("{", "[")) else None
    except (ValueError, RecursionError):
        return None


def _shown_json(text: str) -> str:
    if not is_sensitive(text) or not text.lstrip().startswith(("{", "[")):
        return text
    value = _container(text)
    try:
        hidden = _hide(value)
    except RecursionError:
        return MASK
    if value is None:
        return MASK  # JSON with a slip in it, which names something sensitive.
    return text if hidden == value else _dumps(hidden)


def _hide(value: Any) -> Any:
    if isinstance(value, dict):
        return {
            key: MASK if is_sensitive(key) and item not in (None, "") else _hide(item) for key, item in value.items()
        }
    if isinstance(value, list):
        return [_hide(item) for item in value]
    return _shown_json(value) if isinstance(value, str) else value


def _restored_json(edited: str, stored: str) -> str:
    if edited == MASK or edited == _shown_json(stored):
        return stored
    value = _container(edited) if MASK in edited else None
    if value is None and f'"{MASK}"' in edited and _shown_json(stored) != stored:
        raise BadInput(f"The value is no longer JSON, so its {MASK} cannot stand for a secret.")
    return edited if value is None else _dumps(_restore(value, _container(stored)))


def _restore(edited: Any, stored: Any) -> Any:
    """`stored` is what was in the same place, or None."""
    if isinstance(edited, dict):
        return {
            key: _restore(item, stored.get(key) if isinstance(stored, dict) else None) for key, item in edited.items()
        }
    if isinstance(edited, list):
        items = stored if isinstance(stored, list) else []
        return [_restore_item(item, at, edited, items) for at, item in enumerate(edited)]
    if edited == MASK:
        if stored is None:
            raise BadInput(_MOVED_MASK)
        return stored
    if isinstance(edited, str):
        return _restored_json(edited, stored if isinstance(stored, str) else "")
    return edited


def _restore_item(item: Any, at: int, edited: list[Any], stored: list[Any]) -> Any:
    """Items may have been moved or removed, and one must never be given another's secret."""
    if MASK not in json.dumps(item):
        return item
    alike = [candidate for candidate in stored if _hide(candidate) == item]
    if len(alike) == 1:
        return alike[0]
    if len(edited) != len(stored):
        raise BadInput(f"It is not clear which secret a {MASK} in a changed list stands for. Write the secret out.")
    return _restore(item, stored[at])
