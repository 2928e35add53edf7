"""What one DAG's code may see of another DAG, and do to it."""

from rayflow.errors import BadInput, NotFound
from rayflow_actors.shard.desk import Desk
from rayflow_actors.shard.live import Caller
from rayflow_storage import teams


def check_other_dag(desk: Desk, caller: Caller, dag_id: str | None, *, changes_a_run: bool = False) -> None:
    """As for people: a private team's DAG does not exist for others, and a team's runs are its own to change."""
    if dag_id is None or dag_id == caller.dag_id:
        return
    owner = teams.owner_of(desk.connection, dag_id)
    if owner is None or owner.team is None or owner.team == desk.dag(caller.dag_id).team:
        return
    if owner.is_private:
        raise NotFound(f"There is no DAG {dag_id!r}.")
    if changes_a_run:
        raise BadInput(f"DAG {dag_id!r} belongs to team {owner.team!r}, so only that team's DAGs may reset its runs.")
