"""The shapes of work. In each, every DAG has the tasks `first` and `last`."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from tests.support.rest import checked
from tests.support.server import Server

_HEAD = """
import logging
from airflow.sdk import DAG, TaskGroup, chain, task

def nothing():
    pass

def step(task_id, body=nothing, **options):
    return task(body, task_id=task_id, **options)()

with DAG({dag_id!r}, is_paused_upon_creation=False, max_active_runs=1000, params={{"table": "orders"}}):
"""

_DENSE = """
    layers = [[step(f"layer_{{layer}}_{{n}}") for n in range({size})] for layer in range(3)]
    for above, below in zip(layers, layers[1:]):
        for each in above:
            each >> below
    step("first") >> layers[0]
    layers[-1] >> step("last")
"""

_DEEP = """
    def nest(depth):
        with TaskGroup(f"level_{{depth}}", prefix_group_id=False) as group:
            inner = [nest(depth + 1)] if depth + 1 < {size} else []
            chain(step(f"in_{{depth}}"), [step(f"side_{{depth}}_{{n}}") for n in range(2)], step(f"down_{{depth}}"),
                  *inner, step(f"out_{{depth}}"))
        return group

    step("first") >> nest(0) >> step("last")
"""

_SMALL = """
    step("first") >> step("middle") >> step("last")
"""

_WRITTEN_OUT = '''
    @task(retries=1)
    def load_{n}(rows):
        """Load table {n}."""
        return {n}

    loaded_{n} = load_{n}({source})
'''

_CHATTY = """
    def chatter():
        for n in range({size} // 2):
            print("Wrote batch", n, "of 5,000 rows to the warehouse in 0.25 sec")
            logging.info("Checked batch %d against its source, and found no difference", n)

    step("first") >> step("last", chatter)
"""

_BASH = """
    from airflow.providers.standard.operators.bash import BashOperator

    command = (
        "echo {{{{ params.table }}}} {{{{ run_id }}}} {{{{ ti.xcom_pull('first') }}}} {{{{ var.value.region }}}}"
        "{{% for day in range(7) %}} {{{{ macros.ds_add('2024-01-01', day) }}}}{{% endfor %}} "
    )
    middle = [BashOperator(task_id=f"bash_{{n}}", bash_command=command + str(n)) for n in range({size} - 2)]
    BashOperator(task_id="first", bash_command="echo 1") >> middle >> step("last")
"""

_PROVIDER = """
    from airflow.providers.http.operators.http import HttpOperator

    request = dict(http_conn_id="own", method="GET", endpoint="api/v2/version")
    step("first") >> [HttpOperator(task_id=f"get_{{n}}", **request) for n in range({size} - 2)] >> step("last")
"""

_POOLED = """
    chain(*[step(name, pool={dag_id!r}) for name in ("first", "middle", "last")])
"""


@dataclass(frozen=True)
class Shape:
    title: str
    unit: str  # Of its job.
    sizes: tuple[int, int, int]  # To warm up, the usual one, and the one with ten times that job.
    files: Callable[[str, int], Mapping[str, str]]  # From a name and a size. A file is named after its one DAG.
    job: Callable[[int], int] = int
    runs: Callable[[int], int] = lambda size: 1  # Of each DAG.
    groups: Callable[[int], list[str]] = lambda size: []
    prepare: Callable[[Server, str, int], None] | None = None


def _file(body: str, dag_id: str, size: int = 0) -> str:
    return (_HEAD + body).format(dag_id=dag_id, size=size)


def _one_file(body: str) -> Callable[[str, int], Mapping[str, str]]:
    return lambda name, size: {name: _file(body, name, size)}


def _big_file(name: str, size: int) -> Mapping[str, str]:
    """Ten chains, in which each task has a function of its own."""
    loads = (_WRITTEN_OUT.format(n=n, source=f"loaded_{n - 10}" if n >= 10 else "first") for n in range(size - 2))
    ends = ", ".join(f"loaded_{n}" for n in range(size - 2)[-10:])
    return {name: _file(f'    first = step("first")\n{"".join(loads)}\n    [{ends}] >> step("last")\n', name)}


def _teams(name: str, size: int) -> list[str]:
    return [f"{name}_{number}" for number in range(size)]


def _team_files(name: str, size: int) -> Mapping[str, str]:
    return {f"{team}/{team}": _file(_POOLED, team) for team in _teams(name, size)}


def _add_teams(server: Server, name: str, size: int) -> None:
    for team in _teams(name, size):
        checked(server.api.post("/api/v2/teams", json={"name": team, "folders": [team], "is_private": True}))
        checked(server.api.post("/api/v2/pools", json={"name": team, "slots": 2, "team_name": team}))


def _levels(size: int) -> list[str]:
    return [f"level_{depth}" for depth in range(size)]


SHAPES = {
    "dense": Shape("Dense", "edges", (2, 31, 99), _one_file(_DENSE), job=lambda width: 2 * width * (width + 1)),
    "deep": Shape("Deep groups", "levels", (2, 10, 100), _one_file(_DEEP), groups=_levels),
    "runs": Shape("Small runs", "runs", (2, 50, 500), _one_file(_SMALL), runs=int),
    "file": Shape("Big file", "tasks", (3, 200, 2000), _big_file),
    "logs": Shape("Chatty log", "lines", (2, 20_000, 200_000), _one_file(_CHATTY)),
    "bash": Shape("Templated Bash", "tasks", (4, 40, 400), _one_file(_BASH)),
    "provider": Shape("HttpOperator", "tasks", (10, 40, 400), _one_file(_PROVIDER)),
    "teams": Shape("Teams and pools", "of each", (2, 20, 200), _team_files, prepare=_add_teams),
}
