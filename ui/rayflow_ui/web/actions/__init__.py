"""The forms, and the operations that they call. Someone whom the operation would refuse is not shown its form."""

from rayflow_ui.operations.caller import Role
from rayflow_ui.operations.dags import Dag, get_dag
from rayflow_ui.web.visit import Visit


def own_dag(visit: Visit, dag_id: str, role: Role = Role.USER) -> Dag:
    visit.caller.require(role)
    dag = get_dag(visit.caller, dag_id)
    visit.caller.require_team(dag.team_name, f"DAG {dag_id!r}")
    return dag
