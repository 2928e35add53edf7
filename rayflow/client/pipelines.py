"""Operations on DAGs, runs, tasks and all that they leave behind."""

import builtins
import json
import time
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime, timedelta
from typing import Any, Literal

from rayflow.client.transport import Record, Subject, given
from rayflow.errors import BadInput, NotFound

ANY = "~"

Time = datetime | str  # ISO 8601. One without a zone is in UTC.
Records = builtins.list[Record]
Document = str | Mapping[str, Any]

_POLL_SECONDS = 0.25
_FINISHED = ("success", "failed", "skipped", "upstream_failed", "removed")


class Dags(Subject):
    def list(self, *, limit: int | None = None, **filters: Any) -> Iterator[Record]:
        return self._pages("dags.get_dags", "dags", limit=limit, **filters)

    def get(self, dag_id: str) -> Record:
        return self._one("dags.get_dag", dag_id=dag_id)

    def details(self, dag_id: str) -> Record:
        return self._one("dags.get_dag_details", dag_id=dag_id)

    def pause(self, dag_id: str) -> Record:
        return self._one("dags.patch_dag", {"is_paused": True}, dag_id=dag_id)

    def unpause(self, dag_id: str) -> Record:
        return self._one("dags.patch_dag", {"is_paused": False}, dag_id=dag_id)

    def set_paused(self, is_paused: bool, **filters: Any) -> int:
        """Of all that match, as in `list`, and are yours to change. Returns how many those are."""
        return int(self._call("dags.patch_dags", {"is_paused": is_paused}, **filters, limit=0)["total_entries"])

    def delete(self, dag_id: str) -> None:
        self._call("deleting.delete_dag", dag_id=dag_id)

    def tags(self, **filters: Any) -> Iterator[str]:
        return self._entries("dags.get_dag_tags", "tags", **filters)

    def stats(self, **filters: Any) -> Iterator[Record]:
        return self._pages("dags.get_dag_stats", "dags", **filters)

    def tasks(self, dag_id: str, *, version_number: int | None = None, order_by: str = "task_id") -> Records:
        found = self._call("tasks.get_tasks", dag_id=dag_id, version_number=version_number, order_by=order_by)
        return [Record(each) for each in found["tasks"]]

    def task(self, dag_id: str, task_id: str) -> Record:
        return self._one("tasks.get_task", dag_id=dag_id, task_id=task_id)

    def versions(self, dag_id: str = ANY, **filters: Any) -> Iterator[Record]:
        return self._pages("versions.get_dag_versions", "dag_versions", dag_id=dag_id, **filters)

    def version(self, dag_id: str, version_number: int) -> Record:
        return self._one("versions.get_dag_version", dag_id=dag_id, version_number=version_number)

    def source(self, dag_id: str, version_number: int | None = None) -> str:
        return str(self._call("versions.get_dag_source", dag_id=dag_id, version_number=version_number)["content"])

    def roll_back(self, dag_id: str, version_number: int | None) -> Record:
        """Pin the DAG to a version. With None, it follows its file again."""
        return self._one("versions.roll_back_dag", {"version_number": version_number}, dag_id=dag_id)

    def metrics(self, dag_id: str, **filters: Any) -> Records:
        """What its tasks have recorded, across runs."""
        return [
            Record(each) for each in self._call("task_metrics.get_dag_metrics", dag_id=dag_id, **filters)["metrics"]
        ]

    def files(self, **filters: Any) -> Iterator[Record]:
        """With how long each one's latest import took."""
        return self._pages("files.get_dag_files", "files", **filters)

    def import_errors(self, **filters: Any) -> Iterator[Record]:
        return self._pages("files.get_import_errors", "import_errors", **filters)

    def import_error(self, import_error_id: int) -> Record:
        return self._one("files.get_import_error", import_error_id=import_error_id)

    def reparse(self, file_token: str) -> None:
        """DAGs and import errors have a `file_token`."""
        self._call("files.reparse_dag_file", file_token=file_token)


