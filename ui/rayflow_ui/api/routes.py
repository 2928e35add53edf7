"""Which operation each path stands for. The first that fits is taken."""

from functools import partial

from fastapi import FastAPI
from fastapi.responses import PlainTextResponse

from rayflow_ui.api import submitting, texts
from rayflow_ui.api.routing import V2, add_operation
from rayflow_ui.operations import (
    approvals,
    assets,
    backfills,
    dags,
    deleting,
    engine,
    events,
    files,
    health,
    instances,
    outputs,
    palette,
    pipelines,
    pools,
    runs,
    secrets,
    surgery,
    task_metrics,
    tasks,
    teams,
    users,
    versions,
    why,
)

DAG = V2 + "/dags/{dag_id}"
RUN = DAG + "/dagRuns/{run_id}"
TASK = RUN + "/taskInstances/{task_id}"
MAPPED = TASK + "/{map_index}"


def add_routes(api: FastAPI) -> None:
    add = partial(add_operation, api, "Metrics")  # First, or another route would take "metrics" for a map index.
    add("GET", DAG + "/metrics", task_metrics.get_dag_metrics)
    add("GET", TASK + "/metrics", task_metrics.get_task_instance_metrics)

    add = partial(add_operation, api, "Runs")
    add("POST", DAG + "/dagRuns", runs.trigger_dag_run)
    add("GET", DAG + "/dagRuns", runs.get_dag_runs)
    add("GET", RUN, runs.get_dag_run)
    add("PATCH", RUN, runs.patch_dag_run)
    add("DELETE", RUN, deleting.delete_dag_run)
    add("POST", RUN + "/clear", surgery.clear_dag_run)
    add("POST", RUN + "/cancel", runs.cancel_dag_run)
    add("GET", RUN + "/why", why.why)

    submitting.add_routes(api, RUN)

    add = partial(add_operation, api, "DAGs")
    add("GET", V2 + "/dags", dags.get_dags)
    add("PATCH", V2 + "/dags", dags.patch_dags)
    add("GET", DAG, dags.get_dag)
    add("PATCH", DAG, dags.patch_dag)
    add("DELETE", DAG, deleting.delete_dag)
    add("GET", DAG + "/details", dags.get_dag_details)
    add("GET", DAG + "/tasks", tasks.get_tasks)
    add("GET", DAG + "/tasks/{task_id}", tasks.get_task)
    add("GET", V2 + "/dagTags", dags.get_dag_tags)
    add("GET", V2 + "/dagStats", dags.get_dag_stats)

    add = partial(add_operation, api, "Versions and files")
    add("GET", DAG + "/dagVersions", versions.get_dag_versions)
    add("GET", DAG + "/dagVersions/{version_number}", versions.get_dag_version)
    add("PUT", DAG + "/rollback", versions.roll_back_dag)
    add("GET", V2 + "/dagSources/{dag_id}", versions.get_dag_source)
    add("GET", V2 + "/importErrors", files.get_import_errors)
    add("GET", V2 + "/importErrors/{import_error_id}", files.get_import_error)
    add("PUT", V2 + "/parseDagFile/{file_token}", files.reparse_dag_file, status_code=201)

    add, one = partial(add_operation, api, "Pipelines"), V2 + "/pipelines/{dag_id}"
    add("GET", V2 + "/pipelines", pipelines.get_pipelines)
    add("PUT", V2 + "/pipelines", pipelines.put_pipelines)
    add("GET", one, pipelines.get_pipeline)
    add("PUT", one, pipelines.put_pipeline)
    add("DELETE", one, pipelines.delete_pipeline)
    add("POST", one + "/validate", pipelines.validate_pipeline)
    add("GET", V2 + "/pipelineSchema", palette.get_pipeline_schema)
    add("GET", V2 + "/pipelinePalette", palette.get_palette)
    add("GET", V2 + "/pipelineOperators", palette.get_operator_list)
    add("PUT", V2 + "/pipelineOperators", palette.put_operator_list)

    add = partial(add_operation, api, "Logs, XComs and links")
    add("GET", TASK + "/logs/{try_number}", texts.get_log, response_model=texts.Log)
    add("GET", TASK + "/links", outputs.get_extra_links)
    add("GET", TASK + "/xcomEntries", outputs.get_xcom_entries)
    add("POST", TASK + "/xcomEntries", outputs.create_xcom_entry, status_code=201)
    add("GET", TASK + "/xcomEntries/{key:path}", outputs.get_xcom_entry)
    add("PATCH", TASK + "/xcomEntries/{key:path}", outputs.update_xcom_entry)
    add("DELETE", TASK + "/xcomEntries/{key:path}", outputs.delete_xcom_entry)

    add = partial(add_operation, api, "Task instances")
    add("GET", RUN + "/taskInstances", instances.get_task_instances)
    add("GET", TASK + "/listMapped", instances.get_mapped_task_instances)
    add("POST", DAG + "/clearTaskInstances", surgery.clear_task_instances)
    mark, really, dry = surgery.patch_task_instance, {"dry_run": False}, {"dry_run": True}
    # Those that have a word in the place of the map index come first.
    for path, suffix in ((TASK, ""), (MAPPED, "_by_map_index")):
        for method, rest, operation, name, fixed in (
            ("GET", "", instances.get_task_instance, "get_task_instance", None),
            ("GET", "/tries", instances.get_task_instance_tries, "get_task_instance_tries", None),
            ("GET", "/tries/{try_number}", instances.get_task_instance_try, "get_task_instance_try", None),
            ("GET", "/dependencies", why.get_task_instance_dependencies, "get_task_instance_dependencies", None),
            ("PATCH", "", mark, "patch_task_instance", really),
            ("PATCH", "/dry_run", mark, "patch_task_instance_dry_run", dry),
        ):
            add(method, path + rest, operation, name=name + suffix, fixed=fixed)
    group, whole = RUN + "/taskGroupInstances/{task_id}", {"map_index": None}
    add("PATCH", group, mark, name="patch_task_group_instances", fixed=whole | really)
    add("PATCH", group + "/dry_run", mark, name="patch_task_group_instances_dry_run", fixed=whole | dry)

    add = partial(add_operation, api, "Approvals")
    add("GET", RUN + "/hitlDetails", approvals.get_hitl_details)
    add("GET", MAPPED + "/hitlDetails", approvals.get_hitl_detail)
    add("PATCH", MAPPED + "/hitlDetails", approvals.update_hitl_detail)

    add, one = partial(add_operation, api, "Backfills"), V2 + "/backfills/{backfill_id}"
    add("GET", V2 + "/backfills", backfills.list_backfills)
    add("POST", V2 + "/backfills", backfills.create_backfill)
    add("POST", V2 + "/backfills/dry_run", backfills.create_backfill_dry_run)
    add("GET", one, backfills.get_backfill)
    add("GET", one + "/dates", backfills.get_backfill_dates)
    add("PUT", one + "/pause", backfills.pause_backfill)
    add("PUT", one + "/unpause", backfills.unpause_backfill)
    add("PUT", one + "/cancel", backfills.cancel_backfill)

    add = partial(add_operation, api, "Assets")
    add("GET", V2 + "/assets", assets.get_assets)
    add("GET", V2 + "/assets/events", assets.get_asset_events)
    add("POST", V2 + "/assets/events", assets.create_asset_event)
    add("GET", V2 + "/assets/{asset_id}", assets.get_asset)
    add("GET", RUN + "/upstreamAssetEvents", assets.get_upstream_asset_events)

    add, one = partial(add_operation, api, "Pools"), V2 + "/pools/{name:path}"
    add("GET", V2 + "/pools", pools.get_pools)
    add("POST", V2 + "/pools", pools.post_pool, status_code=201)
    add("GET", one, pools.get_pool)
    add("PATCH", one, pools.patch_pool)
    add("DELETE", one, pools.delete_pool)

    add, one = partial(add_operation, api, "Variables"), V2 + "/variables/{key:path}"
    add("GET", V2 + "/variables", secrets.get_variables)
    add("POST", V2 + "/variables", secrets.post_variable, status_code=201)
    add("GET", one, secrets.get_variable)
    add("PATCH", one, secrets.patch_variable)
    add("DELETE", one, secrets.delete_variable)

    add, one = partial(add_operation, api, "Connections"), V2 + "/connections/{connection_id:path}"
    add("GET", V2 + "/connections", secrets.get_connections)
    add("POST", V2 + "/connections", secrets.post_connection, status_code=201)
    add("GET", one, secrets.get_connection)
    add("PATCH", one, secrets.patch_connection)
    add("DELETE", one, secrets.delete_connection)

    add, one = partial(add_operation, api, "Users"), V2 + "/users/{username}"
    add("GET", V2 + "/me", users.get_me)
    add("PUT", V2 + "/me/password", users.change_password)
    add("GET", V2 + "/users", users.get_users)
    add("POST", V2 + "/users", users.post_user, status_code=201)
    add("GET", one, users.get_user)
    add("PATCH", one, users.patch_user)
    add("DELETE", one, users.delete_user)
    add("GET", one + "/tokens", users.get_tokens)
    add("POST", one + "/tokens", users.post_token, status_code=201)
    add("DELETE", one + "/tokens/{name}", users.delete_token)

    add, one = partial(add_operation, api, "Teams"), V2 + "/teams/{name}"
    add("GET", V2 + "/teams", teams.get_teams)
    add("POST", V2 + "/teams", teams.post_team, status_code=201)
    add("GET", one, teams.get_team)
    add("PATCH", one, teams.patch_team)
    add("DELETE", one, teams.delete_team)

    add = partial(add_operation, api, "System")
    add("GET", V2 + "/eventLogs", events.get_event_logs)
    add("GET", V2 + "/eventLogs/{event_log_id}", events.get_event_log)
    add("POST", V2 + "/db/clean", deleting.clean_database)
    add("POST", V2 + "/keys/rotate", secrets.rotate_keys)
    add("GET", V2 + "/engine", engine.get_engine)
    add("PATCH", V2 + "/engine", engine.patch_engine)
    add("GET", V2 + "/monitor/shards", health.get_shards)
    add("GET", "/metrics", texts.get_metrics, response_class=PlainTextResponse)
