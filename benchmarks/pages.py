"""How fast the pages are in a large installation, and how soon they show a change: `python -m benchmarks.pages`."""

import gc
import random
import statistics
import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path

import click
import httpx
from sqlalchemy import Connection, insert, select, text, update

from benchmarks.parts import database_option, milliseconds, print_parts, seeded_web
from benchmarks.seeding import BUSY_DAG
from rayflow.spec import DagSpec, FixedLength, TaskSpec
from rayflow_storage.tables import dags, runs
from tests.support.browser import chromium, log_in
from tests.support.server import Server
from tests.support.wait import until

_BUSY, _WIDE, _MAPPED = f"/dags/{BUSY_DAG}", "/dags/dag_2", "/dags/dag_4"
_LOG = f"{_BUSY}/runs/run_0/tasks/task_0"
_PAGES = f"""
    / /dags /dags?q=g_1999 /dags?tag=tag_7 /dags?owner=nobody /dags?state=failed /dags?state=running /dags?state=paused
    /dags?order=next_dagrun /dags?offset=150000 /runs /runs?state=failed /runs?q=g_1999 /assets /assets/1 /backfills
    /approvals /import-errors /admin/pools /admin/audit
    {_BUSY} {_BUSY}/runs {_BUSY}/charts {_BUSY}/calendar {_BUSY}/audit {_BUSY}/docs {_BUSY}/trigger
    {_WIDE} {_WIDE}/charts {_WIDE}/runs/big_0 {_WIDE}/runs/big_0/gantt {_WIDE}/runs/big_0/tasks
    {_MAPPED} {_MAPPED}/charts {_MAPPED}/runs/big_0 {_MAPPED}/runs/big_0/gantt {_MAPPED}/runs/big_0/tasks
    {_MAPPED}/runs/big_0/tasks/each {_MAPPED}/runs/big_0/tasks/each?state=failed
    {_MAPPED}/runs/big_0/tasks/each/mapped/99999
    {_LOG} {_LOG}?after=0-0-0 {_LOG}?q=absent {_LOG}?q=batch {_LOG}/details {_LOG}/xcoms {_LOG}/metrics
""".split()
_PIECE, _PIECES = 8 * 2**20, 128
_OPEN_PAGES = 50

_DAG = """
import os, time
from airflow.sdk import DAG, task

with DAG("watched"):
    @task
    def wait(run_id=None):
        while not os.path.exists(os.path.join({gates!r}, run_id)):
            time.sleep(0.02)

    @task
    def stay():
        time.sleep(1.5)

    wait() >> stay() >> [task(lambda: 1, task_id=f"after_{{n}}")() for n in range(10)]
"""
_SEEN = """() => { window.seen = new Promise((done) => new MutationObserver(() => {
    if (document.querySelector(".node.success")) requestAnimationFrame(() => done(Date.now() / 1000));
}).observe(document.body, { attributes: true, childList: true, subtree: true })) }"""


@click.command()
@database_option
@click.option("--part", "parts", type=click.Choice(["pages", "live"]), multiple=True, help="Default: both.")
def main(database: str, parts: tuple[str, ...]) -> None:
    """Print Markdown tables. It takes 2 GB under TMPDIR, which must be on a real disk. Keep the machine quiet."""
    print_parts(database, {"pages": _pages, "live": _live}, parts)


def _pages(root: Path, url: str) -> Iterator[str]:
    with seeded_web(root, url, 200_000, 1_000_000) as (web, outsider):
        with web.site.backend.database.write() as connection:
            _add_large_runs(connection)
            _add_log(connection, Path(web.site.backend.files.url))
            if connection.dialect.name == "postgresql":
                connection.execute(text("ANALYZE task_instance, log_chunk"))
        gc.freeze()  # As the web server's own process does.
        yield "| Page | First time, ms | Admin, ms | Outside a private team, ms |\n|---|---|---|---|"
        for path in _PAGES:
            (first, *later), outside = milliseconds(web, path, 4), milliseconds(web, path, 3, outsider)
            yield f"| {path} | {first:.0f} | {statistics.median(later):.0f} | {statistics.median(outside):.0f} |"


