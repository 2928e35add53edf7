"""The command line."""

import subprocess
import sys
import tempfile
import time
import traceback
from collections.abc import Collection
from pathlib import Path

import click

from benchmarks import peers
from benchmarks.cluster import Cluster, forget_own_installation
from benchmarks.measuring import Workload
from benchmarks.report import RESULTS, Report, describe_hardware
from benchmarks.sizes import QUICK
from benchmarks.systems import ON_A_CLUSTER, SYSTEMS
from benchmarks.systems.base import PROGRAMS, System
from benchmarks.workloads import ANYWHERE, SIDE_BY_SIDE, WORKLOADS
from tests.support.environment import isolate
from tests.support.processes import unwind_on_sigterm


@click.command()
@click.option("--system", "-s", "systems", type=click.Choice(list(SYSTEMS)), multiple=True)
@click.option("--workload", "-w", "workloads", type=click.Choice(list(WORKLOADS)), multiple=True)
@click.option("--all", "everything", is_flag=True, help="Also SQLite, and the workloads that few peers have.")
@click.option("--quick", is_flag=True, help="Tiny sizes, to see that everything works. The figures mean nothing.")
@click.option("--out", type=click.Path(file_okay=False, path_type=Path), default=RESULTS, help="For the results.")
@click.option("--plot/--no-plot", default=True, help="Draw peers.svg and peers.png, if systems share a figure.")
@click.option("--ray-address", metavar="HOST:PORT", help="Measure this Ray cluster, from one of its nodes.")
@click.option("--database-url", help="With --ray-address: a PostgreSQL where the benchmark may create a database.")
@click.option("--storage-url", help="With --ray-address: storage that every node reaches. A new folder is used.")
def main(
    systems: tuple[str, ...],
    workloads: tuple[str, ...],
    everything: bool,
    quick: bool,
    out: Path,
    plot: bool,
    **addresses: str | None,
) -> None:
    """Run the same workloads on Rayflow and its peers, one system at a time, and print a Markdown table.

    Needs Linux, PostgreSQL, and for Temporal either `temporal` or `micromamba` on PATH. Peers are installed in
    ~/.cache/rayflow/peers. Databases and values go under TMPDIR, which must be on a real disk. Keep the machine quiet.
    """
    unwind_on_sigterm()
    cluster = _cluster(**addresses)
    if cluster and (everything or set(systems) - set(ON_A_CLUSTER) or set(workloads) - set(ANYWHERE)):
        raise click.UsageError(f"On a cluster there are only {' and '.join(ON_A_CLUSTER)}, and {', '.join(ANYWHERE)}.")
    usual = ON_A_CLUSTER if cluster else [name for name in SYSTEMS if everything or name != "rayflow-sqlite"]
    kinds = [SYSTEMS[name] for name in dict.fromkeys(systems or usual)]
    chosen = [kind(QUICK if quick else kind.full_sizes, cluster) for kind in kinds]
    names = workloads or (ANYWHERE if cluster else WORKLOADS if everything else SIDE_BY_SIDE)
    try:
        for system in chosen:
            system.install()
    except FileNotFoundError as error:
        raise click.ClickException(str(error)) from None
    plotter = peers.python_with("plots", "matplotlib>=3.9,<4") if plot and len(chosen) > 1 else None

    out.mkdir(parents=True, exist_ok=True)
    report = Report(f"A Ray cluster, driven from {describe_hardware()}" if cluster else describe_hardware())
    with tempfile.TemporaryDirectory() as home:
        if cluster:
            forget_own_installation()
        else:
            isolate(Path(home))
        for system in chosen:
            measure_all(system, names, report)
            report.save(out)
    click.echo(report.markdown())
    if plotter:
        for picture in ("peers.svg", "peers.png"):
            subprocess.run([plotter, PROGRAMS / "plot.py", out / "peers.json", out / picture], check=True)
    sys.exit(1 if report.failures else 0)


def _cluster(ray_address: str | None, database_url: str | None, storage_url: str | None) -> Cluster | None:
    if not (ray_address or database_url or storage_url):
        return None
    if not (ray_address and database_url and storage_url):
        raise click.UsageError("Give --ray-address, --database-url and --storage-url together.")
    if "/" in ray_address or not ray_address.partition(":")[2].isdecimal():
        raise click.UsageError("--ray-address is the head node's HOST:PORT, such as 10.0.0.1:6379.")
    if not database_url.startswith("postgresql://"):
        raise click.UsageError("--database-url must begin with postgresql://.")
    return Cluster(ray_address, database_url, storage_url)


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
