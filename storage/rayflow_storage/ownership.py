"""Which team a DAG file belongs to, and what follows from that."""

import posixpath
from dataclasses import dataclass, field
from typing import Self

from sqlalchemy import Connection, select

from rayflow.spec import DagSpec, TaskSpec
from rayflow_storage.tables.dags import source
from rayflow_storage.tables.engine import pool
from rayflow_storage.tables.users import team


@dataclass(frozen=True)
class Ownership:
    folders: dict[str, str] = field(default_factory=dict)  # Teams by folder. The DAG folder itself is "".
    pools: dict[str, str] = field(default_factory=dict)  # Teams by pool.
    watched: str | None = None  # The origin that the folders are relative to.

    @classmethod
    def read(cls, connection: Connection) -> Self:
        teams = connection.execute(select(team.c.name, team.c.folders).order_by(team.c.name.desc()))
        folders = {posixpath.normpath(f"/{each.strip()}").strip("/"): name for name, own in teams for each in own}
        pools = connection.execute(select(pool.c.name, pool.c.team).where(pool.c.team.is_not(None)))
        return cls(folders, dict(pools.all()), connection.scalar(select(source.c.origin)))

    def team_of(self, origin: str, file: str) -> str | None:
        """The team whose folder is the longest match."""
        path = file
        if self.watched and origin.startswith(f"{self.watched}/"):  # `rayflow run` on a file in a subfolder.
            path = posixpath.join(origin.removeprefix(f"{self.watched}/"), file)
        while path and path not in self.folders:
            path = posixpath.dirname(path).rstrip("/")
        return self.folders.get(path)

    def trespass(self, spec: DagSpec, team: str | None) -> tuple[TaskSpec, str] | None:
        """The first task that uses another team's pool, and what to say of it."""
        for task in spec.tasks if self.pools else ():
            for name in task.pools:
                if self.pools.get(name, team) != team:
                    return task, (
                        f"Task {task.task_id!r} of DAG {spec.dag_id!r} uses the pool {name!r}. "
                        "That belongs to a team that the DAG is not in."
                    )
        return None
