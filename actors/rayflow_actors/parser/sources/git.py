"""A branch, tag or commit of a git repository."""

import os
import posixpath
import re
import signal
import subprocess
from contextlib import suppress

from rayflow.errors import BadInput, Unavailable
from rayflow.settings import Settings
from rayflow_actors.parser.sources.base import Mirror

_TIMEOUT = 600
_REF = re.compile(r"[^-+\s:*^~?\[\\][^\s:*^~?\[\\]*")  # Nothing that git would take for an option or a refspec.
_FETCHED = "refs/rayflow/source"
_ENVIRONMENT = {
    "GIT_TERMINAL_PROMPT": "0",
    "GIT_ASKPASS": "",
    "SSH_ASKPASS_REQUIRE": "never",
    "GCM_INTERACTIVE": "never",
    "GIT_ALLOW_PROTOCOL": "file:git:http:https:ssh",
    "GIT_HTTP_LOW_SPEED_LIMIT": "1",
    "GIT_HTTP_LOW_SPEED_TIME": "60",
    "LC_ALL": "C",
}
_CONFIG = {"gc.autoDetach": "false", "gc.pruneExpire": "now", "core.autocrlf": "false", "core.hooksPath": os.devnull}
_OF_ANOTHER_REPOSITORY = ("GIT_INDEX_FILE", "GIT_OBJECT_DIRECTORY", "GIT_COMMON_DIR", "GIT_NAMESPACE")


class GitMirror(Mirror):
    def __init__(self, url: str, ref: str | None, subfolder: str | None, settings: Settings) -> None:
        self._ref = "HEAD" if ref is None else ref.strip()
        if not _REF.fullmatch(self._ref):
            raise BadInput(f"{self._ref!r} is not the name of a branch, a tag or a commit.")
        if ".." in (subfolder or "").split("/"):
            raise BadInput(f"The subfolder {subfolder!r} must lie inside the repository.")
        self._subfolder = posixpath.normpath(f"/{(subfolder or '').strip()}").strip("/")
        super().__init__(url, self._subfolder, settings)
        self._repository = self._place / "git"
        self._commit: str | None = None
        self._running: subprocess.Popen[str] | None = None
        # The URL goes by the environment, so that it is neither an argument to git nor kept in a file.
        self._environment = {name: value for name, value in os.environ.items() if name not in _OF_ANOTHER_REPOSITORY}
        self._environment |= _ENVIRONMENT | {"GIT_DIR": str(self._repository), "GIT_WORK_TREE": str(self._files)}
        first = int(os.environ.get("GIT_CONFIG_COUNT") or 0)
        for number, (key, value) in enumerate((_CONFIG | {"remote.source.url": url}).items(), first):
            self._environment |= {f"GIT_CONFIG_KEY_{number}": key, f"GIT_CONFIG_VALUE_{number}": value}
            self._environment["GIT_CONFIG_COUNT"] = str(number + 1)

    def close(self) -> None:
        super().close()
        self._kill()

    def _fetch(self) -> bool:
        for lock in self._repository.rglob("*.lock"):  # Left by a git that was killed.
            lock.unlink()
        if self._commit is None:
            self._git("init", "--quiet", "--template=")
        options = ["--quiet", "--depth=1", "--no-tags", "--no-write-fetch-head", "--no-recurse-submodules"]
        self._git("fetch", *options, "--", "source", f"+{self._ref}:{_FETCHED}")
        commit = self._git("rev-parse", f"{_FETCHED}^{{commit}}")
        if commit == self._commit:
            return False
        if self._git("cat-file", "--batch-check=%(objecttype)", given=f"{commit}:{self._subfolder}") != "tree":
            raise Unavailable(f"{self._ref} has no folder {self._subfolder!r}.")
        self._commit = commit
        return True

    def _apply(self) -> None:
        self._git("read-tree", "--reset", "-u", str(self._commit))

    def _git(self, *arguments: str, given: str = "") -> str:
        try:
            # In a session of its own, neither git nor ssh has a terminal to ask at.
            self._running = git = subprocess.Popen(
                ["git", *arguments],
                cwd=self._files,
                env=self._environment,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                encoding="utf-8",
                errors="replace",
                start_new_session=True,
            )
        except FileNotFoundError as error:
            raise Unavailable(f"Cannot run git: {error}") from None
        with git:
            try:
                output, complaint = git.communicate(given, _TIMEOUT)
            except subprocess.TimeoutExpired:
                self._kill()
                raise Unavailable(f"git {arguments[0]} took more than {_TIMEOUT} s.") from None
        if git.returncode:
            raise Unavailable(complaint.replace("fatal: ", "") or f"git exited with code {git.returncode}.")
        return output.strip()

    def _kill(self) -> None:
        if self._running and self._running.returncode is None:
            with suppress(ProcessLookupError):
                os.killpg(self._running.pid, signal.SIGKILL)
