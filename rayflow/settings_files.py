"""Where the settings' files are. Supervisors look into them too, so this imports no pydantic."""

import os
import tomllib
from pathlib import Path
from typing import Any

from rayflow.errors import BadInput


def read_files() -> tuple[Path, dict[str, Any]]:
    """The home folder, and what its `rayflow.toml` and the working folder's say together."""
    here = _read(Path("rayflow.toml").absolute())
    home = Path(os.environ.get("RAYFLOW_HOME") or str(here.get("home", "~/.rayflow"))).expanduser().absolute()
    return home, _read(home / "rayflow.toml") | here


def _read(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (FileNotFoundError, NotADirectoryError):
        return {}
    except (OSError, ValueError) as error:
        raise BadInput(f"{path}: {error}") from None
