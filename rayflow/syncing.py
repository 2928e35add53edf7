"""Making local files and folders outlast a loss of power."""

import os
from pathlib import Path


def make_synced_folder(folder: Path) -> None:
    if not folder.is_dir():
        make_synced_folder(folder.parent)
        folder.mkdir(mode=0o700, exist_ok=True)
        sync(folder.parent)


def sync(path: str | Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
