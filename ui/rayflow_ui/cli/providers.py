"""`rayflow providers`: install Airflow's provider packages without Airflow, and list those that are there."""

import json
import re
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from collections.abc import Sequence
from importlib.metadata import requires
from importlib.util import find_spec
from pathlib import Path

import click
from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from rayflow.errors import BadInput, RayflowError, Unavailable

PREFIX = "apache-airflow-providers-"
# What providers ask for and Rayflow stands in for.
REPLACED = ("apache-airflow", "apache-airflow-core", "apache-airflow-task-sdk", f"{PREFIX}standard")
# What providers import without asking for it, because Airflow brings it.
ASSUMED = ("asgiref", "attrs", "deprecated", "dill", "python-slugify", "requests", "tabulate", "tenacity")


@click.group()
def providers() -> None:
    """Install and list Airflow's provider packages."""


@providers.command()
@click.argument("names", nargs=-1, required=True)
@click.option("--installer", type=click.Choice(["uv", "pip"]), help="[default: uv if it is there, else pip]")
@click.option("--package", "in_full", is_flag=True, help="NAMES are whole package names, such as astronomer-cosmos.")
@click.option("--no-compile", is_flag=True, help="Leave compiling to the first import, which is then slow.")
def install(names: tuple[str, ...], installer: str | None, in_full: bool, no_compile: bool) -> None:
    """Install providers beside Rayflow, leaving out Airflow itself.

    A name is such as postgres, cncf.kubernetes, "amazon[s3fs]==9.39.0", a package's full name with "airflow" in it,
    or the path of a wheel or a project.
    """
    wanted = [requirement_for(name, in_full) for name in names]
    wanted.append(f"{PREFIX}smtp")  # Airflow always has it: `email_on_failure` and some providers count on that.
    # Rayflow's own requirements take part, so that no provider can replace a library with one that breaks Rayflow.
    beside = [*ASSUMED, *(requires("rayflow") or ())]
    uv = shutil.which("uv", path=sysconfig.get_path("scripts")) or shutil.which("uv")
    if uv and installer != "pip":
        _with_uv(uv, [*([] if no_compile else ["--compile-bytecode"]), *wanted, *beside])
    elif installer != "uv" and find_spec("pip"):
        _with_pip(wanted, beside, ["--no-compile"] if no_compile else [])
    else:
        raise Unavailable(f"Cannot find {installer or 'uv or pip'}. Install it in {sys.prefix}.")
    click.echo("Installed. A Rayflow that is running sees the change once it is started again.")


@providers.command("list")
def list_installed() -> None:
    """List the installed providers."""
    from rayflow.sdk.providers import installed

    for name, provider in installed().items():
        click.echo(f"{name} {provider.version}")
    if not installed():
        click.echo("No provider is installed. The standard provider is built in.", err=True)


def requirement_for(name: str, in_full: bool = False) -> str:
    if "@" not in name and ("/" in name or name.endswith((".whl", ".tar.gz"))):
        if not Path(name).exists():
            raise BadInput(f"There is no file or folder {name}.")
        return str(Path(name).absolute())
    try:
        requirement = Requirement(name.strip())
    except InvalidRequirement:
        raise BadInput(f"{name!r} is not a provider's name, such as postgres or 'amazon==9.39.0'.") from None
    package = canonicalize_name(requirement.name)
    if not in_full:
        package = canonicalize_name(package.removeprefix("airflow-providers-"))  # As a DAG file imports it.
    requirement.name = package if in_full or "airflow" in package else PREFIX + package
    if requirement.name in REPLACED:
        raise BadInput(f"There is no need to install {requirement.name}: Rayflow takes its place.")
    return str(requirement)


def _with_uv(uv: str, arguments: Sequence[str]) -> None:
    with tempfile.NamedTemporaryFile("w", suffix=".txt") as excluded:
        print(*REPLACED, sep="\n", file=excluded, flush=True)
        _run(uv, "pip", "install", "--python", sys.executable, "--excludes", excluded.name, *arguments)


def _with_pip(wanted: Sequence[str], beside: Sequence[str], options: Sequence[str]) -> None:
    """pip cannot leave a dependency out, so it is given the providers' other dependencies, then the providers alone."""
    pip = [sys.executable, "-m", "pip", "install", "--disable-pip-version-check", *options]
    chosen, libraries, asked = list(wanted), set(beside), 0
    while asked < len(chosen):  # Until they name no further provider.
        asked = len(chosen)
        report = _run(*pip, "--quiet", "--no-deps", "--dry-run", "--ignore-installed", "--report=-", *chosen, read=True)
        for package in json.loads(report)["install"]:
            for need in _needs(package["metadata"].get("requires_dist", ()), package.get("requested_extras", ())):
                if not re.match(r"(apache-)?airflow-", need):
                    libraries.add(need)
                elif need not in chosen:
                    chosen.append(need)
    _run(*pip, "--no-warn-conflicts", *sorted(libraries))
    _run(*pip, "--no-deps", *chosen)


def _needs(lines: Sequence[str], extras: Sequence[str]) -> list[str]:
    needs = []
    for need in map(Requirement, lines):
        marker, need.marker, need.name = need.marker, None, canonicalize_name(need.name)
        if need.name not in REPLACED and (not marker or any(marker.evaluate({"extra": x}) for x in ("", *extras))):
            needs.append(str(need))
    return needs


def _run(*command: str, read: bool = False) -> str:
    done = subprocess.run(command, stdout=subprocess.PIPE if read else None, text=True)
    if done.returncode:
        raise RayflowError("The installer failed, for the reason that it gives above.")
    return done.stdout
