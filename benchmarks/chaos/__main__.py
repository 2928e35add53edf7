"""`python -m benchmarks.chaos storm|recovery|soak`. It prints JSON last, and exits with 1 if a promise was broken.

All of it runs in namespaces of its own, with no route out. It needs Linux, PostgreSQL, util-linux and iproute2.
"""

import json
import os
import sys
import tempfile
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import click

from benchmarks.chaos import recovery, soak, storm
from benchmarks.chaos.faults import FAULTS
from benchmarks.chaos.rig import Rig
from tests.support.environment import isolate

_seed = click.option("--seed", default=1, help="Decides the faults and the load. Their timing is the machine's.")


@click.group()
@click.option("--keep", type=click.Path(path_type=Path), help="A new folder for the logs and the ledger.")
def main(keep: Path | None) -> None:
    pass


@main.command("storm")
@_seed
@click.option("--faults", default=1000, help="At least this many.")
@click.option("--tasks", default=100_000, help="At least this many.")
@click.option("--rate", default=100.0, help="Tasks a second, at most.")
@click.option("--kind", "kinds", multiple=True, type=click.Choice(list(FAULTS)), help="Only faults of these kinds.")
@click.option("--without", type=click.Choice(["fencing", "outbox"]), help="Show that the checker then finds fault.")
def storm_(seed: int, faults: int, tasks: int, rate: float, kinds: tuple[str, ...], without: str | None) -> None:
    """Inject faults under load."""

    def run(rig: Rig) -> dict[str, Any]:
        if without:
            storm.switch_off(rig, without)
        return storm.storm(rig, seed, kinds or list(FAULTS), faults, tasks, rate)

    _on_a_rig(run)


@main.command("recovery")
@click.option("--repeats", type=click.IntRange(2), default=4)
def recovery_(repeats: int) -> None:
    """Time the return of scheduling after each fault."""
    _on_a_rig(lambda rig: recovery.recovery(rig, repeats))


@main.command("soak")
@_seed
@click.option("--minutes", default=60.0)
@click.option("--rate", default=10.0, help="Tasks a second.")
def soak_(seed: int, minutes: float, rate: float) -> None:
    """Watch memory, file descriptors and the object store."""
    _on_a_rig(lambda rig: soak.soak(rig, seed, minutes, rate))


def _on_a_rig(run: Callable[[Rig], dict[str, Any]]) -> None:
    if not os.environ.get("CHAOS_IS_INSIDE"):
        user = ["--user", "--map-current-user", "--keep-caps"] if os.geteuid() else []
        own = ["unshare", *user, "--net", "--mount", "--pid", "--fork", "--mount-proc", "--kill-child"]
        first = ["bash", "-c", '"$@"; exit $?', "bash"]  # Process 1 must reap orphans.
        env = os.environ | {"CHAOS_IS_INSIDE": "1", "PATH": f"{os.environ['PATH']}:/usr/sbin:/sbin"}
        os.execvpe("unshare", [*own, *first, *sys.orig_argv], env)
    with ExitStack() as stack:
        keep = click.get_current_context().find_root().params["keep"]
        folder = Path(keep or stack.enter_context(tempfile.TemporaryDirectory(prefix="rayflow-chaos-"))).absolute()
        isolate(folder / "home")
        rig = Rig(folder, stack)
        os.environ.update(rig.s3.env)
        result = run(rig)
    print(json.dumps(result))
    sys.exit(1 if result["violations"] else 0)


if __name__ == "__main__":
    main()
