"""Faults under load, several at a time; then calm, and the check."""

import itertools
import random
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, suppress
from datetime import UTC, datetime
from typing import Any

import httpx
from pydantic import SecretStr
from sqlalchemy import text

from benchmarks.chaos.checker import Checker, Violation, read_ledger
from benchmarks.chaos.faults import FAULTS, HARMLESS, Breaker
from benchmarks.chaos.load import Load
from benchmarks.chaos.rig import NUMBERS, Rig
from rayflow.settings import Settings
from rayflow_ui.backend import Backend
from tests.support.wait import until

_AT_ONCE = 4
_LEAD = 3000  # Tasks by which the faults may be ahead, so that they are spread over all of them.
_CALM_SECONDS = 180
_STUCK_SECONDS = 120
# What is on its way to another shard is then no better kept than in the memory of one.
_NO_OUTBOX = """
CREATE FUNCTION forget() RETURNS trigger LANGUAGE plpgsql AS
    $$ BEGIN DELETE FROM asset_delivery WHERE run_key IS NULL; RETURN NULL; END $$;
CREATE TRIGGER forget AFTER INSERT ON shard_lease EXECUTE FUNCTION forget()
"""


def backend_of(rig: Rig) -> Backend:
    """Past the relays."""
    key, url = SecretStr(rig.env["RAYFLOW_FERNET_KEY"]), SecretStr(rig.database_url)
    return Backend(Settings(home=rig.folder / "home", database_url=url, storage_url=rig.storage_url, fernet_key=key))


def switch_off(rig: Rig, safeguard: str) -> None:
    if safeguard == "fencing":
        rig.database.has_fence = False
        rig.postgres.stop()  # Shards state the fence as they connect.
        rig.postgres.start()
    else:
        rig.database.aim = b'"source_run_id"'  # An asset event.
        with closing(backend_of(rig)) as backend, backend.database.write() as connection:
            connection.exec_driver_sql(_NO_OUTBOX)


def storm(rig: Rig, seed: int, kinds: Sequence[str], faults: int, tasks: int, rate: float) -> dict[str, Any]:
    """Each kind once, and then by weight, until there have been both that many faults and that many tasks.

    A file called `enough` in the rig's folder ends it early.
    """
    dice, breaker, load, began = random.Random(seed), Breaker(rig), Load(rig.rest, seed, rate), time.monotonic()
    done: Counter[str] = Counter()
    stalls: list[Violation] = []
    missed: dict[str, float] = {}
    owed = dice.sample(kinds, len(kinds))
    under_way: dict[Future[bool], str] = {}

    def goes_on() -> bool:
        return (bool(owed) or done.total() < faults or load.tasks < tasks) and not (rig.folder / "enough").exists()

    with ThreadPoolExecutor(_AT_ONCE) as hands:
        while (is_on := goes_on()) or under_way:
            busy = {word for kind in under_way.values() for word in FAULTS[kind].needs.split()}
            if "hosts" not in busy and not _wait_for_progress(rig, breaker.mend):
                stalls.append(("scheduling resumes", f"no task ran for {_STUCK_SECONDS} s after {done.total()} faults"))
                breaker.restart(dice, "scheduler")
            free = [kind for kind in kinds if busy.isdisjoint(FAULTS[kind].needs.split())]
            first = [kind for kind in owed if kind in free]
            is_ahead = faults and done.total() / faults > (load.tasks + _LEAD) / max(tasks, 1)
            if is_on and free and not is_ahead and len(under_way) < _AT_ONCE:
                kind = (
                    first[0]
                    if first and dice.random() < 0.7
                    else dice.choices(free, [FAULTS[kind].weight for kind in free])[0]
                )
                owed = [other for other in owed if other != kind]
                print(f"{time.time():.2f} {done.total():4} faults, {load.tasks:6} tasks: {kind}", flush=True)
                under_way[hands.submit(FAULTS[kind].do, breaker, random.Random(dice.random()))] = kind
            time.sleep(0.2)
            for future in [future for future in under_way if future.done()]:
                kind = under_way.pop(future)
                if future.result():
                    done[kind] += 1
                elif not done[kind]:
                    owed.append(kind)
                    first_miss = missed.setdefault(kind, time.monotonic())
                    assert time.monotonic() < first_miss + _CALM_SECONDS, f"It never worked to {kind}."
    figures = {"faults": done.total(), "by_kind": done, "seconds": time.monotonic() - began}
    verdict = judge(rig, breaker, load, is_harmless=set(kinds) <= set(HARMLESS))
    return figures | verdict | {"violations": stalls + verdict["violations"]}


