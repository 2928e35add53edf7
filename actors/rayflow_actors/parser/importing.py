"""Imports DAG files, in a process that ends with the first that leaves a trace in it."""

import contextvars
import faulthandler
import os
import re
import signal
import socket
import sys
import threading
import time
import traceback
from pathlib import Path
from typing import NoReturn

import msgspec

from rayflow.errors import BadInput
from rayflow.exceptions import DefinitionError
from rayflow.loading import load_file
from rayflow.protocol.requests import Reply, Request
from rayflow.protocol.work import RunPlan
from rayflow.rules.queues import check_queues
from rayflow.runtime.link import swap_process_link
from rayflow.sdk.compile import to_spec
from rayflow.sdk.dag import DAG
from rayflow.sdk.masking import redact
from rayflow.timetables import planning
from rayflow_actors.parser.messages import Job, Outcome, Preview, Problem, Read, Report, storable
from rayflow_actors.parser.reads import Reads
from rayflow_actors.parser.traces import Traces
from rayflow_actors.wire import Line
from rayflow_storage.indexing import check_keys

_NICENESS = 10
_MAX_TEXT = 20_000
_LIFE = 1  # CPU seconds after which a process takes no further file.
_decode = msgspec.json.Decoder(Read | Outcome).decode


class _ParentLink:
    def __init__(self, job: Job) -> None:
        self._job = job
        self._lines: dict[tuple[int, int], Line] = {}  # The file may fork, or start threads.

    @property
    def was_used(self) -> bool:
        return bool(self._lines)

    def call(self, request: Request[Reply], /) -> Reply:
        me = os.getpid(), threading.get_ident()
        if me not in self._lines or not self._lines[me].is_open:
            self._lines[me] = Line(*self._job.lookups)
        return self._lines[me].call(request, self._job.file)


def run(job: Job, results: int, stacks: int, line: socket.socket) -> NoReturn:
    """Write what the import reads and gives to `results`. If it hangs, crashes or exits, say where in `stacks`.

    If it can take another job, it sends its CPU seconds so far on `line`, and waits there.
    """
    me, leave = os.getpid(), os._exit

    def tell(message: Read | Outcome) -> None:
        if os.getpid() == me:  # The file may fork.
            os.write(results, msgspec.json.encode(message) + b"\n")

    def exit_with_stack(status: int) -> NoReturn:
        if os.getpid() == me:
            faulthandler.dump_traceback(stacks, all_threads=False)
        leave(status)

    try:
        if job.background:
            os.nice(_NICENESS)
        os._exit = exit_with_stack
        faulthandler.enable(stacks, all_threads=False)
        sys.dont_write_bytecode = True
        reads, jobs = Reads(job.folder, tell), line.makefile("rb")
        while True:
            faulthandler.dump_traceback_later(job.timeout, file=stacks, exit=True)
            traces, link = Traces(job.folder) if job.may_share else None, _ParentLink(job)
            swap_process_link(link)
            reads.begin(job.file)
            outcome = contextvars.copy_context().run(_outcome, job)
            reads.finish()
            tell(outcome)
            is_spent = outcome.problems or link.was_used or os.getpid() != me or time.process_time() > _LIFE
            if is_spent or traces is None or not traces.wipe():
                break
            line.sendall(str(time.process_time()).encode())
            job = msgspec.json.decode(jobs.readline(), type=Job)
    finally:
        leave(0)


def _outcome(job: Job) -> Outcome:
    path = os.path.join(job.folder, job.file)
    try:
        dags = load_file(Path(path), Path(job.folder), allowed=job.allowed).dags
        specs = [to_spec(dag) for dag in dags.values()]
        if job.preview:
            return Outcome(runs=_preview(dags, job.preview))
        for spec in specs:
            check_queues(spec, job.queues)
            check_keys(spec)
        return Outcome(specs=tuple(spec.model_dump_json() for spec in specs))
    except DefinitionError as error:
        file, line, message, trace = error.file or path, error.line, error.message, getattr(error, "traceback", "")
    except BaseException as error:  # From users' code that runs after the import, such as a timetable's.
        frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename.startswith(job.folder)]
        file, line = path, next((frame.lineno for frame in reversed(frames) if frame.filename == path), None)
        message = str(error) if isinstance(error, BadInput) else f"{type(error).__name__}: {error}"
        trace = "".join(traceback.format_list(frames))
    message, trace = storable(redact(message)[:_MAX_TEXT]), storable(redact(trace)[-_MAX_TEXT:])
    return Outcome(problems=(Problem(file=file, line=line, message=message, traceback=trace),))


def _preview(dags: dict[str, DAG], wanted: Preview) -> tuple[RunPlan, ...]:
    chosen = [dag for dag_id, dag in dags.items() if wanted.dag_id in (None, dag_id)]
    if not dags:
        raise DefinitionError("The file defines no DAG.")
    if len(chosen) != 1:
        start = f"There is no DAG {wanted.dag_id!r} in the file" if wanted.dag_id else "The file has several DAGs"
        raise DefinitionError(f"{start}. Choose one with --dag: {', '.join(dags)}.")
    return tuple(planning.preview(chosen[0], wanted.now, wanted.count))


def report(job: Job, results: bytes, stacks: str, exit_code: int, seconds: float, cpu_seconds: float) -> Report:
    """Make sense of what `run` left behind."""
    inputs: dict[str, str] = {}
    outcome = None
    for line in results.splitlines():
        try:
            message = _decode(line)
        except ValueError:  # It was cut off.
            continue
        if isinstance(message, Outcome):
            outcome = message
        elif message.digest:
            inputs[message.path] = message.digest
        else:
            inputs.pop(message.path, None)
    timed_out = outcome is None and seconds >= job.timeout
    if timed_out:
        cause = f"The import was still here after {job.timeout:g} s (parse_timeout). Move slow work into a task."
    elif exit_code < 0:
        cause = f"The import crashed: {signal.strsignal(-exit_code)} (signal {-exit_code})."
    else:
        cause = f"The file ends its process while it is imported (exit code {exit_code})."
    return Report(
        number=job.number,
        outcome=outcome or Outcome(problems=(_where_it_ended(job, stacks, cause),)),
        inputs=inputs,
        seconds=seconds,
        cpu_seconds=cpu_seconds,
        timed_out=timed_out,
    )


def _where_it_ended(job: Job, stacks: str, cause: str) -> Problem:
    path = os.path.join(job.folder, job.file)
    main_thread = re.split(r"(?m)^(?:Thread|Stack|Current thread) .*$", stacks)[-1]
    # faulthandler writes the innermost frame first, in ASCII with escapes.
    frames = [
        traceback.FrameSummary(_unescape(file), int(line), _unescape(function), lookup_line=False)
        for file, line, function in re.findall(r'File "(.*)", line (\d+) in (.*)', main_thread)
    ]
    own = [at for at, frame in enumerate(frames) if frame.filename == path]
    shown = [frame for frame in frames[: own[-1] + 1] if frame.filename != __file__] if own else []
    trace = "".join(f'  File "{at.filename}", line {at.lineno}, in {at.name}\n' for at in reversed(shown))
    return Problem(file=path, line=frames[own[0]].lineno if own else None, message=cause, traceback=storable(trace))


def _unescape(text: str) -> str:
    return re.sub(r"\\(x[0-9a-f]{2}|u[0-9a-f]{4}|U[0-9a-f]{8})", lambda code: chr(int(code[1][1:], 16)), text)
