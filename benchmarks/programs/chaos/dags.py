"""The load. Each task's body is in the ledger, and checks what it is given."""

import os
import time
from datetime import UTC, datetime, timedelta

from airflow.sdk import DAG, Asset, BaseOperator, chain, task
from airflow.triggers.base import BaseTrigger, TriggerEvent
from ledger import FOLDER, in_pool, large, recorded, write

START = datetime.fromtimestamp(int(os.environ["CHAOS_START"]), UTC)
STUBBORN = {"retries": 200, "retry_delay": timedelta(seconds=1)}


def step(task_id, **options):
    return task(recorded(lambda: task_id), task_id=task_id, **options)()


def expect(is_right):
    if not is_right:
        write("wrong input")


# Several of each, so that every shard has some and assets cross between shards.
for number in (0, 1, 4, 5):
    with DAG(f"clock{number}", schedule=timedelta(seconds=8), start_date=START, catchup=True, default_args=STUBBORN):
        step("tick") >> step("tock", outlets=[Asset(f"time{number}")])

    with DAG(f"listener{number}", schedule=[Asset(f"time{number ^ 4}")], default_args=STUBBORN):

        @task
        @recorded
        def listen(triggering_asset_events=None):
            events = [event for each in triggering_asset_events.values() for event in each]
            write("heard", sources=[(event.source_dag_id, event.source_run_id) for event in events])

        listen()

    with DAG(f"mapped{number}", default_args=STUBBORN):

        @task
        @recorded
        def split(dag_run=None):
            return list(range(dag_run.conf["width"]))

        @task
        @recorded
        def square(item):
            return item * item

        @task
        @recorded
        def total(squares, dag_run=None):
            expect(list(squares) == [item * item for item in range(dag_run.conf["width"])])

        total(square.expand(item=split()))

    with DAG(f"pooled{number}", default_args=STUBBORN):

        @task(pool="narrow")
        @recorded
        def squeeze(item):
            with in_pool():
                time.sleep(0.1)

        squeeze.expand(item=[0, 1, 2])

with DAG("large", default_args=STUBBORN):

    @task
    @recorded
    def make(run_id=None):
        return large(run_id)

    @task
    @recorded
    def use(value, run_id=None):
        expect(value == large(run_id))

    use(make())

with DAG("slow", default_args=STUBBORN):  # Long enough to be caught in the middle, and to check in.

    @task(pool="narrow")
    @recorded
    def dwell():
        with in_pool():
            time.sleep(5)

    dwell()

with DAG("fragile"):  # With no retries, a body may never run twice.
    chain(*(step(f"link{number}") for number in range(5)))

with DAG(
    "history", schedule="@daily", start_date=datetime(2000, 1, 1), end_date=datetime(2020, 1, 1), default_args=STUBBORN
):
    step("extract") >> step("load")


class Soon(BaseTrigger):
    def serialize(self):
        return f"{__name__}.Soon", {}

    async def run(self):
        import asyncio

        await asyncio.sleep(1)
        yield TriggerEvent(None)


class Waits(BaseOperator):
    def execute(self, context):
        write("start")
        self.defer(trigger=Soon(), method_name="resume")

    def resume(self, context, event=None):
        write("resumed")
        write("end")


with DAG("deferred", default_args=STUBBORN):
    Waits(task_id="wait") >> step("after")

with DAG("hog"):

    @task
    def eat(dag_run=None):
        eaten = [b"x" * 2**28 for _ in range(dag_run.conf["gib"] * 4)]
        time.sleep(20)
        return len(eaten)

    eat()

with DAG("long"):

    @task
    @recorded
    def endure():
        while not (FOLDER / "enough").exists():
            time.sleep(0.1)

    endure()

with DAG("full_house"):  # It ends only if all of the pool's slots, and all of the nodes' others, can be had at once.

    @task(execution_timeout=timedelta(seconds=90))
    def meet(name, everyone, run_id=None):
        (FOLDER / f"met-{run_id}-{name}").touch()
        while len(list(FOLDER.glob(f"met-{run_id}-*"))) < everyone:
            time.sleep(0.1)

    seats = int(os.environ["CHAOS_SEATS"])
    meet.override(task_id="pooled", pool="narrow").partial(everyone=seats).expand(name=["a", "b"])
    meet.partial(everyone=seats).expand(name=list(range(seats - 2)))
