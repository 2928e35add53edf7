"""The source of the functions that travel in the pickle, for tracebacks and for `inspect`.

Only their own lines go, each at its place. The rest of a script or cell may hold a token.
"""

import inspect
import linecache
import os
import tokenize
from collections import defaultdict
from contextlib import suppress
from types import CodeType

from rayflow.client.helpers import nested
from rayflow.protocol.submissions import MAIN


class Excerpts:
    def __init__(self) -> None:
        self._paths: dict[str, str] = {}
        self._lines: defaultdict[str, dict[int, str]] = defaultdict(dict)

    def add(self, code: CodeType) -> str | None:
        """The path that its source has in the snapshot, if it has any."""
        lines = linecache.getlines(code.co_filename)  # This is where IPython keeps cells.
        first = code.co_firstlineno
        if not 0 < first <= len(lines):
            return None
        last = max((end or 0 for each in nested(code) for _, end, _, _ in each.co_positions()), default=first)
        if code.co_name != "<lambda>":
            with suppress(tokenize.TokenError, SyntaxError):  # The file has been edited since.
                last = max(last, first - 1 + len(inspect.getblock(lines[first - 1 :])))
        path = self._path(code.co_filename)
        self._lines[path].update(enumerate(lines[first - 1 : last], first))
        return path

    def files(self) -> dict[str, str]:
        return {
            path: "".join(lines.get(number, "").rstrip("\n") + "\n" for number in range(1, max(lines) + 1))
            for path, lines in self._lines.items()
        }

    def _path(self, file: str) -> str:
        if file not in self._paths:
            # A cell's own name differs from one execution to the next.
            path = f"{MAIN}/{os.path.basename(file)}"
            if not (file.endswith(".py") and os.path.isfile(file)) or path in self._paths.values():
                path = f"{MAIN}/cell-{len(self._paths) + 1}.py"
            self._paths[file] = path
        return self._paths[file]
