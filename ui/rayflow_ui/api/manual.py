"""The OpenAPI document as a page. It is made here, and needs no script."""

from collections import defaultdict
from functools import cache
from typing import Any

from fastapi import FastAPI
from jinja2 import Environment, PackageLoader
from markupsafe import Markup, escape

_LIMITS = {"minimum": "from", "maximum": "to", "maxLength": "length to", "maxItems": "items to", "pattern": "matching"}


@cache
def page(api: FastAPI) -> str:
    document = api.openapi()
    subjects = defaultdict(list)
    for path, methods in document["paths"].items():
        for method, route in methods.items():
            subjects[route["tags"][0]].append(route | {"method": method.upper(), "path": path})
    templates = Environment(loader=PackageLoader("rayflow_ui.api", "."), autoescape=True, trim_blocks=True)
    templates.filters |= {"type": _type, "prose": _prose}
    return templates.get_template("manual.html").render(subjects=subjects, models=document["components"]["schemas"])


def _type(schema: dict[str, Any]) -> Markup:
    if "$ref" in schema:
        return Markup('<a href="#{0}">{0}</a>').format(schema["$ref"].rpartition("/")[2])
    if "anyOf" in schema:
        return Markup(" or ").join(map(_type, schema["anyOf"]))
    if "enum" in schema or "const" in schema:
        return Markup(" | ").join(Markup("<code>{}</code>").format(each) for each in _choices(schema))
    if "prefixItems" in schema:
        return Markup("[{}]").format(Markup(", ").join(map(_type, schema["prefixItems"])))
    if schema.get("type") == "array":
        return Markup("list of {}").format(_type(schema.get("items", {})))
    limits = [f"{word} {schema[key]}".removesuffix(".0") for key, word in _LIMITS.items() if key in schema]
    return escape(" ".join([schema.get("format") or schema.get("type", "any JSON"), *limits]))


def _choices(schema: dict[str, Any]) -> list[str]:
    return [str(each).lower() if isinstance(each, bool) else each for each in schema.get("enum") or [schema["const"]]]


def _prose(text: str) -> Markup:
    parts = str(text).split("`")
    return Markup().join(Markup("<code>{}</code>").format(part) if at % 2 else part for at, part in enumerate(parts))
