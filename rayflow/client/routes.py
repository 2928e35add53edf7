"""Where the REST API offers each operation. A name is the operation's module and function on the server."""

from typing import NamedTuple


class Route(NamedTuple):
    method: str
    path: str
    preview: str | None = None  # The path for `dry_run=True`, if that is no parameter.
    is_text: bool = False  # It takes the body's `text` as it is.


V2 = "/api/v2"
DAG = V2 + "/dags/{dag_id}"
RUN = DAG + "/dagRuns/{run_id}"
TASK = RUN + "/taskInstances/{task_id}"
XCOM = TASK + "/xcomEntries/{key:path}"
BACKFILL = V2 + "/backfills/{backfill_id}"
POOL = V2 + "/pools/{name:path}"
VARIABLE = V2 + "/variables/{key:path}"
CONNECTION = V2 + "/connections/{connection_id:path}"
USER = V2 + "/users/{username}"
PIPELINE = V2 + "/pipelines/{dag_id}"
TEAM = V2 + "/teams/{name}"

ROUTES = {
    "dags.get_dags": Route("GET", V2 + "/dags"),
    "dags.patch_dags": Route("PATCH", V2 + "/dags"),
    "dags.get_dag": Route("GET", DAG),
    "dags.patch_dag": Route("PATCH", DAG),
    "dags.get_dag_details": Route("GET", DAG + "/details"),
    "dags.get_dag_tags": Route("GET", V2 + "/dagTags"),
    "dags.get_dag_stats": Route("GET", V2 + "/dagStats"),
    "deleting.delete_dag": Route("DELETE", DAG),
    "tasks.get_tasks": Route("GET", DAG + "/tasks"),
    "tasks.get_task": Route("GET", DAG + "/tasks/{task_id}"),
    "versions.get_dag_versions": Route("GET", DAG + "/dagVersions"),
    "versions.get_dag_version": Route("GET", DAG + "/dagVersions/{version_number}"),
    "versions.roll_back_dag": Route("PUT", DAG + "/rollback"),
    "versions.get_dag_source": Route("GET", V2 + "/dagSources/{dag_id}"),
    "pipelines.get_pipelines": Route("GET", V2 + "/pipelines"),
    "pipelines.put_pipelines": Route("PUT", V2 + "/pipelines", is_text=True),
    "pipelines.get_pipeline": Route("GET", PIPELINE),
    "pipelines.put_pipeline": Route("PUT", PIPELINE, is_text=True),
    "pipelines.delete_pipeline": Route("DELETE", PIPELINE),
    "pipelines.validate_pipeline": Route("POST", PIPELINE + "/validate", is_text=True),
    "palette.get_pipeline_schema": Route("GET", V2 + "/pipelineSchema"),
    "palette.get_palette": Route("GET", V2 + "/pipelinePalette"),
    "palette.get_operator_list": Route("GET", V2 + "/pipelineOperators"),
    "palette.put_operator_list": Route("PUT", V2 + "/pipelineOperators"),
    "files.get_dag_files": Route("GET", V2 + "/dagFiles"),
    "files.get_import_errors": Route("GET", V2 + "/importErrors"),
    "files.get_import_error": Route("GET", V2 + "/importErrors/{import_error_id}"),
    "files.reparse_dag_file": Route("PUT", V2 + "/parseDagFile/{file_token}"),
    "runs.trigger_dag_run": Route("POST", DAG + "/dagRuns"),
    "runs.get_dag_runs": Route("GET", DAG + "/dagRuns"),
    "runs.get_dag_run": Route("GET", RUN),
    "runs.patch_dag_run": Route("PATCH", RUN),
    "runs.cancel_dag_run": Route("POST", RUN + "/cancel"),
    "deleting.delete_dag_run": Route("DELETE", RUN),
    "surgery.clear_dag_run": Route("POST", RUN + "/clear"),
    "why.why": Route("GET", RUN + "/why"),
    "instances.get_task_instances": Route("GET", RUN + "/taskInstances"),
    "instances.get_mapped_task_instances": Route("GET", TASK + "/listMapped"),
    "instances.get_task_instance": Route("GET", TASK),
    "instances.get_task_instance_tries": Route("GET", TASK + "/tries"),
    "instances.get_task_instance_try": Route("GET", TASK + "/tries/{try_number}"),
    "why.get_task_instance_dependencies": Route("GET", TASK + "/dependencies"),
    "surgery.clear_task_instances": Route("POST", DAG + "/clearTaskInstances"),
    "surgery.patch_task_instance": Route("PATCH", TASK, preview=TASK + "/dry_run"),
    "outputs.stream_logs": Route("GET", RUN + "/logs"),
    "task_metrics.get_dag_metrics": Route("GET", DAG + "/metrics"),
    "task_metrics.get_task_instance_metrics": Route("GET", TASK + "/metrics"),
    "outputs.get_extra_links": Route("GET", TASK + "/links"),
    "outputs.get_xcom_entries": Route("GET", TASK + "/xcomEntries"),
    "outputs.create_xcom_entry": Route("POST", TASK + "/xcomEntries"),
    "outputs.get_xcom_entry": Route("GET", XCOM),
    "outputs.update_xcom_entry": Route("PATCH", XCOM),
    "outputs.delete_xcom_entry": Route("DELETE", XCOM),
    "approvals.get_hitl_details": Route("GET", RUN + "/hitlDetails"),
    "approvals.get_hitl_detail": Route("GET", TASK + "/{map_index}/hitlDetails"),
    "approvals.update_hitl_detail": Route("PATCH", TASK + "/{map_index}/hitlDetails"),
    "backfills.list_backfills": Route("GET", V2 + "/backfills"),
    "backfills.create_backfill": Route("POST", V2 + "/backfills"),
    "backfills.create_backfill_dry_run": Route("POST", V2 + "/backfills/dry_run"),
    "backfills.get_backfill": Route("GET", BACKFILL),
    "backfills.get_backfill_dates": Route("GET", BACKFILL + "/dates"),
    "backfills.pause_backfill": Route("PUT", BACKFILL + "/pause"),
    "backfills.unpause_backfill": Route("PUT", BACKFILL + "/unpause"),
    "backfills.cancel_backfill": Route("PUT", BACKFILL + "/cancel"),
    "assets.get_assets": Route("GET", V2 + "/assets"),
    "assets.get_asset": Route("GET", V2 + "/assets/{asset_id}"),
    "assets.get_asset_events": Route("GET", V2 + "/assets/events"),
    "assets.create_asset_event": Route("POST", V2 + "/assets/events"),
    "assets.get_upstream_asset_events": Route("GET", RUN + "/upstreamAssetEvents"),
    "pools.get_pools": Route("GET", V2 + "/pools"),
    "pools.post_pool": Route("POST", V2 + "/pools"),
    "pools.get_pool": Route("GET", POOL),
    "pools.patch_pool": Route("PATCH", POOL),
    "pools.delete_pool": Route("DELETE", POOL),
    "pools.import_pools": Route("POST", V2 + "/import/pools"),
    "secrets.get_variables": Route("GET", V2 + "/variables"),
    "secrets.post_variable": Route("POST", V2 + "/variables"),
    "secrets.get_variable": Route("GET", VARIABLE),
    "secrets.patch_variable": Route("PATCH", VARIABLE),
    "secrets.delete_variable": Route("DELETE", VARIABLE),
    "secrets.import_variables": Route("POST", V2 + "/import/variables"),
    "secrets.get_connections": Route("GET", V2 + "/connections"),
    "secrets.post_connection": Route("POST", V2 + "/connections"),
    "secrets.get_connection": Route("GET", CONNECTION),
    "secrets.patch_connection": Route("PATCH", CONNECTION),
    "secrets.delete_connection": Route("DELETE", CONNECTION),
    "secrets.import_connections": Route("POST", V2 + "/import/connections"),
    "secrets.rotate_keys": Route("POST", V2 + "/keys/rotate"),
    "users.get_me": Route("GET", V2 + "/me"),
    "users.change_password": Route("PUT", V2 + "/me/password"),
    "users.get_users": Route("GET", V2 + "/users"),
    "users.post_user": Route("POST", V2 + "/users"),
    "users.get_user": Route("GET", USER),
    "users.patch_user": Route("PATCH", USER),
    "users.delete_user": Route("DELETE", USER),
    "users.get_tokens": Route("GET", USER + "/tokens"),
    "users.post_token": Route("POST", USER + "/tokens"),
    "users.delete_token": Route("DELETE", USER + "/tokens/{name}"),
    "teams.get_teams": Route("GET", V2 + "/teams"),
    "teams.post_team": Route("POST", V2 + "/teams"),
    "teams.get_team": Route("GET", TEAM),
    "teams.patch_team": Route("PATCH", TEAM),
    "teams.delete_team": Route("DELETE", TEAM),
    "events.get_event_logs": Route("GET", V2 + "/eventLogs"),
    "events.get_event_log": Route("GET", V2 + "/eventLogs/{event_log_id}"),
    "deleting.clean_database": Route("POST", V2 + "/db/clean"),
    "engine.get_engine": Route("GET", V2 + "/engine"),
    "engine.patch_engine": Route("PATCH", V2 + "/engine"),
    "health.get_shards": Route("GET", V2 + "/monitor/shards"),
    "metrics.get_metrics": Route("GET", "/metrics"),
}
