"""Operations on task instances, their values and their questions."""

import time
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal

from rayflow.client.transport import ANY, Record, Records, Subject, given
from rayflow.errors import NotFound

_POLL_SECONDS = 0.25
_FINISHED = ("success", "failed", "skipped", "upstream_failed", "removed")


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
            place = log_place(task_id, map_index, try_number, token)
            for piece in self._transport.stream("outputs.stream_logs", dag_id=dag_id, run_id=run_id, place=[place]):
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


def log_place(task_id: str, map_index: int, try_number: int, token: str) -> str:
    return f"{task_id}/{map_index}/{try_number}/{token}"


def _at(dag_id: str, run_id: str, task_id: str, map_index: int | None = None) -> dict[str, Any]:
    return given(dag_id=dag_id, run_id=run_id, task_id=task_id, map_index=map_index)
