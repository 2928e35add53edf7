"""All besides the DAG folder that decides what an import gives. If it has changed, no stored result is trusted."""

from contextlib import suppress
from importlib.machinery import PathFinder
from importlib.metadata import version
from pathlib import Path

from rayflow.extensions import discovery
from rayflow.settings import Settings
from rayflow_storage.snapshots import digest_of


def setup_digest(settings: Settings) -> str:
    setup: list[object] = [version("rayflow"), sorted(settings.queues)]
    if places := discovery.find():
        setup += sorted((each.group, each.value, each.dist.version) for each in places.entry_points)
        folders = [Path(folder) for folder in (places.plugins_folder, places.config_folder) if folder]
        files = [file for folder in folders for file in sorted(folder.rglob("*.py"))]
        if (local_settings := PathFinder.find_spec(discovery.LOCAL_SETTINGS)) and local_settings.origin:
            files.append(Path(local_settings.origin))
        for file in files:
            with suppress(OSError):  # The import says what is wrong with it.
                setup.append((str(file), digest_of(file.read_bytes())))
    return digest_of(ascii(setup).encode())[:16]
