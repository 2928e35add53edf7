"""The settings that tasks must not inherit."""

import os
from collections.abc import Collection

# What would let a task into the database, or act as a user.
_WITHHELD = (
    "RAYFLOW_DATABASE_URL",
    "RAYFLOW_ADMIN_PASSWORD",
    "RAYFLOW_API_TOKEN",
    "RAYFLOW_FERNET_KEY",
    "RAYFLOW_OIDC",
    "RAYFLOW_OTHER_DATABASE_URL",
    "RAYFLOW_SITE",
)


def withhold(*, but: Collection[str] = ()) -> None:
    for name in [name for name in os.environ if name.upper() in _WITHHELD and name not in but]:
        del os.environ[name]
