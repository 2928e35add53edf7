"""Applies `retention_days` once, as a child of `rayflow standalone`."""

import logging
import os
import threading
from contextlib import closing
from datetime import UTC, datetime, timedelta

from rayflow.settings import load_settings
from rayflow_actors.children import Parent, serve

log = logging.getLogger("rayflow_ui.retention")

_LONGEST = 365_000  # Days. Much more cannot be taken from a date.


def main(parent: Parent) -> None:
    parent.ready()
    settings = load_settings()
    if settings.retention_days is None:
        return
    from rayflow_storage import audit
    from rayflow_ui.backend import Backend
    from rayflow_ui.operations.deleting import clean

    def end_with_parent() -> None:
        parent.wants_stop.wait()
        os._exit(0)  # Cleaning may be cut off anywhere.

    threading.Thread(target=end_with_parent, daemon=True).start()
    os.nice(10)
    with closing(Backend(settings)) as backend:
        cleaned = clean(backend, datetime.now(UTC) - timedelta(days=min(settings.retention_days, _LONGEST)))
        if any(count for name, count in cleaned if name != "audit_entries"):  # Or each entry would beget another.
            details = {"retention_days": settings.retention_days} | cleaned.model_dump()
            with backend.database.write() as connection:
                audit.add(connection, [audit.Entry("rayflow", "apply_retention", details)])
    if removed := [f"{name.replace('_', ' ')}: {count:,}" for name, count in cleaned if count]:
        log.info("Removed what was past retention_days (%s).", ", ".join(removed))


if __name__ == "__main__":
    serve(main)
