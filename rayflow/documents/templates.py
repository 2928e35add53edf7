"""Looks over a template before it is stored, so that what `sandbox` would refuse is known at once."""

import re
from contextlib import suppress
from functools import lru_cache

import jinja2
from jinja2 import nodes

from rayflow.documents.allowance import SECRETS

_ENVIRONMENT = jinja2.Environment(extensions=["jinja2.ext.do"])
_PLAIN_TAG = re.compile(r"""(?<!\{)\{\{[^{}'"]*\}\}""")
_OPENING = re.compile(r"\{[{%#]")


def secrets_in(text: str, may_read_files: bool) -> frozenset[str]:
    """Which of `var` and `conn` it uses. Raises `ValueError` for a template that cannot be used."""
    if not _OPENING.search(_PLAIN_TAG.sub(" ", text)):  # Texts differ, but the same few tags are in most.
        with suppress(ValueError):  # Only the whole text can say on which line.
            return _secrets_in("".join(_PLAIN_TAG.findall(text)), may_read_files)
    return _secrets_in(text, may_read_files)


class NoTemplate(ValueError):
    """Jinja cannot read it."""


@lru_cache(maxsize=256)
def _secrets_in(text: str, may_read_files: bool) -> frozenset[str]:
    try:
        tree = _ENVIRONMENT.parse(text)
        attributes = [each.attr for each in tree.find_all(nodes.Getattr)]
    except jinja2.TemplateSyntaxError as error:
        raise NoTemplate(f"This template is wrong on its line {error.lineno}: {error.message}") from None
    except RecursionError:
        raise ValueError("This template is nested too deeply.") from None
    for name in attributes:
        if name.startswith("__"):
            raise ValueError(f"A template may not read the attribute {name}.")
    if not may_read_files and any(tree.find_all((nodes.Include, nodes.Import, nodes.FromImport, nodes.Extends))):
        raise ValueError("A template may not read files here.")
    return frozenset(each.name for each in tree.find_all(nodes.Name) if each.name in SECRETS)
