"""The routes that move much at once: a log as a stream, the report on all files, and imports."""

import json
from functools import partial, wraps
from typing import Any

from fastapi import FastAPI
from fastapi.responses import StreamingResponse

from rayflow_ui.api.routes import TASK
from rayflow_ui.api.routing import V2, add_operation
from rayflow_ui.operations import files, outputs, pools, secrets
from rayflow_ui.operations.caller import ROLES, reads


@reads(ROLES[outputs.stream_log])
@wraps(outputs.stream_log)
def _stream_log(*args: Any, **kwargs: Any) -> StreamingResponse:
    lines = (json.dumps(piece) + "\n" for piece in outputs.stream_log(*args, **kwargs))
    return StreamingResponse(lines, media_type="application/x-ndjson")


def add_routes(api: FastAPI) -> None:
    path = TASK + "/logs/{try_number}/pieces"
    add_operation(api, "Logs, XComs and links", "GET", path, _stream_log, response_model=None)
    add = partial(add_operation, api)
    add("Versions and files", "GET", V2 + "/dagFiles", files.get_dag_files)
    add("Pools", "POST", V2 + "/import/pools", pools.import_pools)
    add("Variables", "POST", V2 + "/import/variables", secrets.import_variables)
    add("Connections", "POST", V2 + "/import/connections", secrets.import_connections)
