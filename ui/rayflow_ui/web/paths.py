"""Every address that takes a login. `tests/ui/web/test_rules.py` has the role for each."""

from functools import partial

from starlette.routing import Route

from rayflow_ui.web import routing
from rayflow_ui.web.actions import admin as admin_actions
from rayflow_ui.web.actions import backfills as backfill_actions
from rayflow_ui.web.actions import dags as dag_actions
from rayflow_ui.web.actions import people, surgery
from rayflow_ui.web.editor import pages as editor
from rayflow_ui.web.live import Hub
from rayflow_ui.web.pages import admin, assets, backfills, dag, lists, run, task
from rayflow_ui.web.routing import action, page

_DAG = "/dags/{dag_id}"
_RUN = _DAG + "/runs/{run_id}"
_TASK = _RUN + "/tasks/{task_id}"


def guarded_routes(hub: Hub) -> list[Route]:
    live = partial(routing.live_page, hub)
    found = [
        live("/", lists.home, every=2),
        live("/dags", lists.all_dags),
        live("/runs", lists.all_runs),
        live("/approvals", lists.all_approvals, every=2),
        live("/import-errors", lists.import_errors, every=2),
        live(_DAG, dag.overview),
        live(f"{_DAG}/runs", dag.run_list),
        live(f"{_DAG}/backfills", dag.backfill_list),
        page(f"{_DAG}/charts", dag.chart_page),
        page(f"{_DAG}/calendar", dag.calendar),
        page(f"{_DAG}/docs", dag.docs),
        page(f"{_DAG}/source", dag.source),
        page(f"{_DAG}/versions", dag.version_list),
        page(f"{_DAG}/audit", dag.audit),
        action(f"{_DAG}/trigger", dag_actions.trigger),
        action(f"{_DAG}/pause", dag_actions.pause),
        action(f"{_DAG}/rollback", dag_actions.roll_back),
        action(f"{_DAG}/delete", dag_actions.delete),
        action(f"{_DAG}/backfill", backfill_actions.create),
        action("/pipelines/new", editor.begin),
        routing.scripted_page(f"{_DAG}/edit", editor.editor, editor.answer),
        live(_RUN, run.graph_page),
        live(f"{_RUN}/gantt", run.gantt, every=2),
        live(f"{_RUN}/tasks", run.instance_list),
        live(f"{_RUN}/details", run.details),
        action(f"{_RUN}/clear", surgery.clear_run),
        action(f"{_RUN}/mark", surgery.mark_run),
        action(f"{_RUN}/note", surgery.note_run),
        action(f"{_RUN}/cancel", surgery.cancel_run),
        action(f"{_RUN}/delete", surgery.delete_run),
        live("/backfills", backfills.every),
        live("/backfills/{backfill_id:id}", backfills.one, every=2),
        action("/backfills/{backfill_id:id}/pause", backfill_actions.pause),
        action("/backfills/{backfill_id:id}/cancel", backfill_actions.cancel),
        live("/assets", assets.every),
        live("/assets/{asset_id:id}", assets.one),
        action("/assets/{asset_id:id}/event", dag_actions.post_event),
        live("/admin/pools", admin.pool_list, every=2),
        page("/admin/variables", admin.variable_list),
        page("/admin/connections", admin.connection_list),
        page("/admin/users", admin.user_list),
        page("/admin/teams", admin.team_list),
        page("/admin/tokens", admin.token_list),
        page("/admin/audit", admin.audit),
        action("/admin/pools/edit", admin_actions.edit_pool),
        action("/admin/variables/edit", admin_actions.edit_variable),
        action("/admin/connections/edit", admin_actions.edit_connection),
        action("/admin/users/edit", people.edit_user),
        action("/admin/teams/edit", people.edit_team),
        action("/admin/tokens/edit", people.new_token),
        action("/admin/tokens/delete", people.revoke_token),
        action("/admin/password", people.change_password),
        *(action(f"/admin/{kind}s/delete", partial(admin_actions.delete, kind)) for kind in admin_actions.DELETABLE),
    ]
    for path in (_TASK, _TASK + "/mapped/{map_index:id}"):
        found += [
            live(path, task.log),
            live(f"{path}/details", task.details),
            live(f"{path}/xcoms", task.xcom_list),
            live(f"{path}/metrics", task.metric_charts, every=2),
            page(f"{path}/log.txt", task.download),
            action(f"{path}/clear", surgery.clear_task),
            action(f"{path}/mark", surgery.mark_task),
            action(f"{path}/required_actions", surgery.answer),  # Airflow's name, which tasks put in their messages.
        ]
    return found
