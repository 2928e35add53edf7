"""`connect()`, and the client that it gives."""

import base64
import hashlib
import os
from collections.abc import Iterable, Mapping
from functools import cache
from importlib import metadata
from typing import TYPE_CHECKING, Any, NoReturn

from rayflow.client.api import Api
from rayflow.client.embedded import Embedded
from rayflow.client.http import Http
from rayflow.client.routes import V2
from rayflow.client.run import Run
from rayflow.client.transport import Record
from rayflow.errors import BadInput, Unavailable
from rayflow.protocol.submissions import PYTHON
from rayflow.settings import load_settings

if TYPE_CHECKING:
    from rayflow.sdk.dag import DAG

Paths = Iterable[str | os.PathLike[str]]

_UNASKED_BYTES = 64 * 1024  # So much is quicker sent than asked about.
_TRIES = 3


def connect(
    url: str | None = None,
    *,
    token: str | None = None,
    username: str | None = None,
    password: str | None = None,
    idle_timeout: float = 600,
) -> "Client":
    """The server at `url` or `RAYFLOW_API_URL`. With neither, the Rayflow of this machine, started if need be.

    One that this starts stops after `idle_timeout` seconds with no work, no request and no deployed schedule.
    """
    if token and username:
        raise BadInput("Give a token, or a username and password, but not both.")
    if not idle_timeout > 0:
        raise BadInput("idle_timeout must be more than 0.")
    if url is not None and (token or username):
        return Client(Http(url, token, username=username, password=password))
    settings = load_settings()
    if url is None and settings.api_url is None:
        if token or username:
            raise BadInput("A token or a username is for a server, so give its URL too.")
        return Client(Embedded(settings.home, idle_timeout))
    http_url = settings.api_url or "" if url is None else url
    # The token of one server must not go to another.
    is_its_server = (settings.api_url or http_url).strip().rstrip("/") == http_url.strip().rstrip("/")
    if not (token or username) and settings.api_token and is_its_server:
        token = settings.api_token.get_secret_value()
    if not (token or username):
        raise BadInput("A server takes a login. Give token=, or username= and password=, or set RAYFLOW_API_TOKEN.")
    return Client(Http(http_url, token, username=username, password=password))


class Client(Api):
    """Runs and deploys DAGs that are in no folder. `client.dags`, `client.pools` and so on are the REST API."""

    def __init__(self, http: Http) -> None:
        super().__init__(http)
        self.http = http

    def submit(
        self,
        dag: "DAG",
        conf: Mapping[str, Any] | None = None,
        *,
        cache: bool = True,
        team: str | None = None,
        include: Paths = (),
    ) -> Run:
        """Start one run, which goes on whatever becomes of this process.

        Without `cache`, cached tasks run again. `include` names further files and folders beside the script.
        """
        conf = {**(conf or {}), **({} if cache else {"rayflow_cache": False})}
        receipt, classes = self._send(dag, include, team=team, conf=conf)
        return Run(self, dag.dag_id, receipt["run_id"], classes)

    def deploy(self, dag: "DAG", *, team: str | None = None, include: Paths = ()) -> Record:
        """Keep the DAG on its schedule, until it is paused, deleted or deployed again."""
        self._send(dag, include, team=team, deploy=True)
        return self.dags.get(dag.dag_id)

    def get_run(self, dag_id: str, run_id: str) -> Run:
        """Any run, submitted or not."""
        self.runs.get(dag_id, run_id)
        return Run(self, dag_id, run_id)

    def __repr__(self) -> str:
        return f"<Client of {self.http.url}>"

    def __reduce__(self) -> NoReturn:
        raise TypeError("it holds your login")

    def _send(self, dag: "DAG", include: Paths, **fields: Any) -> tuple[Any, dict[str, type | None]]:
        from rayflow.client.bundle import bundle  # Whoever only fetches a run needs no SDK.
        from rayflow.sdk.building import building
        from rayflow.sdk.dag import DAG

        if building.file is not None:
            raise BadInput(
                "This would submit a DAG each time that Rayflow imports the file. "
                'Put the call under `if __name__ == "__main__":`.'
            )
        if not isinstance(dag, DAG):
            hint = " Call the @dag function to get one." if callable(dag) else ""
            raise BadInput(f"Only a DAG can be submitted, not a {type(dag).__name__}.{hint}")
        packed = bundle(dag, include)
        digests = {path: hashlib.sha256(content).hexdigest() for path, content in packed.files.items()}
        contents = {digests[path]: content for path, content in packed.files.items()}
        body = {"dag": dag.dag_id, "python": PYTHON, "rayflow": _release(), "files": digests, **fields}
        wanted = set(contents) if sum(map(len, contents.values())) <= _UNASKED_BYTES else set()
        for tries_left in reversed(range(_TRIES)):
            encoded = [base64.b64encode(contents[digest]).decode() for digest in wanted]
            receipt = self.http.request("POST", V2 + "/submissions", body=body | {"contents": encoded})
            if not receipt["missing"]:
                return receipt, packed.classes
            # What the server has can change in between, so the last try has it all.
            wanted.update(receipt["missing"] if tries_left > 1 else contents)
        raise Unavailable(f"{self.http.url} keeps asking for files that it was sent.")


@cache
def _release() -> str:
    return metadata.version("rayflow")
