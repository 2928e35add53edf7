"""The `rayflow` command, as a user runs it."""

import os
import subprocess
import sysconfig
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from tests.support.processes import Program

if TYPE_CHECKING:
    from click.testing import Result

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


def invoke(*args: object, env: Mapping[str, str] | None = None, input: str | None = None, code: int = 0) -> "Result":
    """Run it in this process, which is far quicker. It must exit with `code`."""
    from click.testing import CliRunner

    from rayflow_ui.cli import main

    result = CliRunner().invoke(main, [str(each) for each in args], input, env, False, prog_name="rayflow")
    assert result.exit_code == code, result.output
    return result
