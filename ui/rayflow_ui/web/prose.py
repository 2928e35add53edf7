"""Users' Markdown and code as HTML in which their text stays text. The libraries are slow to import."""

import difflib
import textwrap
from functools import cache, lru_cache
from typing import TYPE_CHECKING

from markupsafe import Markup, escape

if TYPE_CHECKING:
    from markdown_it import MarkdownIt

_MOST_STYLED = 40_000  # Characters. More would take longer than a page may.
_MOST_COMPARED = 5000  # Lines, from the first that differs to the last.
_CONTEXT = 3


@cache
def _parser() -> "MarkdownIt":
    from markdown_it import MarkdownIt

    # Images would be fetched from elsewhere, which the content security policy forbids.
    return MarkdownIt("commonmark", {"html": False}).enable(["table", "strikethrough"]).disable("image")


@lru_cache(maxsize=32)
def markdown(text: str) -> Markup:
    if len(text) > _MOST_STYLED:
        return Markup("<pre>{}</pre>").format(text)
    first, _, rest = text.partition("\n")  # As in a docstring, the first line may be less indented than the others.
    tokens = _parser().parse(f"{first.lstrip()}\n{textwrap.dedent(rest)}")
    for token in tokens:
        token.attrs.pop("style", None)  # A table's alignment.
    return Markup(_parser().renderer.render(tokens, _parser().options, {}))


@lru_cache(maxsize=16)
def code_lines(code: str, is_yaml: bool) -> list[Markup]:
    if len(code) > _MOST_STYLED:
        return list(map(escape, _lines(code)))
    from pygments import highlight
    from pygments.formatters.html import HtmlFormatter
    from pygments.lexers.data import YamlLexer
    from pygments.lexers.python import PythonLexer

    lexer = (YamlLexer if is_yaml else PythonLexer)(stripnl=False)
    return list(map(Markup, _lines(highlight(code, lexer, HtmlFormatter(nowrap=True)))))


def differences(old: str, new: str) -> list[tuple[str, int | None, str]]:
    """The kind, the number in the new text, and the text of each line that has changed or is near a change."""
    before, after = _lines(old), _lines(new)
    start = max(0, _alike(before, after) - _CONTEXT)
    end = max(0, _alike(before[start:][::-1], after[start:][::-1]) - 2 * _CONTEXT)
    before, after = before[start : len(before) - end], after[start : len(after) - end]
    if max(len(before), len(after)) > _MOST_COMPARED:
        return [("gap", None, f"The changes span more than {_MOST_COMPARED:,} lines, which is too many to compare.")]
    found: list[tuple[str, int | None, str]] = []
    for hunk in difflib.SequenceMatcher(None, before, after).get_grouped_opcodes(_CONTEXT):
        found += [("gap", None, "⋯")] * bool(found)
        for kind, old_start, old_end, new_start, new_end in hunk:
            if kind != "equal":
                found += [("removed", None, line) for line in before[old_start:old_end]]
            name = "same" if kind == "equal" else "added"
            found += [(name, start + at + 1, after[at]) for at in range(new_start, new_end)]
    return found


def _alike(one: list[str], other: list[str]) -> int:
    pairs = enumerate(zip(one, other, strict=False))
    return next((at for at, (mine, theirs) in pairs if mine != theirs), min(len(one), len(other)))


def _lines(text: str) -> list[str]:
    return text.replace("\r\n", "\n").removesuffix("\n").split("\n")
