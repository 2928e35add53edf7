"""What a shard does with many DAGs that are due at once. It needs no Ray for that."""

from datetime import UTC, datetime, timedelta

from sqlalchemy import event, select, update

from rayflow.protocol.work import Code
from rayflow.settings import load_settings
from rayflow.spec import DagSpec, ScheduleSpec, TaskSpec
from rayflow_actors.shard.desk import Desk
from rayflow_actors.shard.scheduler import Scheduler
from rayflow_storage import catalog, leases
from rayflow_storage.committing import Committer
from rayflow_storage.tables.dags import dag
from rayflow_storage.tables.runs import run

START = datetime(2020, 1, 1, tzinfo=UTC)


def publish(database, names, days=1, **options):
    """Each has a run a day, and tasks that need no worker."""
    times = {"earliest": START, "latest": START + timedelta(days=days - 1), "catchup": True}
    schedule = ScheduleSpec(kind="delta", args={"delta": 86400, "interval": 0}, **times)
    tasks = (TaskSpec(task_id="only", operator="EmptyOperator", empty=True),)
    specs = [DagSpec(dag_id=name, tasks=tasks, schedule=schedule, **options) for name in names]
    code = Code(snapshot="snapshot", file="dags.py", origin="folder")
    with catalog.writing(database) as connection:
        catalog.publish(connection, [catalog.Definition(one, one.digest(), "", code) for one in specs], pause_new=False)


def work_off(database):
    """Returns how many queries that took, and all runs."""
    with database.write() as connection:
        lease = leases.take(connection, shard=0, shards=1, address="", secret="")
    with database.read() as connection:
        desk = Desk(connection, lease, load_settings(), on_demand=None, set_aside=(), send=lambda *_: None)
        scheduler, committer, queries = Scheduler(desk), Committer(database, connection, lease), []
        scheduler.load()
        event.listen(connection, "before_execute", lambda *_: queries.append(1))
        while scheduler.has_more_to_do or desk.timers.next_due():
            scheduler.take_turn()
            committer.commit(desk.batch)
            desk.end_turn()
        return len(queries), connection.execute(select(*run.c["dag_id", "state"]).order_by(run.c.dag_id)).all()


def test_they_share_their_queries_and_none_runs_twice(database):
    names = [f"dag_{number:02}" for number in range(60)]
    publish(database, names[::2])
    work_off(database)
    publish(database, names[1::2])
    due = dict.fromkeys(("next_run_after", "next_interval_start", "next_interval_end"), START)
    with database.write() as connection:  # Half of them have had that run, and forgotten it.
        connection.execute(update(dag).values(planned_version_id=dag.c.version_id, last_run_after=None, **due))

    queries, runs = work_off(database)

    assert runs == [(name, "success") for name in names]
    assert queries < 10


def test_a_dag_at_its_limit_goes_on_when_a_run_ends(database):
    publish(database, ["limited"], days=4, max_active_runs=1)

    assert work_off(database)[1] == [("limited", "success")] * 4
