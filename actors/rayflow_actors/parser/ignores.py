"""Which files the `.airflowignore` files of a folder keep from being imported."""

import logging
import re
from pathlib import Path

from pathspec import GitIgnoreSpec

log = logging.getLogger(__name__)

IGNORE_FILE = ".airflowignore"


class Ignores:
    def __init__(self) -> None:
        self.changed = False  # For the caller to clear.
        self._texts: dict[str, str] = {}
        self._rules: dict[str, GitIgnoreSpec] = {}

    def read(self, folder: str, file: str) -> None:
        try:
            text = Path(file).read_text(encoding="utf-8-sig", errors="replace")
        except OSError as error:
            log.warning("Cannot read %s: %s", file, error.strerror)
            return
        if text != self._texts.get(folder):
            # Unlike git, Airflow allows a comment after a pattern.
            patterns = [line.partition("#")[0].strip() for line in text.splitlines()]
            self._rules[folder] = GitIgnoreSpec.from_lines(each for each in patterns if _is_glob(each, file))
            self._texts[folder], self.changed = text, True

    def forget(self, folder: str) -> None:
        if folder in self._texts:
            del self._texts[folder], self._rules[folder]
            self.changed = True

    def __contains__(self, path: str) -> bool:
        """As in git: a deeper file's rules win, and nothing in an ignored folder can be taken back."""
        parts = path.split("/")
        found = [(at, rules) for at in range(len(parts)) if (rules := self._rules.get("/".join(parts[:at])))]
        for end in range(1, len(parts) + 1):
            tail = "/" if end < len(parts) else ""
            verdicts = [rules.check_file("/".join(parts[at:end]) + tail).include for at, rules in found if at < end]
            if next((verdict for verdict in reversed(verdicts) if verdict is not None), False):
                return True
        return False


def _is_glob(pattern: str, file: str) -> bool:
    try:
        GitIgnoreSpec.from_lines([pattern])
    except (ValueError, re.error):
        log.warning("%s: %r is not a glob pattern, so it matches nothing.", file, pattern)
        return False
    return True
