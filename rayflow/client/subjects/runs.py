"""Operations on runs, and on the backfills and assets that start them."""

from collections.abc import Iterator, Mapping
from datetime import datetime
from typing import Any, Literal

from rayflow.client.transport import ANY, Record, Records, Subject, given

Time = datetime | str  # ISO 8601. One without a zone is in UTC.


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
