"""DBOS on PostgreSQL, with a client and one separate worker process."""

from collections.abc import Collection
from dataclasses import replace

from benchmarks import peers
from benchmarks.sizes import BRIEF
from benchmarks.systems.by_driver import DriverSystem


class Dbos(DriverSystem):
    """Each task goes through a queue, so that any worker may take it."""

    title = "DBOS"
    flows = frozenset({"single", "chain", "fan_out", "mapped", "many_runs", "pass_file"})
    full_sizes = replace(BRIEF, chain=100, fan_out=500, mapped=1500, runs=100, repeats=2, warms_up_wide=False)
    tasks_as = "queue"

    def install(self) -> None:
        self._python = peers.python_with("dbos", "dbos==3.9.0", "numpy")
        self.versions["DBOS"] = peers.version(self._python, "dbos")

    def launch(self, flows: Collection[str]) -> None:
        self.env |= {"BENCH_DATABASE_URL": self.new_postgres_database(), "HOME": str(self.folder)}
        worker = self.spawn("worker", self.command(self._python, "dbos_worker.py", self.tasks_as))
        worker.wait_until(lambda: "The worker is ready." in worker.output, "DBOS to launch")
        self.launch_driver(self._python, "dbos_driver.py")


class DbosSteps(Dbos):
    """Each task is a step, so a run stays in one process."""

    title = "DBOS, steps in one process"
    flows = frozenset({"chain", "many_runs"})
    full_sizes = BRIEF
    tasks_as = "steps"
