"""What code that is only tried out sees of the installation. It reads what is stored, and changes none of it."""

from typing import Any

from rayflow.errors import BadInput
from rayflow.protocol import lookups, requests
from rayflow.protocol.requests import Request
from rayflow.protocol.work import RunInfo
from rayflow.rules.instances import Instance
from rayflow.rules.run import Run
from rayflow.secrets.trial import Trial
from rayflow.testing.world import MemorySpill, World
from rayflow_storage import xcoms
from rayflow_storage.listings import instances
from rayflow_storage.vault import Vault
from rayflow_ui.backend import Backend


class StoredSecrets:
    """Those of the database, under what the tried code has set."""

    def __init__(self, backend: Backend, team: str | None) -> None:
        self.backend, self._team = backend, team
        self._trial = Trial()

    def call(self, request: Request[Any], /) -> Any:
        if not isinstance(request, lookups.VaultRequest):
            raise BadInput(f"{type(request).__name__} is answered only for a running task.")
        return self._trial.answer(request, self._stored)

    def _stored(self, request: lookups.VaultRequest) -> Any:
        with self.backend.database.read() as connection:
            return Vault(self.backend.settings).answer(connection, request, self._team)


class _Spill(MemorySpill):
    def __init__(self, backend: Backend) -> None:
        super().__init__()
        self._stored = backend.files

    def read(self, path: str, start: int = 0, end: int | None = None, /) -> memoryview:
        return super().read(path, start, end) if path.isdigit() else memoryview(self._stored.read(path, start, end))


class StoredWorld(World):
    def __init__(self, info: RunInfo, run: Run, secrets: StoredSecrets, stored_run: int | None) -> None:
        super().__init__(info, run)
        self.spill = _Spill(secrets.backend)
        self._secrets = secrets
        if stored_run is not None:
            with secrets.backend.database.read() as connection:
                for row in instances.xcoms_of_run(connection, stored_run):
                    if row.task_id not in run.graph.nodes:
                        self.xcoms(row.task_id, row.map_index)[row.key] = xcoms.value_of(row)

    def answer(self, request: Request[Any], caller: Instance | None) -> Any:
        if isinstance(request, lookups.VaultRequest):
            return self._secrets.call(request)
        if isinstance(request, requests.ListXComs) and request.task_id not in self.run.graph.nodes:
            of = (request.dag_id or self.info.dag_id, request.run_id or self.info.run_id)
            known = self._xcoms.items() if of == (self.info.dag_id, self.info.run_id) else ()
            return sorted(index for (task_id, index), own in known if task_id == request.task_id and request.key in own)
        return super().answer(request, caller)
