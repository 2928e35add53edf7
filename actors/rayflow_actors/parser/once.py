"""Stores one file's DAGs for `rayflow run`."""

from contextlib import ExitStack, closing
from pathlib import Path

from rayflow.errors import BadInput, Conflict
from rayflow.settings import Settings
from rayflow.spec import DagSpec
from rayflow_actors.parser.files import import_one, split, without_trespass
from rayflow_actors.parser.pool import Pool
from rayflow_actors.parser.tree import SINGLE_RUN, Tree
from rayflow_actors.parser.versions import code_of, definitions
from rayflow_storage import catalog, schema, sweeps
from rayflow_storage.dags import Version
from rayflow_storage.database import Database
from rayflow_storage.files import Files
from rayflow_storage.ownership import Ownership
from rayflow_storage.snapshots import SnapshotWriter

_TRIES = 4


def register_file(path: Path, settings: Settings, database: Database) -> dict[str, tuple[DagSpec, Version]]:
    """Each version comes with the folder as it is now. A broken file raises `BadInput`, and nothing is stored."""
    folder, file = split(path)
    with closing(Pool(folder, settings)) as pool, ExitStack() as stack:
        schema.prepare(database)
        sweeps_so_far = stack.enter_context(sweeps.held_off(database))
        with database.read() as connection:
            previous = catalog.latest_snapshot(connection, folder)
            ownership = Ownership.read(connection)
        files = Files(settings.storage_url)
        for tries_left in reversed(range(_TRIES)):
            parsed = import_one(pool, file)
            for problem in without_trespass(parsed, folder, folder, ownership).errors:
                raise BadInput(str(problem))
            files.check()
            writer = SnapshotWriter(files, previous)
            tree = Tree(folder, settings, SINGLE_RUN, writer.keep)
            code = code_of(file, parsed.inputs)
            tree.require(code)
            tree.refresh()
            # Data that another program writes all the time must not keep a DAG from running.
            if not tree.differences(parsed.inputs if tries_left else code):
                break
        else:
            raise Conflict(f"{path}: The file or one of its helpers changes each time that it is imported.")
        for name, entry in tree.changes.items():
            writer.set(name, entry)
        found = definitions(parsed, folder, writer.save())
        with catalog.writing(database) as connection:
            sweeps.confirm(connection, sweeps_so_far)
            versions = catalog.register(connection, found, pause_new=settings.dags_are_paused_at_creation)
    return {spec.dag_id: (spec, versions[spec.dag_id]) for spec in parsed.specs}