class Runs(Subject):
    def trigger(
        self,
        dag_id: str,
        conf: Mapping[str, Any] | None = None,
        *,
        run_id: str | None = None,
        logical_date: Time | None = None,
        note: str | None = None,
        **more: Any,
    ) -> Record:
        body = given(conf=conf, dag_run_id=run_id, logical_date=logical_date, note=note, **more)
        return self._one("runs.trigger_dag_run", body, dag_id=dag_id)

    def list(self, dag_id: str = ANY, *, limit: int | None = None, **filters: Any) -> Iterator[Record]:
        return self._pages("runs.get_dag_runs", "dag_runs", dag_id=dag_id, limit=limit, **filters)

    def get(self, dag_id: str, run_id: str) -> Record:
        return self._one("runs.get_dag_run", dag_id=dag_id, run_id=run_id)

    def mark(self, dag_id: str, run_id: str, state: Literal["queued", "success", "failed"]) -> Record:
        return self._one("runs.patch_dag_run", {"state": state}, dag_id=dag_id, run_id=run_id)

    def set_note(self, dag_id: str, run_id: str, note: str | None) -> Record:
        return self._one("runs.patch_dag_run", {"note": note}, dag_id=dag_id, run_id=run_id, update_mask=["note"])

    def cancel(self, dag_id: str, run_id: str) -> Record:
        return self._one("runs.cancel_dag_run", dag_id=dag_id, run_id=run_id)

    def clear(
        self,
        dag_id: str,
        run_id: str,
        *,
        only_failed: bool = False,
        run_on_latest_version: bool = False,
        note: str | None = None,
        dry_run: bool = False,
    ) -> Record:
        """Returns the run or, in a dry run, `task_instances` and `total_entries`."""
        body = given(only_failed=only_failed, run_on_latest_version=run_on_latest_version, note=note, dry_run=dry_run)
        return self._one("surgery.clear_dag_run", body, dag_id=dag_id, run_id=run_id)

    def delete(self, dag_id: str, run_id: str) -> None:
        self._call("deleting.delete_dag_run", dag_id=dag_id, run_id=run_id)

    def why(self, dag_id: str, run_id: str, task_id: str | None = None, map_index: int | None = None) -> Records:
        """What each waiting task waits for."""
        found = self._call("why.why", dag_id=dag_id, run_id=run_id, task_id=task_id, map_index=map_index)
        return [Record(each) for each in found["waiting"]]

    def asset_events(self, dag_id: str, run_id: str, **filters: Any) -> Iterator[Record]:
        """Those that started the run."""
        return self._pages("assets.get_upstream_asset_events", "asset_events", dag_id=dag_id, run_id=run_id, **filters)


class Tasks(Subject):
    """Task instances. `dags.tasks` has the tasks as they are defined."""

    def list(
        self, dag_id: str = ANY, run_id: str = ANY, *, limit: int | None = None, **filters: Any
    ) -> Iterator[Record]:
        where = {"dag_id": dag_id, "run_id": run_id, "limit": limit}
        return self._pages("instances.get_task_instances", "task_instances", **where, **filters)

    def mapped(self, dag_id: str, run_id: str, task_id: str, **filters: Any) -> Iterator[Record]:
        where = _at(dag_id, run_id, task_id)
        return self._pages("instances.get_mapped_task_instances", "task_instances", **where, **filters)

    def get(self, dag_id: str, run_id: str, task_id: str, map_index: int = -1, try_number: int | None = None) -> Record:
        """By default as it is now, and otherwise as that try left it."""
        operation = "instances.get_task_instance" if try_number is None else "instances.get_task_instance_try"
        return self._one(operation, **_at(dag_id, run_id, task_id, map_index), try_number=try_number)

    def tries(self, dag_id: str, run_id: str, task_id: str, map_index: int = -1) -> Records:
        found = self._call("instances.get_task_instance_tries", **_at(dag_id, run_id, task_id, map_index))
        return [Record(each) for each in found["task_instances"]]

    def dependencies(self, dag_id: str, run_id: str, task_id: str, map_index: int = -1) -> Records:
        found = self._call("why.get_task_instance_dependencies", **_at(dag_id, run_id, task_id, map_index))
        return [Record(each) for each in found["dependencies"]]

    def metrics(self, dag_id: str, run_id: str, task_id: str, map_index: int = -1, **filters: Any) -> Records:
        where = _at(dag_id, run_id, task_id, map_index)
        return [
            Record(each) for each in self._call("task_metrics.get_task_instance_metrics", **where, **filters)["metrics"]
        ]

    def links(self, dag_id: str, run_id: str, task_id: str, map_index: int = -1) -> dict[str, str]:
        return dict(self._call("outputs.get_extra_links", **_at(dag_id, run_id, task_id, map_index))["extra_links"])

    def clear(
        self,
        dag_id: str,
        run_id: str | None = None,
        task_ids: Sequence[str | tuple[str, int]] | None = None,
        *,
        only_failed: bool = False,
        include_upstream: bool = False,
        include_downstream: bool = False,
        dry_run: bool = False,
        **more: Any,
    ) -> Record:
        """Without `run_id`, in all runs from `start_date` to `end_date`. Returns `task_instances`, `total_entries`."""
        body = given(dag_run_id=run_id, task_ids=task_ids, only_failed=only_failed, dry_run=dry_run, **more)
        reach = {"include_upstream": include_upstream, "include_downstream": include_downstream}
        return self._one("surgery.clear_task_instances", body | reach, dag_id=dag_id)

    def mark(
        self,
        dag_id: str,
        run_id: str,
        task_id: str,
        state: Literal["success", "failed", "skipped"],
        *,
        map_index: int | None = None,
        dry_run: bool = False,
        **more: Any,
    ) -> Record:
        """`task_id` may name a task group. Returns what `clear` does."""
        where = _at(dag_id, run_id, task_id, map_index)
        return self._one("surgery.patch_task_instance", given(new_state=state, **more), **where, dry_run=dry_run)

    def set_note(self, dag_id: str, run_id: str, task_id: str, note: str | None, map_index: int | None = None) -> None:
        where = _at(dag_id, run_id, task_id, map_index)
        self._call("surgery.patch_task_instance", {"note": note}, **where, update_mask=["note"])

    def log(
        self,
        dag_id: str,
        run_id: str,
        task_id: str,
        map_index: int = -1,
        try_number: int | None = None,
        *,
        follow: bool = False,
    ) -> Iterator[str]:
        """The text of a try, by default the latest, in pieces. To `follow` is to wait for the try's start and end."""
        where = _at(dag_id, run_id, task_id, map_index)
        while (now := self.get(**where)).try_number < (try_number or 1) or now.start_date is None:
            if not follow or now.state in _FINISHED or (try_number and now.try_number > try_number):
                break
            if self._call("runs.get_dag_run", dag_id=dag_id, run_id=run_id)["end_date"]:
                break
            time.sleep(_POLL_SECONDS)
        if not (try_number := try_number or now.try_number):
            raise NotFound(f"Task {task_id!r} has not run in this run, so it has no log.")
        token = "0.0"
        while True:
            for piece in self._transport.stream("outputs.stream_log", **where, try_number=try_number, token=token):
                token = piece.get("continuation_token", token)
                if text := piece.get("text"):
                    yield text
            if not (follow and token):
                return
            time.sleep(_POLL_SECONDS)


