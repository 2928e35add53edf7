"""The routes that move much at once: logs as a stream, the report on all files, and imports."""

import json
from collections.abc import Iterable, Iterator
from functools import partial, wraps
from typing import Any

from fastapi import FastAPI
from fastapi.responses import StreamingResponse

from rayflow_ui.api.routes import RUN
from rayflow_ui.api.routing import V2, add_operation
from rayflow_ui.operations import files, outputs, pools, secrets
from rayflow_ui.operations.caller import ROLES, reads

_BLOCK = 2**16


@reads(ROLES[outputs.stream_logs])
@wraps(outputs.stream_logs)
def _stream_logs(*args: Any, **kwargs: Any) -> StreamingResponse:
    lines = (json.dumps(piece) + "\n" for piece in outputs.stream_logs(*args, **kwargs))
    return StreamingResponse(_in_blocks(lines), media_type="application/x-ndjson")


def _in_blocks(lines: Iterable[str]) -> Iterator[str]:
    """Each item of a response costs a change of threads, which is more than a short log does."""
    block = ""
    for line in lines:
        block += line
        if len(block) >= _BLOCK:
            yield block
            block = ""
    yield block


def add_routes(api: FastAPI) -> None:
    add = partial(add_operation, api)
    add("Logs, XComs and links", "GET", RUN + "/logs", _stream_logs, response_model=None)
    add("Versions and files", "GET", V2 + "/dagFiles", files.get_dag_files)
    add("Pools", "POST", V2 + "/import/pools", pools.import_pools)
    add("Variables", "POST", V2 + "/import/variables", secrets.import_variables)
    add("Connections", "POST", V2 + "/import/connections", secrets.import_connections)
