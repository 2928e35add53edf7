"""The routes of the Python client: a large body, a long wait and a long answer."""

import asyncio
import time
from datetime import UTC, datetime
from typing import Annotated, Any

from fastapi import FastAPI, Query, Request
from fastapi.responses import StreamingResponse
from starlette.concurrency import run_in_threadpool
from starlette.middleware.body_limit import RequestBodyLimitMiddleware

from rayflow_storage.listings import instances
from rayflow_ui.api.routing import V2, Route, add_operation
from rayflow_ui.operations import following, runs, submissions
from rayflow_ui.operations.caller import ROLES, Caller, reads

_TAG = "Submitting from Python"
_LONGEST_WAIT = 30


class _RoomyRoute(Route):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.app = RequestBodyLimitMiddleware(self.app, submissions.MAX_BODY)


def add_routes(api: FastAPI, run: str) -> None:
    add_operation(api, _TAG, "POST", V2 + "/submissions", submissions.submit_dag, route_class_override=_RoomyRoute)
    add_operation(api, _TAG, "GET", run + "/results/{task_id}", get_result, response_class=StreamingResponse)
    rule: dict[str, Any] = {"x-role": ROLES[following.get_progress].value, "security": [{"Bearer": []}]}
    api.add_api_route(run + "/progress", get_progress, tags=[_TAG], openapi_extra=rule)


@reads(ROLES[following.read_result])
def get_result(caller: Caller, dag_id: str, run_id: str, task_id: str, key: str = "return_value") -> StreamingResponse:
    """Rayflow's own, for its Python client. An XCom of each of the task's instances, as it is stored."""
    pieces = following.read_result(caller, dag_id, run_id, task_id, key)
    return StreamingResponse(pieces, media_type="application/octet-stream")


async def get_progress(
    request: Request, dag_id: str, run_id: str, wait: Annotated[float, Query(ge=0, le=_LONGEST_WAIT)] = 0
) -> following.Progress:
    """Rayflow's own. It answers as soon as the run is over, or else after `wait` seconds."""
    caller: Caller = request.state.caller
    deadline = time.monotonic() + wait

    def locate() -> Any:
        caller.check_dag(dag_id)
        return runs.locate(caller, dag_id, run_id)

    def is_over() -> bool:
        with caller.read() as connection:
            return instances.is_settled(connection, run.key)

    if wait:
        run = await run_in_threadpool(locate)
        # It holds no thread meanwhile. The older the run, the less a few more milliseconds matter.
        while (left := deadline - time.monotonic()) > 0 and not await run_in_threadpool(is_over):
            age = (datetime.now(UTC) - run.queued_at).total_seconds()
            await asyncio.sleep(min(left, 0.2, 0.005 + max(age, 0) / 50))
    return await run_in_threadpool(following.get_progress, caller, dag_id, run_id)
