"""Each peer is installed on first use, into an environment of its own."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

from uv import find_uv_bin

# Outside the checkout, so that every checkout shares them.
PEERS = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "rayflow/peers"


def python_with(name: str, *requirements: str) -> Path:
    folder = PEERS / name
    python, stamp, wanted = folder / "bin/python", folder / "installed", "\n".join([str(folder), *requirements])
    if not (python.exists() and stamp.exists() and stamp.read_text() == wanted):
        print(f"Installing {' '.join(requirements)}", file=sys.stderr)
        uv = [find_uv_bin(), "--quiet", "--no-config"]
        subprocess.run([*uv, "venv", "--clear", "--python", sys.executable, folder], check=True)
        subprocess.run([*uv, "pip", "install", "--python", python, "--compile-bytecode", *requirements], check=True)
        stamp.write_text(wanted)
    return python


def program(name: str, conda_package: str) -> Path:
    """The one on PATH, or else conda-forge's."""
    if found := shutil.which(name):
        return Path(found)
    folder = PEERS / f"{name}-program"
    if not (folder / "bin" / name).exists():
        if not shutil.which("micromamba"):
            raise FileNotFoundError(f"Put `{name}` on PATH, or `micromamba`, which will install {conda_package}")
        print(f"Installing {conda_package}", file=sys.stderr)
        channel = ["--override-channels", "--channel", "conda-forge"]
        command = ["micromamba", "create", "--quiet", "--yes", "--prefix", str(folder), *channel, conda_package]
        subprocess.run(command, check=True, stdout=sys.stderr)
    return folder / "bin" / name


def version(python: Path, package: str) -> str:
    code = f"from importlib.metadata import version; print(version({package!r}))"
    return subprocess.check_output([python, "-c", code], text=True).strip()
