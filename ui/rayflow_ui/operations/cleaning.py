"""Deleting runs and DAGs, and removing what is old. Rows go before files, so an interruption leaves only litter."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from itertools import chain

from pydantic import BaseModel

from rayflow.errors import Conflict, NotFound
from rayflow.rules.partitions import partition_of
from rayflow_actors.commands import DagsChanged, DeleteDag, DeleteRuns
from rayflow_storage import catalog, cleaning, dags, sweeps, tenancy
from rayflow_storage.checkouts import Checkouts
from rayflow_storage.cleaning import Litter, RunRef, Survey
from rayflow_storage.snapshots import Stock
from rayflow_ui.backend import Backend

_RUNS_AT_ONCE = 200  # Each command is one commit, for which the shard's other work waits.
_REMOVERS = 8


class Cleaned(BaseModel):
    """What was removed, or in a dry run what would be."""

    runs: int
    asset_events: int
    backfills: int
    versions: int
    snapshots: int
    expired: int  # Cache entries, and the state of tasks and assets.
    files: int  # Spilled and cached values, checkpoints, logs and the files that hold snapshots.
    bytes: int


def delete_runs(backend: Backend, dag_id: str, run_ids: Sequence[str]) -> None:
    """With their values, logs and checkpoints. If one is unknown or still at work, none is deleted."""
    with backend.database.read() as connection:
        found = cleaning.runs_of(connection, dag_id, list(dict.fromkeys(run_ids)))
    if unknown := set(run_ids) - {each.run_id for each in found}:
        raise NotFound(f"DAG {dag_id!r} has no run {min(unknown)!r}.")
    _delete_whole(backend, found)


def delete_dag(backend: Backend, dag_id: str) -> None:
    """With its runs and versions. If a watched file still defines it, it comes back when that is next imported."""
    with backend.database.read() as connection:
        dags.get(connection, dag_id)
        found = cleaning.runs_of(connection, dag_id)
    _delete_whole(backend, found)
    with catalog.writing(backend.database) as connection:
        catalog.bequeath(connection, dag_id)
    backend.gateway.send(dag_id, DeleteDag(dag_id=dag_id))


def has_old_runs(backend: Backend, before: datetime) -> bool:
    """Whether `clean` needs an engine."""
    with backend.database.read() as connection:
        return bool(cleaning.old_runs(connection, before))


def clean(backend: Backend, before: datetime, dry_run: bool = False) -> Cleaned:
    """Remove the runs that ended before a time, and then all that nothing needs."""
    database, before = backend.database, min(before, datetime.now(UTC))
    with database.read() as connection:
        tenancy.require_alone(connection, backend.files)
        old = cleaning.old_runs(connection, before)
    gone = {each.key for each in old} if dry_run else set(chain.from_iterable(_delete_rows(backend, old)))
    survey = Survey(database, before, pretend=dry_run)
    litter = list(survey.litter(backend.files, gone))
    events, backfills, versions = survey.events(), survey.backfills(), survey.versions()
    versions_gone = len(versions)
    expired = cleaning.delete_expired(database, before, pretend=dry_run)
    if not dry_run:
        _remove(backend, (each.path for each in litter))
        cleaning.delete_events(database, events)
        cleaning.delete_backfills(database, backfills)
        _await_shards(backend)
        versions_gone = cleaning.delete_versions(database, sorted(set(versions).intersection(survey.versions())))
    cached = survey.cache_litter(backend.files)  # After the shards' answer: one may have just renewed an entry.
    if not dry_run:
        _remove(backend, (each.path for each in cached))
    snapshots, packs = _clean_snapshots(backend, survey, set(versions) if dry_run else set())
    litter += cached + snapshots + packs
    return Cleaned(
        runs=len(gone),
        asset_events=len(events),
        backfills=len(backfills),
        versions=versions_gone,
        snapshots=len(snapshots),
        expired=expired,
        files=sum(each.files for each in litter),
        bytes=sum(each.size for each in litter),
    )


def _clean_snapshots(backend: Backend, survey: Survey, unused_versions: set[int]) -> tuple[list[Litter], list[Litter]]:
    """The slow reading comes first, so that new DAG code waits only for a second look and for the removal."""
    with backend.database.read() as connection:
        earlier_sweeps = sweeps.count(connection)
    stock = Stock(backend.files)
    stored = stock.snapshots()
    used = survey.snapshots_in_use(unused_versions)
    unused = stored.keys() - used
    found = _unneeded(stock, unused, used)
    if survey.pretend:
        return found
    if any(found):
        _await_shards(backend)
        with sweeps.sweeping(backend.database) as (so_far, check_lock):
            if so_far != earlier_sweeps:  # A snapshot may have been removed, and stored again in other packs.
                stock = Stock(backend.files)
            found = _unneeded(stock, unused, survey.snapshots_in_use(()))
            for kind in found:  # Snapshots before packs: one that exists must be whole.
                _remove(backend, (each.path for each in kind), check_lock)
    Checkouts(backend.files, backend.settings.home / "node" / "code").keep_only(stock.snapshots())
    return found


def _unneeded(stock: Stock, candidates: set[str], used: set[str]) -> tuple[list[Litter], list[Litter]]:
    stored, unused = stock.snapshots(), candidates - used
    snapshots = [Litter(f"snapshots/{name}", 1, size) for name, size in stored.items() if name in unused]
    packs = stock.packs_beside((stored.keys() - unused) | used)  # Even if the listing has left one out.
    return snapshots, [Litter(f"packs/{name}", 1, size) for name, size in packs.items()]


def _await_shards(backend: Backend) -> None:
    """A shard may have read a DAG's code just before it was replaced. By its answer, it has committed that run."""
    backend.gateway.tell_all(DagsChanged(dag_ids=()))


def _delete_whole(backend: Backend, found: list[RunRef]) -> None:
    _refuse_busy(each for each in found if not each.is_settled)
    left = {each.key: each for each in found}
    for keys in _delete_rows(backend, found):
        _remove(backend, (f"{top}/{key}" for key in keys for top in cleaning.RUN_FOLDERS))
        for key in keys:
            del left[key]
    _refuse_busy(left.values())


def _refuse_busy(runs: Iterable[RunRef]) -> None:
    for each in runs:
        raise Conflict(f"Run {each.run_id!r} of DAG {each.dag_id!r} is still at work. Cancel it, or let it finish.")


def _delete_rows(backend: Backend, runs: Iterable[RunRef]) -> Iterator[list[int]]:
    """The keys of the runs that each commit removed."""
    by_partition = defaultdict(list)
    for each in runs:
        by_partition[partition_of(each.dag_id)].append(each)
    for together in by_partition.values():
        for start in range(0, len(together), _RUNS_AT_ONCE):
            keys = tuple(each.key for each in together[start : start + _RUNS_AT_ONCE])
            yield backend.gateway.send(together[0].dag_id, DeleteRuns(run_keys=keys))


def _remove(backend: Backend, paths: Iterable[str], check: Callable[[], object] = lambda: None) -> None:
    with ThreadPoolExecutor(_REMOVERS) as removers:  # On S3 it is nearly all waiting.
        for chunk in catalog.chunks(list(paths)):
            check()
            list(removers.map(backend.files.remove, chunk))
