"""A connection as a URI and as JSON, the two forms in which Airflow writes one. Errors never quote the text."""

import json
import re
from collections.abc import Mapping
from typing import Any
from urllib.parse import parse_qsl, quote, unquote, urlencode, urlsplit

from rayflow.sdk.masking import MASK, is_sensitive

EXTRA_KEY = "__extra__"  # In a URI's query, holds an extra that is more than a flat set of texts.
FIELDS = ("conn_type", "description", "login", "password", "host", "port", "schema", "extra")

_MALFORMED = "its host or port is malformed; percent-encode any / ? # [ ] or @ in the password and after the host"
# A password before an @, a token alone in that place, or the value of a named option.
_CREDENTIAL = re.compile(
    r"^(?:(?:[\w+.:-]{1,99}://)?[^:/@]*:|https?://)(?P<password>[^/]*[^/:])(?=@)"
    r"|[?&;](?P<name>[\w.-]+)=(?P<value>[^&;]+)"
)


def credentials_in(url: str) -> list[str]:
    """As they are written, and as they are meant."""
    found = [_credential(match) for match in _CREDENTIAL.finditer(url)]
    return [form for each in found if each for form in (each, unquote(each))]


def shown_host(host: str) -> str:
    def hide(match: re.Match[str]) -> str:
        return match[0].removesuffix(secret) + MASK if (secret := _credential(match)) else match[0]

    return _CREDENTIAL.sub(hide, host)


def _credential(match: re.Match[str]) -> str | None:
    return match["value"] if is_sensitive(match["name"]) else match["password"]


def from_text(text: str) -> dict[str, Any]:
    text = text.strip()
    return from_mapping(json.loads(text)) if text.startswith("{") else from_uri(text)


def from_mapping(given: Mapping[str, Any]) -> dict[str, Any]:
    fields = {name: value for name, value in given.items() if name != "conn_id" and value is not None}
    if "extra_dejson" in fields and "extra" not in fields:
        fields["extra"] = fields.pop("extra_dejson")
    if unknown := fields.keys() - {*FIELDS, "uri"}:
        raise ValueError(f"it cannot have the field {min(unknown)!r}; the fields are {', '.join(FIELDS)} and uri")
    if not isinstance(extra := fields.pop("extra", None) or "", str):
        extra = json.dumps(extra)
    if nested := [name for name, value in fields.items() if isinstance(value, dict | list)]:
        raise ValueError(f"its {nested[0]} must be text")
    fields = {name: str(value) for name, value in fields.items()}
    if port := fields.get("port", "").strip():
        if not (port.isascii() and port.isdigit() and len(port) < 10):
            raise ValueError("its port is not a number")
        fields["port"] = int(port)
    else:
        fields.pop("port", None)
    if "conn_type" in fields:
        fields["conn_type"] = _type_name(fields["conn_type"])
    fields |= {"extra": extra} if extra else {}
    return from_uri(fields.pop("uri")) | fields if "uri" in fields else fields


def from_uri(uri: str) -> dict[str, Any]:
    scheme, separator, rest = uri.partition("://")
    if not separator:
        scheme, rest = "", uri.removeprefix("//")
    # A host may carry a protocol of its own, as in http://https://example.com.
    protocol, separator, address = rest.partition("://")
    if not separator or not protocol.replace("+", "").isalnum():
        protocol, separator, address = "", "", rest
    try:
        parts = urlsplit("//" + address)
        port = parts.port
    except ValueError:
        # The text in the port's place is most often the start of a password.
        raise ValueError(_MALFORMED) from None
    if ":" in parts.netloc and "@" in parts.path + parts.query.partition("=")[0] + parts.fragment:
        raise ValueError(_MALFORMED)  # As in user:2024/Spring@host, where 2024 only looks like a port.
    host = unquote(parts.hostname or "")
    if "/" in host:  # A path, such as a socket's, in which case matters.
        host = unquote(parts.netloc.rpartition("@")[2].partition(":")[0])
    query = dict(parse_qsl(parts.query, keep_blank_values=True))
    return {
        "conn_type": _type_name(scheme.lower()),
        "host": host and protocol + separator + host,
        "port": port,
        "schema": unquote(parts.path[1:]),
        "login": parts.username and unquote(parts.username),
        "password": parts.password and unquote(parts.password),
        "extra": query.get(EXTRA_KEY, json.dumps(query)) if parts.query else None,
    }


def to_uri(of: Any) -> str:
    """`of` has the fields as attributes."""
    uri = f"{of.conn_type.lower().replace('_', '-')}://" if of.conn_type else "//"
    protocol, separator, host = (of.host or "").rpartition("://")
    if protocol == of.conn_type:
        host = of.host or ""
    else:
        uri += protocol + separator
    user = quote(of.login or "", safe="")
    if of.password is not None:
        user += ":" + quote(of.password, safe="")
    if user or (of.port and not host):
        uri += user + "@"
    uri += quote(host, safe="") + (f":{of.port}" if of.port else "")
    path = "/" + quote(of.schema or "", safe="")
    if not of.extra:
        return uri + path if of.schema else uri
    try:
        extra = json.loads(of.extra)
    except ValueError:
        extra = None
    flat = extra and isinstance(extra, dict) and all(isinstance(value, str) for value in extra.values())
    return f"{uri}{path}?{urlencode(extra if flat else {EXTRA_KEY: of.extra})}"


def _type_name(scheme: str) -> str:
    return "postgres" if scheme == "postgresql" else scheme.replace("-", "_")
