"""The `rayflow` command, as a user runs it."""

import os
import subprocess
import sysconfig
import tempfile
from collections.abc import Mapping
from pathlib import Path

from tests.support.processes import Program

RAYFLOW = Path(sysconfig.get_path("scripts")) / "rayflow"
REPOSITORY = Path(__file__).parents[2]


def rayflow(
    *args: str | os.PathLike[str],
    env: Mapping[str, str] | None = None,
    cwd: Path | None = None,
    timeout: float = 150,
) -> subprocess.CompletedProcess[str]:
    """Run it to its end, with `env` added to ours. Unless `cwd` is given, it starts in an empty folder."""
    command = [str(RAYFLOW), *map(str, args)]
    # Files, because a pipe stays open for as long as any descendant lives.
    with (
        tempfile.TemporaryDirectory() as folder,
        tempfile.NamedTemporaryFile() as stdout,
        tempfile.NamedTemporaryFile() as stderr,
    ):
        program = Program(command, Path(stderr.name), env, cwd=cwd or folder, stdout=stdout)
        try:
            code = program.process.wait(timeout)
        except BaseException as error:
            program.kill()
            error.add_note(program.output[-6000:])
            raise
        return subprocess.CompletedProcess(command, code, Path(stdout.name).read_text(), program.output)
