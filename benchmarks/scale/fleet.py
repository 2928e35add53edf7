"""The DAG files of a large company: mixed shapes, most files with one DAG and a few with dozens."""

import itertools
import textwrap
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import date, timedelta
from pathlib import Path

BATCHES = 100  # Each DAG has the tag of one, so that a single call unpauses a hundredth of them.


@dataclass(frozen=True, slots=True)
class Shape:
    source: str
    tasks: tuple[str, ...]  # A mapped task's have their index.


def _chain(length: int) -> Shape:
    return Shape(f'chain(*[plain(f"step_{{n}}") for n in range({length})])', tuple(f"step_{n}" for n in range(length)))


def _fan(width: int) -> Shape:
    source = f'plain("start") >> [plain(f"part_{{n}}") for n in range({width})] >> plain("end")'
    return Shape(source, ("start", *(f"part_{n}" for n in range(width)), "end"))


_ETL = Shape('flow("load", flow("transform", flow("extract")))', ("extract", "transform", "load"))
_GROUPED = """\
for region in ("east", "west"):
    with TaskGroup(region):
        flow("publish", flow("clean", flow("fetch")))"""
_MAPPED = 'flow("total", step.override(task_id="each").expand(rows=flow("list")))'
SHAPES = (  # Five tasks on average.
    _chain(1),
    _fan(6),
    _ETL,
    Shape(_GROUPED, tuple(f"{region}.{name}" for region in ("east", "west") for name in ("fetch", "clean", "publish"))),
    _chain(2),
    _fan(10),
    _ETL,
    _fan(2),
    Shape(_MAPPED, ("list", *(f"each[{n}]" for n in range(4)), "total")),
    _chain(5),
)
# How twenty files share the DAGs that are left once each has one.
_SHARES = (0, 0, 2, 0, 0, 10, 0, 2, 0, 0, 40, 0, 2, 0, 0, 10, 0, 2, 0, 2)
_FILES_IN_A_FOLDER = 200

_HEAD = """\
from datetime import datetime, timedelta

import bodies
from airflow.providers.standard.operators.python import PythonOperator
from airflow.sdk import DAG, TaskGroup, chain, task

DEFAULTS = {{"owner": "{team}", "retries": 1, "retry_delay": timedelta(minutes=5)}}


def work(rows=None, ti=None):
    index = f"[{{ti.map_index}}]" if ti.map_index >= 0 else ""
    bodies.mark(f"{{ti.dag_id}}/{{ti.task_id}}{{index}}")
    return [1, 2, 3, 4]


step = task(work)


def flow(name, rows=None):
    return step.override(task_id=name)(rows)


def plain(name):
    return PythonOperator(task_id=name, python_callable=work)
"""
_DAG = """

with DAG(
    "{dag_id}",
    schedule="{minute} {hour} {due.day} {due.month} *",
    start_date=datetime({start.year}, {start.month}, {start.day}),
    default_args=DEFAULTS,
    tags=["{team}", "{tag}"],
    is_paused_upon_creation=False,
):
{body}
"""


@dataclass(frozen=True, slots=True)
class Fleet:
    """DAGs are known by their numbers."""

    dags: int
    files: int

    def write(self, folder: Path, today: date) -> None:
        """Each DAG has a live schedule, whose next tick is half a year away."""
        due = (today + timedelta(days=180)).replace(day=15)
        for file, numbers in enumerate(self._numbers_by_file()):
            team = f"team_{file // _FILES_IN_A_FOLDER}"
            blocks = [
                _DAG.format(
                    dag_id=dag_id(number),
                    minute=number % 60,
                    hour=number // 60 % 24,
                    due=due,
                    start=today - timedelta(days=1),
                    team=team,
                    tag=batch_tag(number * BATCHES // self.dags),
                    body=textwrap.indent(SHAPES[number % len(SHAPES)].source, "    "),
                )
                for number in numbers
            ]
            (folder / team).mkdir(parents=True, exist_ok=True)
            (folder / team / f"pipeline_{file}.py").write_text(_HEAD.format(team=team) + "".join(blocks))

    def batches(self) -> dict[str, list[int]]:
        grouped = itertools.groupby(range(self.dags), lambda number: number * BATCHES // self.dags)
        return {batch_tag(batch): list(numbers) for batch, numbers in grouped}

    def _numbers_by_file(self) -> Iterator[range]:
        shares = itertools.islice(itertools.cycle(_SHARES), self.files - 1)
        so_far = list(itertools.accumulate([*shares, 1], initial=0))
        starts = (file + (self.dags - self.files) * share // so_far[-1] for file, share in enumerate(so_far))
        return itertools.starmap(range, itertools.pairwise(starts))


def dag_id(number: int) -> str:
    return f"pipeline_{number}"


def batch_tag(batch: int) -> str:
    return f"batch_{batch}"


def task_names(numbers: Iterable[int]) -> list[str]:
    """The marks of one run of each of these DAGs."""
    return [f"{dag_id(number)}/{task}" for number in numbers for task in SHAPES[number % len(SHAPES)].tasks]
