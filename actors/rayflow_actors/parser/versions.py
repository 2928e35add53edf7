"""What makes a new version of a DAG."""

from typing import Any

from rayflow.protocol.work import Code
from rayflow.spec import DagSpec
from rayflow_actors.parser.messages import ABSENT, is_code
from rayflow_actors.parser.pool import ParsedFile
from rayflow_storage.catalog import Definition
from rayflow_storage.snapshots import digest_of


def code_of(file: str, inputs: dict[str, str]) -> dict[str, str]:
    """The digests of a file and its helpers. Data counts only by what it does to the spec."""
    found = {path: digest for path, digest in inputs.items() if is_code(path) or path == file}
    return {path: digest for path, digest in found.items() if digest != ABSENT}


def definitions(parsed: ParsedFile, origin: str, snapshot: str) -> list[Definition]:
    code = Code(snapshot=snapshot, file=parsed.file, origin=origin)
    code_digest = digest_of(ascii(sorted(code_of(parsed.file, parsed.inputs).items())).encode())
    return [Definition(spec, spec.digest(), code_digest, code) for spec in parsed.specs]


def differs_only_by_noise(stored: DagSpec, first: DagSpec, second: DagSpec) -> bool:
    """Whether all that two new imports agree on is as stored. The rest, such as `datetime.now()`, is noise."""
    lines: Any = {"line": True, "tasks": {"__all__": {"line"}}}
    return _agree(*(spec.model_dump(exclude=lines) for spec in (stored, first, second)))


def _agree(stored: Any, first: Any, second: Any) -> bool:
    if first == second:
        return bool(stored == first)
    if isinstance(first, dict) and isinstance(second, dict) and first.keys() == second.keys():
        same_shape = isinstance(stored, dict) and stored.keys() == first.keys()
        return same_shape and all(_agree(stored[key], first[key], second[key]) for key in first)
    if isinstance(first, list | tuple) and isinstance(second, list | tuple) and len(first) == len(second):
        same_shape = isinstance(stored, list | tuple) and len(stored) == len(first)
        return same_shape and all(map(_agree, stored, first, second))
    return True