def _add_large_runs(connection: Connection) -> None:
    """Twenty runs of 1,000 tasks in 40 layers, and two of 100,000 mapped instances."""
    chance = random.Random(0)
    layered = [
        TaskSpec(
            task_id=f"task_{n}",
            operator="@task",
            upstream=tuple(f"task_{n - n % 25 - 25 + each}" for each in chance.sample(range(25), 2) if n >= 25),
        )
        for n in range(1000)
    ]
    mapped = [TaskSpec(task_id="each", operator="@task", expand=FixedLength(items=100_000))]
    key, start = 10**9, datetime(2025, 1, 1, tzinfo=UTC)
    for dag_id, tasks, run_count, indexes in (("dag_2", layered, 20, [-1]), ("dag_4", mapped, 2, range(100_000))):
        spec = DagSpec(dag_id=dag_id, tasks=tuple(tasks))
        connection.execute(insert(dags.spec).values(digest=dag_id, json=spec.model_dump_json()))
        connection.execute(update(dags.version).where(dags.version.c.dag_id == dag_id).values(spec_digest=dag_id))
        like = connection.execute(select(runs.run).where(runs.run.c.dag_id == dag_id)).one()._asdict()
        for number in range(run_count):
            key, start = key + 1, start + timedelta(hours=1)
            times = {"started_at": start, "ended_at": start + timedelta(seconds=9)}
            run = like | times | {"key": key, "run_id": f"big_{number}", "run_after": start}
            connection.execute(insert(runs.run).values(run))
            rows = [
                {"task_id": task.task_id, "map_index": n, "state": "failed" if n % 5000 == 4000 else "success"}
                for task in tasks
                for n in indexes
            ]
            shared = times | {"run_key": key, "try_number": 1, "max_tries": 0, "scheduled_at": start}
            connection.execute(insert(runs.instance), [row | shared for row in rows])


def _add_log(connection: Connection, storage: Path) -> None:
    storage.mkdir(parents=True, exist_ok=True)
    piece = b"INFO - Wrote a batch of 5,000 rows to the warehouse in 0.25 sec\n" * (_PIECE // 64)
    its = {"run_key": 1, "task_id": "task_0", "map_index": -1, "try_number": 1, "stream": 1, "size": _PIECE}
    for number in range(_PIECES):
        (storage / f"{number}.log").write_bytes(piece)
        connection.execute(insert(runs.log_chunk).values(**its, position=number * _PIECE, path=f"{number}.log"))


def _live(root: Path, url: str) -> Iterator[str]:
    """One page is in Chromium. For the others, a thread reads the events that a browser would."""
    with Server(root / "home", root / "dags", {"RAYFLOW_DATABASE_URL": url}) as server, chromium() as browser:
        server.add_dag("watched", _DAG.format(gates=str(root)))
        page = browser.new_page(reduced_motion="reduce")
        log_in(page, f"{server.url}/dags", server.env["RAYFLOW_ADMIN_PASSWORD"])
        yield f"\n| {_OPEN_PAGES} pages of one run | In Chromium, ms | At the last page, ms |\n|---|---|---|"
        for is_alike in (True, False):
            on_screen, at_last = [], []
            for number in range(3):
                run_id = server.trigger("watched", dag_run_id=f"run_{is_alike}_{number}")
                path, ready, arrivals = f"/dags/watched/runs/{run_id}", list[bool](), list[float]()
                for reader in range(_OPEN_PAGES - 1):
                    arguments = server, path if is_alike else f"{path}?reader={reader}", ready, arrivals
                    threading.Thread(target=_read, args=arguments, daemon=True).start()
                page.goto(server.url + path)
                page.wait_for_selector(".node.running")
                page.evaluate(_SEEN)
                _wait_for_all(ready)
                time.sleep(1)  # For the pages to come to rest.
                (root / run_id).touch()
                seen = page.evaluate("window.seen")
                _wait_for_all(arrivals)
                ended = datetime.fromisoformat(server.instances("watched", run_id)[-1]["end_date"]).timestamp()
                on_screen.append(seen - ended)
                at_last.append(max(arrivals) - ended)
            worst = f"{max(on_screen) * 1000:.0f} | {max(at_last) * 1000:.0f}"
            yield f"| {'All alike' if is_alike else 'Each drawn for itself'}, worst of 3 | {worst} |"


def _read(server: Server, path: str, ready: list[bool], arrivals: list[float]) -> None:
    with suppress(httpx.HTTPError), server.api.stream("GET", path, headers={"Accept": "text/event-stream"}) as answer:
        for number, chunk in enumerate(answer.iter_raw()):
            if not number:
                ready.append(True)
            if b'class="node success' in chunk:
                arrivals.append(time.time())
                return


def _wait_for_all(readers: list[bool] | list[float]) -> None:
    until(lambda: len(readers) == _OPEN_PAGES - 1, 30, "all pages")


if __name__ == "__main__":
    main()
