"""What a user gets from installing Rayflow."""

import re
import subprocess
import sys
import tomllib
import zipfile

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tests.support.cli import REPOSITORY

PACKAGES = ["rayflow", "actors/rayflow_actors", "storage/rayflow_storage", "ui/rayflow_ui"]


def test_the_wheel_holds_every_file_of_the_four_packages_and_nothing_else(tmp_path):
    build = [sys.executable, "-m", "hatchling", "build", "--target", "wheel", "--directory", tmp_path]
    subprocess.run(build, cwd=REPOSITORY, check=True)
    [wheel] = tmp_path.glob("*.whl")
    with zipfile.ZipFile(wheel) as archive:
        names = set(archive.namelist())
    metadata = {name for name in names if ".dist-info/" in name}

    assert names - metadata == {
        str(path.relative_to((REPOSITORY / package).parent))
        for package in PACKAGES
        for path in (REPOSITORY / package).rglob("*")
        if path.is_file() and "__pycache__" not in path.parts
    }
    assert any(name.startswith("rayflow_ui/") and name.endswith(".html") for name in names)
    assert any(name.startswith("rayflow_storage/migrations/versions/") for name in names)
    assert any(name.endswith("/LICENSE") for name in metadata)


@pytest.mark.parametrize("statement", ["import rayflow", "from rayflow import DAG, task"])
def test_writing_a_dag_loads_neither_ray_nor_sqlalchemy(statement, tmp_path):
    code = f"{statement}; import sys; print(*sys.modules)"

    loaded = subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, text=True).split()

    assert {"rayflow", "ray", "sqlalchemy"} & set(loaded) == {"rayflow"}


def test_every_dependency_has_a_plain_pin_that_fits():
    project = tomllib.loads((REPOSITORY / "pyproject.toml").read_text())
    wanted = map(Requirement, project["project"]["dependencies"] + project["dependency-groups"]["dev"])
    lines = (REPOSITORY / "constraints.txt").read_text().splitlines()
    assert [line for line in lines if not re.fullmatch(r"[a-z0-9-]+==[\w.]+", line)] == []
    pins = dict(line.split("==") for line in lines)

    unpinned = [
        str(requirement)
        for requirement in wanted
        if not ((pin := pins.get(canonicalize_name(requirement.name))) and pin in requirement.specifier)
    ]

    assert unpinned == [], "Run scripts/pin"
