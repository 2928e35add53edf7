"""`rayflow providers`, in an environment of its own, with a folder of wheels in place of an index."""

import os
import subprocess
import sysconfig
import venv
import zipfile
from pathlib import Path

import pytest

from rayflow.errors import BadInput
from rayflow_ui.cli.providers import PREFIX, REPLACED, requirement_for
from tests.support.cli import REPOSITORY

SCRIPTS, LIBRARIES = (Path(sysconfig.get_path(name)) for name in ("scripts", "purelib"))


def make_wheel(folder, name, requires=(), provider=False):
    module = name.replace("-", "_")
    info = f"{module}-1.0.dist-info"
    lines = ["Metadata-Version: 2.1", f"Name: {name}", "Version: 1.0", *(f"Requires-Dist: {each}" for each in requires)]
    files = {
        f"{module}.py": "def info():\n    return {}\n",
        f"{info}/METADATA": "\n".join(lines) + "\n",
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        f"{info}/entry_points.txt": f"[apache_airflow_provider]\ninfo = {module}:info\n" if provider else "",
    }
    files[f"{info}/RECORD"] = "".join(f"{path},,\n" for path in [*files, f"{info}/RECORD"])
    with zipfile.ZipFile(folder / f"{module}-1.0-py3-none-any.whl", "w") as wheel:
        for path, text in files.items():
            wheel.writestr(path, text)


@pytest.mark.parametrize("installer", ["uv", "pip"])
def test_a_provider_comes_with_all_that_it_needs_but_airflow(installer, tmp_path):
    make_wheel(tmp_path, f"{PREFIX}acme", ["apache-airflow>=1", f"{PREFIX}acme-base"], provider=True)
    make_wheel(tmp_path, f"{PREFIX}acme-base", ["apache-airflow", "acme-client"], provider=True)
    make_wheel(tmp_path, f"{PREFIX}smtp", ["apache-airflow"])
    make_wheel(tmp_path, "acme-client")
    make_wheel(tmp_path, "apache-airflow")
    venv.create(tmp_path / "env", symlinks=True)
    [libraries] = (tmp_path / "env").glob("lib/*/site-packages")
    (libraries / "ours.pth").write_text(f"import site; site.addsitedir({str(LIBRARIES)!r})\n")
    for metadata in LIBRARIES.glob("*.dist-info/METADATA") if installer == "uv" else ():  # uv follows no .pth file.
        if "airflow" not in metadata.parent.name:
            (libraries / metadata.parent.name).mkdir()
            (libraries / metadata.parent.name / "METADATA").symlink_to(metadata)
    (tmp_path / "uv.toml").write_text(f"no-index = true\nno-cache = true\nfind-links = [{str(tmp_path)!r}]\n")
    env = {name: value for name, value in os.environ.items() if not name.startswith(("UV_", "PIP_"))}
    env |= {"PATH": str(SCRIPTS), "UV_CONFIG_FILE": str(tmp_path / "uv.toml"), "UV_OFFLINE": "1"}
    env |= {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": str(tmp_path)}
    command = [tmp_path / "env/bin/python", "-m", "rayflow_ui", "providers"]

    subprocess.run([*command, "install", "acme", "--installer", installer], env=env, cwd=tmp_path, check=True)

    modules = sorted(path.stem for path in libraries.glob("*.py") if "smtp" not in path.stem)
    assert modules == ["acme_client", "apache_airflow_providers_acme", "apache_airflow_providers_acme_base"]
    assert f"{PREFIX}acme 1.0\n" in subprocess.check_output([*command, "list"], env=env, cwd=tmp_path, text=True)


@pytest.mark.parametrize(
    ("name", "requirement"),
    [
        (" cncf.kubernetes ", f"{PREFIX}cncf-kubernetes"),
        ("airflow.providers.common.sql", f"{PREFIX}common-sql"),
        ("amazon[s3fs]==9.39.0", f"{PREFIX}amazon[s3fs]==9.39.0"),
        ("Apache_Airflow_Providers_HTTP", f"{PREFIX}http"),
    ],
)
def test_a_provider_may_be_named_as_people_write_it(name, requirement):
    assert requirement_for(name) == requirement


@pytest.mark.parametrize("name", ["standard", "apache-airflow", "--index-url=x", "no/such.whl", ""])
def test_what_is_no_provider_is_refused(name):
    with pytest.raises(BadInput):
        requirement_for(name)


def test_the_checkout_leaves_out_what_the_command_does():
    lines = (REPOSITORY / "scripts/excludes.txt").read_text().splitlines()

    assert {line for line in lines if not line.startswith("#")} == set(REPLACED)