class XComs(Subject):
    def list(self, dag_id: str, run_id: str, task_id: str = ANY, **filters: Any) -> Iterator[Record]:
        """Without their values."""
        return self._pages("outputs.get_xcom_entries", "xcom_entries", **_at(dag_id, run_id, task_id), **filters)

    def get(self, dag_id: str, run_id: str, task_id: str, key: str = "return_value", map_index: int = -1) -> Any:
        """The value as plain JSON. Of a pickle, only its type and shape."""
        return self._call("outputs.get_xcom_entry", **_at(dag_id, run_id, task_id, map_index), key=key)["value"]

    def create(self, dag_id: str, run_id: str, task_id: str, key: str, value: Any, map_index: int = -1) -> Record:
        body = {"key": key, "value": value, "map_index": map_index}
        return self._one("outputs.create_xcom_entry", body, **_at(dag_id, run_id, task_id))

    def update(self, dag_id: str, run_id: str, task_id: str, key: str, value: Any, map_index: int = -1) -> Record:
        body = {"value": value, "map_index": map_index}
        return self._one("outputs.update_xcom_entry", body, **_at(dag_id, run_id, task_id), key=key)

    def delete(self, dag_id: str, run_id: str, task_id: str, key: str, map_index: int = -1) -> None:
        self._call("outputs.delete_xcom_entry", **_at(dag_id, run_id, task_id, map_index), key=key)


class Approvals(Subject):
    def list(self, dag_id: str = ANY, run_id: str = ANY, **filters: Any) -> Iterator[Record]:
        return self._pages("approvals.get_hitl_details", "hitl_details", dag_id=dag_id, run_id=run_id, **filters)

    def get(self, dag_id: str, run_id: str, task_id: str, map_index: int = -1) -> Record:
        return self._one("approvals.get_hitl_detail", **_at(dag_id, run_id, task_id, map_index))

    def answer(
        self,
        dag_id: str,
        run_id: str,
        task_id: str,
        *options: str,
        params: Mapping[str, Any] | None = None,
        map_index: int = -1,
    ) -> Record:
        body = {"chosen_options": options, "params_input": params}
        return self._one("approvals.update_hitl_detail", body, **_at(dag_id, run_id, task_id, map_index))