def _wait_for_progress(rig: Rig, mend: Callable[[], None]) -> bool:
    """Faults that hit a system in which nothing runs prove little."""
    ledger = rig.ledger / "ledger"

    def is_working() -> bool:
        mend()
        return ledger.exists() and time.time() - ledger.stat().st_mtime < 1.5

    try:
        until(is_working, _STUCK_SECONDS, "any task to run", every=0.5)
    except TimeoutError:
        rig.record_state()
        return False
    return True


def judge(rig: Rig, breaker: Breaker, load: Load, *, is_harmless: bool) -> dict[str, Any]:
    load.stop()
    start, calm = datetime.fromtimestamp(int(rig.env["CHAOS_START"]), UTC), datetime.now(UTC)
    with closing(backend_of(rig)) as backend:
        found = list(_calm_down(rig, breaker, backend))
        with backend.database.read() as connection:
            checker = Checker(backend, connection, read_ledger(rig.ledger))
            found += itertools.chain(
                checker.triggers(load.acknowledged, load.backfilled),
                checker.schedules(start, calm),
                checker.attempts(),
                checker.survival() if is_harmless else (),
                checker.order(),
                checker.pools(breaker.partitions),
                checker.assets(),
                checker.values(),
                checker.endings(),
            )
    rows = checker.instances.values()
    return {"tasks": len(rows), "tasks_retried": sum(row.try_number > 1 for row in rows), "violations": found}


def _calm_down(rig: Rig, breaker: Breaker, backend: Backend) -> Iterator[Violation]:
    def ask(query: str) -> bool:
        breaker.mend()
        with backend.database.read() as connection:
            return bool(connection.scalar(text(query)))

    def post(method: str, path: str, body: dict[str, Any]) -> bool:
        breaker.mend()
        with suppress(httpx.TransportError):
            return rig.rest.api.request(method, f"/api/v2/dags{path}", json=body).is_success
        return False

    calm = round((time.time() - 8) * 1e6)  # Times are stored as microseconds.
    unfinished = "SELECT FROM dag_run WHERE ended_at IS NULL"
    try:
        for number in NUMBERS:
            own = f"dag_id = 'clock{number}'"
            caught_up = f"SELECT max(run_after) > {calm} FROM dag_run WHERE {own}"
            until(lambda: ask(caught_up), _CALM_SECONDS, "the schedules to catch up", every=0.5)  # noqa: B023
        deadline = time.monotonic() + _CALM_SECONDS
        while True:  # A pause that catches a run unfinished would hold it for ever.
            until(
                lambda: ask(f"SELECT NOT EXISTS ({unfinished})"), deadline - time.monotonic(), "runs to end", every=0.5
            )
            until(lambda: post("PATCH", "?dag_id_pattern=clock", {"is_paused": True}), _CALM_SECONDS, every=0.5)
            if ask(f"SELECT NOT EXISTS ({unfinished} AND dag_id LIKE 'clock%')"):
                break
            until(lambda: post("PATCH", "?dag_id_pattern=clock", {"is_paused": False}), _CALM_SECONDS, every=0.5)
        until(lambda: post("POST", "/full_house/dagRuns", {"logical_date": None}), _CALM_SECONDS, every=0.5)
        owed = "SELECT FROM asset_delivery WHERE run_key IS NULL"
        until(lambda: ask(f"SELECT NOT EXISTS ({unfinished} UNION {owed})"), _CALM_SECONDS, "runs to end", every=0.5)
    except TimeoutError as error:
        yield "all becomes calm", str(error)
