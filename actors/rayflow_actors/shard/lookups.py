"""What running code reads and sets beside its run: variables, connections, stored state, metrics and the cache."""

import json
from collections.abc import Callable
from typing import Any, get_args

from rayflow.errors import BadInput, Stale
from rayflow.protocol import ml
from rayflow.protocol.lookups import AssetScope, GetState, Seal, SetState, TaskScope, VaultRequest
from rayflow_actors.shard.desk import Desk, now
from rayflow_actors.shard.live import Caller
from rayflow_storage import cache, checkpoints, metrics, stores
from rayflow_storage.vault import Vault


def answerers(desk: Desk) -> dict[type, Callable[[Any, Caller], object]]:
    vault = Vault(desk.settings)

    def ask_vault(request: VaultRequest, caller: Caller) -> object:
        return vault.answer(desk.connection, request, desk.dag(caller.dag_id).team, desk.batch)

    def seal(request: Seal, caller: Caller) -> bytes:
        return vault.seal(desk.connection, request.data).encode()

    def locate(scope: TaskScope | AssetScope, caller: Caller) -> tuple[stores.Store, dict[str, Any]]:
        if isinstance(scope, AssetScope):
            return stores.ASSETS, stores.asset_owner(desk.connection, scope)
        if caller.run_key is None:
            raise BadInput("Outside a run there is no task state.")
        return stores.TASKS, {"run_key": caller.run_key, "task_id": scope.task_id, "map_index": scope.map_index}

    def get_state(request: GetState, caller: Caller) -> str | None:
        store, owner = locate(request.scope, caller)
        return store.get(desk.connection, owner, request.key, now())

    def set_state(request: SetState, caller: Caller) -> None:
        store, owner = locate(request.scope, caller)
        if store is stores.TASKS and owner != caller.writes:
            raise Stale("A task's state can be changed only by its current attempt.")
        store.set(desk.batch, owner, request)

    def find_fresh_start(request: ml.FindFreshStart, caller: Caller) -> int:
        return checkpoints.fresh_start(desk.connection, caller.run_key or 0, request)

    def record_metrics(request: ml.RecordMetrics, caller: Caller) -> None:
        if caller.writes is None:
            raise Stale("Metrics can be recorded only by a task's current attempt.")
        metrics.record(desk.batch, caller.writes, request, now())

    def recent_metric(request: ml.RecentMetric, caller: Caller) -> list[float]:
        return metrics.recent(desk.connection, caller.run, request) if caller.run else []

    def cache_scope(queue: str, caller: Caller) -> str:
        """What a key covers that only the engine knows."""
        settings = desk.settings.queues.get(queue)
        return json.dumps([desk.dag(caller.dag_id).team, (settings and settings.runtime_env) or None], sort_keys=True)

    def get_cached(request: ml.GetCached, caller: Caller) -> ml.Cached | None:
        return cache.get(desk.connection, desk.batch, cache_scope(request.queue, caller), request, now())

    def put_cached(request: ml.PutCached, caller: Caller) -> None:
        if caller.writes is not None:  # An attempt that has been replaced may have been cut short.
            cache.save(desk.batch, cache_scope(request.queue, caller), request, now())

    return {
        **dict.fromkeys(get_args(VaultRequest), ask_vault),
        Seal: seal,
        GetState: get_state,
        SetState: set_state,
        ml.FindFreshStart: find_fresh_start,
        ml.RecordMetrics: record_metrics,
        ml.RecentMetric: recent_metric,
        ml.GetCached: get_cached,
        ml.PutCached: put_cached,
    }
