"""Answers what files ask for while they are imported. Their processes have neither the database nor the key."""

import asyncio
import os
import secrets
import threading
from functools import partial
from typing import TYPE_CHECKING, Any

from rayflow.errors import BadInput
from rayflow.protocol.lookups import ListVariables, SetVariable, VaultRequest
from rayflow.protocol.requests import Request
from rayflow.secrets.trial import Trial
from rayflow.settings import Settings
from rayflow_actors import wire

if TYPE_CHECKING:
    from rayflow_storage.database import Database
    from rayflow_storage.vault import Vault


class Lookups:
    """Serves from a thread. A request's token is the file that asks, whose team decides what it may see.

    A trial writes nothing to the database: no variable, and no table.
    """

    def __init__(self, origin: str, settings: Settings, *, is_trial: bool = False) -> None:
        self._trial = Trial() if is_trial else None
        self.secret = secrets.token_hex(32)
        self._origin, self._settings = origin, settings
        self._opened: tuple[Database, Vault] | None = None
        self._loop = asyncio.new_event_loop()
        self._server, self.address = self._loop.run_until_complete(wire.listen("127.0.0.1", self.secret, self))
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()

    def handle(self, request: Request[Any], call: wire.Call) -> None:
        if not isinstance(request, VaultRequest):
            raise BadInput("While a DAG file is imported, only variables and connections can be asked for.")
        stored = partial(self._answer, file=call.token or "")
        call.answer(self._trial.answer(request, stored) if self._trial else stored(request))

    def hung_up(self, peer: wire.Peer) -> None:
        pass

    def close(self) -> None:
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._server.close()
        self._loop.close()
        if self._opened:
            self._opened[0].close()

    def _answer(self, request: VaultRequest, file: str) -> object:
        nothing: object = [] if isinstance(request, ListVariables) else None
        url = self._settings.database_url.get_secret_value()
        is_unmade = url.startswith("sqlite:///") and not os.path.exists(os.path.expanduser(url[len("sqlite:///") :]))
        if is_unmade and not isinstance(request, SetVariable):  # To check a file is no reason to make a home.
            return nothing
        # Most files ask for nothing, and `check` and `schedule` then need none of this.
        from rayflow_storage import schema
        from rayflow_storage.database import Database
        from rayflow_storage.ownership import Ownership
        from rayflow_storage.vault import Vault

        if not self._opened:
            database = Database(url)
            if not self._trial:
                schema.prepare(database)
            elif not schema.exists(database):
                database.close()
                return nothing
            self._opened = database, Vault(self._settings)
        database, vault = self._opened
        with database.write() if isinstance(request, SetVariable) else database.read() as connection:
            return vault.answer(connection, request, Ownership.read(connection).team_of(self._origin, file))
