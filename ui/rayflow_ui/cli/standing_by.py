"""What a supervisor does about the other site. Where there is none, that costs a look into the settings' files."""

import os

from rayflow.settings_files import read_files


def wait_for_turn() -> None:
    """Return once this site may schedule."""
    if _has_other_site():
        from rayflow.settings import load_settings
        from rayflow_ui.standby import supervised

        supervised.wait_for_turn(load_settings())


def keep_watch() -> None:
    """Start watching, beside the caller, for this site's being superseded. Call it in a command's main thread."""
    if _has_other_site():
        from rayflow.settings import load_settings
        from rayflow_ui.standby import supervised

        supervised.keep_watch(load_settings())


def _has_other_site() -> bool:
    in_environment = any(name.upper() == "RAYFLOW_SITE" and value for name, value in os.environ.items())
    return in_environment or "site" in read_files()[1]
