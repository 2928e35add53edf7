"""What running code reads and sets beside its run: variables, connections and stored state."""

from collections.abc import Callable
from typing import Any, get_args

from rayflow.errors import BadInput, Stale
from rayflow.protocol.lookups import AssetScope, GetState, SetState, TaskScope, VaultRequest
from rayflow_actors.shard.desk import Desk, now
from rayflow_actors.shard.live import Caller
from rayflow_storage import stores
from rayflow_storage.vault import Vault


def answerers(desk: Desk) -> dict[type, Callable[[Any, Caller], object]]:
    vault = Vault(desk.settings)

    def ask_vault(request: VaultRequest, caller: Caller) -> object:
        return vault.answer(desk.connection, request, desk.dag(caller.dag_id).team, desk.batch)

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

    return {**dict.fromkeys(get_args(VaultRequest), ask_vault), GetState: get_state, SetState: set_state}