class Backfills(Subject):
    def create(self, dag_id: str, from_date: Time, to_date: Time, **options: Any) -> Record:
        body = given(dag_id=dag_id, from_date=from_date, to_date=to_date, **options)
        return self._one("backfills.create_backfill", body)

    def preview(self, dag_id: str, from_date: Time, to_date: Time, **options: Any) -> Record:
        """The dates that `create` would run are in `backfills`, and the others in `left_alone`."""
        body = given(dag_id=dag_id, from_date=from_date, to_date=to_date, **options)
        return self._one("backfills.create_backfill_dry_run", body)

    def list(self, dag_id: str | None = None, **filters: Any) -> Iterator[Record]:
        return self._pages("backfills.list_backfills", "backfills", dag_id=dag_id, **filters)

    def get(self, backfill_id: int) -> Record:
        return self._one("backfills.get_backfill", backfill_id=backfill_id)

    def dates(self, backfill_id: int, **filters: Any) -> Iterator[Record]:
        return self._pages("backfills.get_backfill_dates", "dates", backfill_id=backfill_id, **filters)

    def pause(self, backfill_id: int) -> Record:
        return self._one("backfills.pause_backfill", backfill_id=backfill_id)

    def unpause(self, backfill_id: int) -> Record:
        return self._one("backfills.unpause_backfill", backfill_id=backfill_id)

    def cancel(self, backfill_id: int) -> Record:
        return self._one("backfills.cancel_backfill", backfill_id=backfill_id)


class Assets(Subject):
    def list(self, **filters: Any) -> Iterator[Record]:
        return self._pages("assets.get_assets", "assets", **filters)

    def get(self, asset_id: int) -> Record:
        return self._one("assets.get_asset", asset_id=asset_id)

    def events(self, asset_id: int | None = None, **filters: Any) -> Iterator[Record]:
        return self._pages("assets.get_asset_events", "asset_events", asset_id=asset_id, **filters)

    def post_event(self, asset_id: int, extra: Mapping[str, Any] | None = None) -> Record:
        return self._one("assets.create_asset_event", {"asset_id": asset_id, "extra": extra})


def _at(dag_id: str, run_id: str, task_id: str, map_index: int | None = None) -> dict[str, Any]:
    return given(dag_id=dag_id, run_id=run_id, task_id=task_id, map_index=map_index)


class Pipelines(Subject):
    """DAGs that are documents. One is a mapping, or YAML or JSON as text. Faults raise `InvalidDocument`."""

    def list(self, **filters: Any) -> Iterator[Record]:
        return self._pages("pipelines.get_pipelines", "pipelines", **filters)

    def get(self, dag_id: str, *, version_number: int | None = None) -> Record:
        return self._one("pipelines.get_pipeline", dag_id=dag_id, version_number=version_number)

    def put(self, dag_id: str, document: Document, *, team: str | None = None) -> Record:
        return self._one("pipelines.put_pipeline", _as_text(document), dag_id=dag_id, team=team)

    def put_all(self, documents: Document, *, team: str | None = None) -> Record:
        """All or none of up to 1,000, by their ids."""
        return self._one("pipelines.put_pipelines", _as_text(documents), team=team)

    def validate(self, dag_id: str, document: Document, *, team: str | None = None) -> Record:
        """It stores nothing, and returns the faults instead of raising them."""
        return self._one("pipelines.validate_pipeline", _as_text(document), dag_id=dag_id, team=team)

    def delete(self, dag_id: str) -> None:
        self._call("pipelines.delete_pipeline", dag_id=dag_id)

    def schema(self) -> dict[str, Any]:
        return dict(self._call("palette.get_pipeline_schema"))

    def palette(self, *, team: str | None = None, operator: str | None = None) -> Record:
        return self._one("palette.get_palette", team=team, operator=operator)

    def operators(self, *, team: str | None = None) -> Record:
        return self._one("palette.get_operator_list", team=team)

    def set_operators(self, operators: Sequence[str] | None, *, team: str | None = None) -> Record:
        """None goes back to the default."""
        return self._one("palette.put_operator_list", {"operators": operators}, team=team)


def _as_text(document: Document) -> dict[str, str]:
    def plain(value: Any) -> Any:
        if isinstance(value, timedelta):
            return value.total_seconds() if value.microseconds else f"{value.total_seconds():.0f}s"
        if hasattr(value, "isoformat"):
            return value.isoformat()
        raise BadInput(f"A document cannot hold a {type(value).__name__}.")

    return {"text": document if isinstance(document, str) else json.dumps(dict(document), default=plain)}
