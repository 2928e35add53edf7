"""The command line."""

import json
import tempfile
import traceback
from contextlib import ExitStack, closing
from dataclasses import asdict
from datetime import UTC, datetime
from pathlib import Path

import click

from benchmarks.postgres import KeptPostgres
from benchmarks.report import RESULTS, describe, describe_hardware
from benchmarks.scale.fleet import Fleet, task_names
from benchmarks.scale.installation import Installation
from benchmarks.scale.phases import PHASES, Line, Plan
from benchmarks.tables import number, table, verdict
from tests.support.environment import isolate
from tests.support.processes import unwind_on_sigterm

_FULL, _FULL_DUE, _FULL_TASKS = Fleet(dags=200_000, files=45_000), 10_000, 1_000_000
_COUNT = click.IntRange(min=1)
_FOLDER = click.Path(file_okay=False, resolve_path=True, path_type=Path)


@click.command()
@click.argument("phases", nargs=-1, type=click.Choice(list(PHASES)))
@click.option("--keep", type=_FOLDER, help="Make the installation here and leave it, or use the one that is here.")
@click.option("--dags", type=click.IntRange(min=10), help="Default: 200,000, or what the kept installation has.")
@click.option("--files", type=_COUNT, help="Default: 45 for each 200 DAGs.")
@click.option("--due", type=_COUNT, help="DAGs that are due in one second. Default: a twentieth.")
@click.option("--tasks", type=click.IntRange(min=10), help="For the day. Default: one run of every DAG.")
@click.option("--idle-seconds", type=click.FloatRange(min=0.1), default=60, show_default=True)
@click.option("--out", type=_FOLDER, default=RESULTS, help="For the results.")
def main(
    phases: tuple[str, ...],
    keep: Path | None,
    dags: int | None,
    files: int | None,
    due: int | None,
    tasks: int | None,
    idle_seconds: float,
    out: Path,
) -> None:
    """Measure one large installation on PostgreSQL, in the given phases or in all.

    Each prints its table as it ends, and saves it as scale-PHASE.md and .json. A new installation begins with `parse`.
    One that fails or is interrupted saves what it has.
    The full size takes some GB under TMPDIR or --keep, which must be on a real disk. Keep the machine quiet.
    """
    unwind_on_sigterm()
    with ExitStack() as stack:
        root = keep or Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="rayflow-scale-")))
        is_new = not (root / "fleet.json").exists()
        fleet = _new_fleet(root, dags, files) if is_new else _kept_fleet(root, dags, files, phases)
        most = len(task_names(range(fleet.dags)))
        if (tasks or 0) > most or (due or 0) > fleet.dags:
            raise click.UsageError(f"There are only {fleet.dags:,} DAGs, with {most:,} tasks.")
        plan = Plan(fleet, due or max(1, fleet.dags // 20), tasks or most, idle_seconds)
        out.mkdir(parents=True, exist_ok=True)
        if is_new:
            fleet.write(root / "modules", datetime.now(UTC).date())
            root.chmod(0o711)  # PostgreSQL may run as another user.
        isolate(root / "home")
        postgres = stack.enter_context(KeptPostgres(root / "postgres"))
        site = stack.enter_context(closing(Installation(root, postgres)))
        site.install()
        if is_new:
            _run("parse", site, plan, out)
            (root / "fleet.json").write_text(json.dumps(asdict(fleet)))
        else:
            site.finish_leftovers()
        failed = []
        for name in (name for name in phases or PHASES if name != "parse"):
            try:
                _run(name, site, plan, out)
            except Exception:  # The other phases are still worth having.
                traceback.print_exc()
                failed.append(name)
                site.stop()
                site.finish_leftovers()
        if failed:
            raise click.ClickException(f"Cut short: {', '.join(failed)}.")


def _new_fleet(root: Path, dags: int | None, files: int | None) -> Fleet:
    if root.exists() and any(root.iterdir()):
        raise click.UsageError(f"{root} is not empty, and holds no installation whose first parse has ended.")
    dags = dags or _FULL.dags
    if (files or 0) > dags:
        raise click.UsageError("There cannot be more files than DAGs.")
    return Fleet(dags, files or dags * _FULL.files // _FULL.dags)


def _kept_fleet(root: Path, dags: int | None, files: int | None, phases: tuple[str, ...]) -> Fleet:
    fleet = Fleet(**json.loads((root / "fleet.json").read_text()))
    if Fleet(dags or fleet.dags, files or fleet.files) != fleet:
        raise click.UsageError(f"{root} has {fleet.dags:,} DAGs in {fleet.files:,} files.")
    if "parse" in phases:
        raise click.UsageError(f"{root} has had its first parse. Another needs a new folder.")
    return fleet


def _run(name: str, site: Installation, plan: Plan, out: Path) -> None:
    lines: list[Line] = []
    set_up = f"{plan.fleet.dags:,} DAGs in {plan.fleet.files:,} files. {describe(describe_hardware(), site.versions)}"
    try:
        lines.extend(PHASES[name](site, plan))  # It keeps those that came before an error.
    except BaseException as error:
        set_up = f"Cut short by {error!r:.200}. {set_up}"
        raise
    finally:
        _save(name, lines, set_up, plan, out)
    site.stop()


def _save(name: str, lines: list[Line], set_up: str, plan: Plan, out: Path) -> None:
    # The targets hold for the full size alone.
    is_full = plan.fleet == _FULL and {"due": plan.due == _FULL_DUE, "day": plan.tasks == _FULL_TASKS}.get(name, True)
    text = f"{table([name, 'Measured', 'Must reach', 'Goal'], (_row(line, is_full) for line in lines))}\n\n{set_up}\n"
    click.echo(text)
    (out / f"scale-{name}.md").write_text(text)
    everything = {"set_up": set_up, "lines": [asdict(line) for line in lines]}
    (out / f"scale-{name}.json").write_text(json.dumps(everything, indent=1))


def _row(line: Line, is_judged: bool) -> list[str]:
    def against(limit: float | None) -> str:
        if limit is None:
            return ""
        return f"{number(limit)}: {verdict(line.value <= limit)}" if is_judged else f"{number(limit)} at full size"

    return [line.label, number(line.value), against(line.must_reach), against(line.goal)]


if __name__ == "__main__":
    main()
