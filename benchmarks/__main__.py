"""The command line."""

import json
import sys
import tempfile
import time
import traceback
from collections.abc import Collection
from pathlib import Path

import click

from benchmarks.measuring import Workload
from benchmarks.peers import PEERS
from benchmarks.report import Report, describe_hardware
from benchmarks.sizes import QUICK
from benchmarks.systems import SYSTEMS
from benchmarks.systems.base import System
from benchmarks.workloads import WORKLOADS
from tests.support.environment import isolate
from tests.support.processes import unwind_on_sigterm


@click.command()
@click.option("--system", "-s", "systems", type=click.Choice(list(SYSTEMS)), multiple=True, help="Default: all.")
@click.option("--workload", "-w", "workloads", type=click.Choice(list(WORKLOADS)), multiple=True, help="Default: all.")
@click.option("--quick", is_flag=True, help="Tiny sizes, to see that everything works. The figures mean nothing.")
@click.option(
    "--json",
    "json_path",
    type=click.Path(dir_okay=False, path_type=Path),
    default=PEERS / "results.json",
    help="Where to write every sample. Default: benchmarks/.peers/results.json.",
)
def main(systems: tuple[str, ...], workloads: tuple[str, ...], quick: bool, json_path: Path) -> None:
    """Run the same workloads on Rayflow and its peers, one system at a time, and print a Markdown table.

    Needs Linux, PostgreSQL, and for Temporal either `temporal` or `micromamba` on PATH. Peers are installed in
    benchmarks/.peers. Databases and values go under TMPDIR, which must be on a real disk. Keep the machine quiet.
    """
    unwind_on_sigterm()
    json_path.parent.mkdir(parents=True, exist_ok=True)
    report = Report(describe_hardware())
    chosen = [SYSTEMS[name](QUICK if quick else SYSTEMS[name].full_sizes) for name in dict.fromkeys(systems or SYSTEMS)]
    try:
        for system in chosen:
            system.install()
    except FileNotFoundError as error:
        raise click.ClickException(str(error)) from None
    with tempfile.TemporaryDirectory() as home:
        isolate(Path(home))
        for system in chosen:
            measure_all(system, workloads or WORKLOADS, report)
    click.echo(report.markdown())
    json_path.write_text(json.dumps(report.json(), indent=1))
    sys.exit(1 if report.failures else 0)


def measure_all(system: System, names: Collection[str], report: Report) -> None:
    """A workload that fails is reported, and the next gets a new installation."""
    report.figures[system.title] = {}
    wanted = {name: workload for name, workload in WORKLOADS.items() if name in names and workload.applies_to(system)}
    try:
        for name, workload in wanted.items():
            start = time.monotonic()
            try:
                measure(system, workload, report)
            except Exception as error:
                traceback.print_exc()
                report.failures.append(f"{system.title}, {name}: {str(error).partition(chr(10))[0]}")
                system.stop()
            click.echo(f"{system.title}: {name} took {time.monotonic() - start:.0f} s", err=True)
    finally:
        system.stop()
    report.versions |= system.versions


def measure(system: System, workload: Workload, report: Report) -> None:
    if workload.alone:
        system.stop()
    elif not system.is_running:
        system.start()
    figures = list(workload.measure(system))
    if system.is_running:
        system.marks.take([])  # No task ran again after its run had ended.
    report.figures[system.title] |= {figure.label: figure for figure in figures}


if __name__ == "__main__":
    main()
