"""The files of `airflow connections export` and `airflow variables export`. A file's name gives its format.

A reader returns every entry or raises `BadInput`, so nothing can be half imported.
"""

import json
import os
import re
from collections.abc import Callable, Iterable
from typing import Any

import yaml

from rayflow.errors import BadInput
from rayflow.protocol.lookups import StoredConnection, StoredVariable
from rayflow.secrets import documents, forms
from rayflow.secrets.records import Record, check


def content_of(path: str | os.PathLike[str]) -> bytes:
    """Enough of a file to read it, or to refuse it for its size."""
    try:
        with open(path, "rb") as file:
            return file.read(documents.MAX_SIZE + 1)
    except OSError as error:
        raise BadInput(f"Cannot read {path}: {error.strerror}") from None


def read_connections(data: bytes, file_name: str) -> list[StoredConnection]:
    return _read(data, file_name, "AIRFLOW_CONN_", "connection", _connection)


def read_variables(data: bytes, file_name: str, *, descriptions: bool = True) -> list[StoredVariable]:
    """With `descriptions`, an object of just `value` and `description` is a variable that has these."""

    def variable(key: str, entry: Any) -> StoredVariable:
        if descriptions and _looks_described(entry):
            description = entry.get("description")
            return StoredVariable(key=key, value=_text(entry["value"]), description=description and _text(description))
        return StoredVariable(key=key, value=_text(entry))

    return _read(data, file_name, "AIRFLOW_VAR_", "variable", variable)


def write_connections(connections: Iterable[StoredConnection], file_name: str, *, as_uris: bool = False) -> str:
    """`as_uris` is for a .env file, and leaves descriptions out. Otherwise its values are JSON."""
    fields = {each: {name: getattr(each, name) for name in forms.FIELDS} for each in connections}
    if _format(file_name) == "env":
        return _env({each.conn_id: forms.to_uri(each) if as_uris else json.dumps(fields[each]) for each in fields})
    return _dump({each.conn_id: fields[each] for each in fields}, file_name)


def write_variables(variables: Iterable[StoredVariable], file_name: str) -> str:
    """A .env file has no place for descriptions."""
    if _format(file_name) == "env":
        escapes = str.maketrans({"\\": "\\\\", '"': '\\"', "\n": "\\n", "\r": "\\r"})
        return _env({each.key: f'"{each.value.translate(escapes)}"' for each in variables})
    # Values stay text, so that they come back to the letter.
    entries = {
        each.key: {"value": each.value, "description": each.description} if each.description else each.value
        for each in variables
    }
    return _dump(entries, file_name)


def _format(file_name: str) -> str:
    suffix = file_name.rpartition(".")[2].lower().replace("yml", "yaml")
    if suffix not in ("json", "yaml", "env"):
        raise BadInput(f"{file_name}: the name must end in .json, .yaml, .yml or .env.")
    return suffix


def _read(data: bytes, file_name: str, prefix: str, noun: str, make: Callable[[str, Any], Record]) -> list[Record]:
    records = []
    for name, entry in _entries(data, file_name, prefix).items():
        try:
            check(record := make(name, entry))
        except (ValueError, RecursionError) as error:
            raise BadInput(f"{file_name}: {noun} {name[:60]!r}: {error}.") from None
        except BadInput as error:
            raise BadInput(f"{file_name}: {error}") from None
        records.append(record)
    return records


def _entries(data: bytes, file_name: str, prefix: str) -> dict[str, Any]:
    kind = _format(file_name)
    if len(data) > documents.MAX_SIZE:
        raise BadInput(f"{file_name} is over the limit of {documents.MAX_SIZE:,} bytes.")
    try:
        text = data.decode("utf-8-sig")
        if kind == "env":
            return documents.parse_env(text, prefix)
        entries = documents.parse_json(text) if kind == "json" else documents.parse_yaml(text)
    except UnicodeDecodeError:
        raise BadInput(f"{file_name}: save it as UTF-8.") from None
    except ValueError as error:
        raise BadInput(f"{file_name}: {error}.") from None
    if not isinstance(entries, dict):
        raise BadInput(f"{file_name}: it must map names to entries.")
    return entries


def _connection(conn_id: str, entry: Any) -> StoredConnection:
    if isinstance(entry, list) and len(entry) == 1:
        (entry,) = entry
    if isinstance(entry, str):
        fields = forms.from_text(str(entry))
        if fields.get("conn_type") == "":
            raise ValueError("it is neither JSON nor a URI such as postgres://user:password@host")
    elif isinstance(entry, dict):
        if entry.get("conn_id", conn_id) != conn_id:
            raise ValueError("its conn_id is not the name that it stands under")
        extras = {name: documents.typed(entry[name]) for name in ("extra", "extra_dejson") if name in entry}
        fields = forms.from_mapping(entry | extras)
    else:
        raise ValueError("it must be a URI or a mapping of fields")
    return StoredConnection(conn_id=conn_id, conn_type=fields.pop("conn_type", "") or "generic", **fields)


def _looks_described(entry: Any) -> bool:
    return isinstance(entry, dict) and "value" in entry and entry.keys() <= {"value", "description"}


def _text(value: Any) -> str:
    return str(value) if isinstance(value, str) else json.dumps(documents.typed(value), indent=2)


def _dump(entries: dict[str, Any], file_name: str) -> str:
    if _format(file_name) == "json":
        return json.dumps(entries, indent=2) + "\n"
    return yaml.dump(entries, Dumper=yaml.CSafeDumper, allow_unicode=True, sort_keys=False)


def _env(entries: dict[str, str]) -> str:
    for name in entries:
        if re.search(r"[=\s#]|^'|^AIRFLOW_(CONN|VAR)_", name):
            raise BadInput(f"A .env file cannot hold the name {name!r}. Use JSON or YAML.")
    return "".join(f"{name}={value}\n" for name, value in entries.items())
