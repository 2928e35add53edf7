"""The answers that are not a model turned into JSON."""

import json
from collections.abc import Iterator

from fastapi import Response
from fastapi.responses import StreamingResponse

from rayflow_ui.operations import metrics, outputs
from rayflow_ui.operations.base import Count, MapIndex, Model
from rayflow_ui.operations.caller import ROLES, Caller, reads


class LogLine(Model):
    event: str


class Log(Model):
    content: list[LogLine]
    continuation_token: str | None


@reads(ROLES[metrics.get_metrics])
def get_metrics(caller: Caller) -> Response:
    """For Prometheus."""
    return Response(metrics.get_metrics(caller), media_type="text/plain; version=0.0.4")


@reads(ROLES[outputs.read_log])
def get_log(
    caller: Caller,
    dag_id: str,
    run_id: str,
    task_id: str,
    try_number: Count,
    map_index: MapIndex = -1,
    token: str = "0.0",
    full_content: bool = False,
) -> StreamingResponse:
    """All that the try has written so far. While it runs, pass `continuation_token` as `token` to get what follows."""
    text = outputs.read_log(caller, dag_id, run_id, task_id, try_number, map_index, "0.0" if full_content else token)
    return StreamingResponse(_as_json(text), media_type="application/json")


def _as_json(text: outputs.LogText) -> Iterator[str]:
    """Write a `Log` without holding it all."""
    yield '{"content": ['
    comma, unfinished = "", list[str]()
    for piece in text:
        whole, newline, rest = piece.rpartition("\n")
        if newline:
            yield comma + json.dumps([{"event": line} for line in "".join([*unfinished, whole]).split("\n")])[1:-1]
            comma, unfinished = ",", []
        unfinished.append(rest)
    if last := "".join(unfinished):
        yield comma + json.dumps({"event": last})
    yield f'], "continuation_token": {json.dumps(text.token)}}}'
