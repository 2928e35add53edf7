"""Operations on DAGs, their versions and their files."""

from collections.abc import Iterator
from typing import Any

from rayflow.client.transport import ANY, Record, Records, Subject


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
