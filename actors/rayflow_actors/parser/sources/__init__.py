"""Where DAG files come from. The parser reads only local folders, so any other source is copied into one."""

import os
import re

from rayflow.errors import BadInput
from rayflow.settings import Settings
from rayflow_actors.parser.messages import storable
from rayflow_actors.parser.sources.base import Source
from rayflow_actors.parser.sources.folder import Folder
from rayflow_actors.parser.sources.git import GitMirror
from rayflow_actors.parser.sources.objects import ObjectMirror

_GIT_SCHEMES = ("git+", "git://", "ssh://", "http://", "https://")
_SCP_LIKE = re.compile(r"[\w.-]+@[\w.-]+:(?!//)")


def locate(given: str, ref: str | None, subfolder: str | None, settings: Settings) -> Source:
    if any(storable(text) != text for text in (given, ref or "", subfolder or "")):
        raise BadInput("The source's name is not UTF-8.")
    is_local = os.path.isdir(given)
    url = given if is_local else given.strip()
    is_bare = all(os.path.exists(os.path.join(url, name)) for name in ("HEAD", "objects", "refs"))
    looks_like_git = url.startswith(_GIT_SCHEMES) or url.rstrip("/").endswith(".git") or _SCP_LIKE.match(url)
    if ref is not None or (is_bare if is_local else looks_like_git):
        return GitMirror(os.path.abspath(url) if is_local else url.removeprefix("git+"), ref, subfolder, settings)
    if subfolder is not None:
        raise BadInput("--subfolder is for git repositories. Add it to the path or URL instead.")
    if "://" in url and not url.startswith("file://"):
        return ObjectMirror(url, settings)
    return Folder(os.path.abspath(url.removeprefix("file://")), settings)
