"""Looks over a template before it is stored, so that what `sandbox` would refuse is known at once."""

from functools import lru_cache

import jinja2
from jinja2 import nodes

from rayflow.documents.allowance import SECRETS

_ENVIRONMENT = jinja2.Environment(extensions=["jinja2.ext.do"])


@lru_cache(maxsize=256)
def secrets_in(text: str, may_read_files: bool) -> frozenset[str]:
    """Which of `var` and `conn` it uses. Raises `ValueError` for a template that cannot be used."""
    try:
        tree = _ENVIRONMENT.parse(text)
        attributes = [each.attr for each in tree.find_all(nodes.Getattr)]
    except jinja2.TemplateSyntaxError as error:
        raise ValueError(f"This template is wrong on its line {error.lineno}: {error.message}") from None
    except RecursionError:
        raise ValueError("This template is nested too deeply.") from None
    for name in attributes:
        if name.startswith("__"):
            raise ValueError(f"A template may not read the attribute {name}.")
    if not may_read_files and tree.find((nodes.Include, nodes.Import, nodes.FromImport, nodes.Extends)):
        raise ValueError("A template may not read files here.")
    return frozenset(each.name for each in tree.find_all(nodes.Name) if each.name in SECRETS)
