"""Virtual environments, built once for each set of requirements and then shared by the tasks on a machine."""

from __future__ import annotations

import fcntl
import hashlib
import json
import os
import shutil
import site
import sys
from dataclasses import asdict, dataclass
from pathlib import Path

from rayflow.exceptions import AirflowException
from rayflow.sdk.configuration import conf
from rayflow.standard.processes import SubprocessHook

_READY = "rayflow-ready"


@dataclass(frozen=True)
class Recipe:
    requirements: tuple[str, ...]
    python: str
    system_site_packages: bool
    install_options: tuple[str, ...]
    index_urls: tuple[str, ...] | None  # None leaves the choice to the installer. Empty means no index at all.
    cache_key: str


def default_cache() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "rayflow" / "venvs"


def find_python(version: str | None) -> str:
    if version is None or f"{sys.version_info.major}.{sys.version_info.minor}.".startswith(f"{version}."):
        return sys.executable
    return f"python{version}"


def prepare(recipe: Recipe, cache: Path, hook: SubprocessHook) -> Path:
    """The environment's interpreter. Whoever comes first builds it, and the others wait."""
    cache.mkdir(parents=True, exist_ok=True)
    digest = hashlib.sha256(json.dumps(asdict(recipe)).encode()).hexdigest()[:20]
    folder = cache.absolute() / f"venv-{digest}"
    python = folder / "bin" / "python"
    with folder.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not ((folder / _READY).exists() and python.exists()):
            shutil.rmtree(folder, ignore_errors=True)  # What a build that failed or was killed left behind.
            _build(recipe, folder, python, hook)
            (folder / _READY).touch()
    return python


def _build(recipe: Recipe, folder: Path, python: Path, hook: SubprocessHook) -> None:
    method = conf.get("standard", "venv_install_method", fallback="auto")
    use_uv = method == "uv" or (method == "auto" and shutil.which("uv") is not None)
    shared = ["--system-site-packages"] if recipe.system_site_packages else []
    if use_uv:
        commands = [["uv", "venv", "--no-project", "--python", recipe.python, *shared, str(folder)]]
        install = ["uv", "pip", "install", "--python", str(python)]
    else:
        bare = [] if recipe.requirements else ["--without-pip"]
        commands = [[recipe.python, "-m", "venv", *shared, *bare, str(folder)]]
        install = [str(python), "-m", "pip", "install", "--disable-pip-version-check"]
    listing = folder / "requirements.txt"
    no_index = ["--no-index"] if recipe.index_urls == () else []
    if recipe.requirements:
        commands.append([*install, *no_index, *recipe.install_options, "-r", str(listing)])
    for command in commands:
        code, output = hook.run_command(command, env=os.environ | _index_settings(recipe.index_urls), cwd=os.getcwd())
        if code != 0:
            raise AirflowException(f"The virtual environment could not be built: {output}")
        listing.write_text("\n".join(recipe.requirements), encoding="utf-8")
    if recipe.system_site_packages and recipe.python == sys.executable:
        _share_our_packages(folder)


def _index_settings(urls: tuple[str, ...] | None) -> dict[str, str]:
    """In the environment, where other users of the machine cannot read the passwords that they may hold."""
    if not urls:
        return {}
    first, extra = urls[0], " ".join(urls[1:])
    settings = {"PIP_INDEX_URL": first, "UV_DEFAULT_INDEX": first}
    return settings | {"PIP_EXTRA_INDEX_URL": extra, "UV_INDEX": extra} if extra else settings


def _share_our_packages(folder: Path) -> None:
    """If the worker is itself in a virtual environment, Python would share only the packages of the one below it."""
    lines = [f"import site; site.addsitedir({ours!a})\n" for ours in site.getsitepackages()]
    for packages in folder.glob("lib/*/site-packages"):
        (packages / "zz-rayflow-worker.pth").write_text("".join(lines))
