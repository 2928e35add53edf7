import importlib
import pkgutil
import subprocess
import sys

import pytest

import rayflow
from rayflow import airflow_names
from rayflow.airflow_names import helpers, table

COMPAT = "airflow.providers.common.compat.sdk"  # The provider's own module comes first, and it is installed here.


@pytest.fixture(autouse=True)
def finder():
    airflow_names.install()


@pytest.mark.parametrize("module", sorted({*table.MODULES, *table.WHOLE} - {COMPAT}))
def test_every_listed_name_resolves(module):
    names = {}
    exec(f"from {module} import *", names)

    assert len(names) > 1
    assert names.keys() >= {name for name in table.MODULES.get(module, ()) if name[0] != "_"}


def test_what_stands_in_for_the_compat_provider_resolves():
    assert all(pkgutil.resolve_name(target) is not None for target in table.MODULES[COMPAT].values())


def test_all_spellings_give_the_same_objects():
    from airflow import DAG
    from airflow.decorators import task
    from airflow.sdk import BaseOperator
    from airflow.utils import timezone

    assert (DAG, task, BaseOperator) == (rayflow.DAG, rayflow.task, rayflow.BaseOperator)
    assert timezone.utcnow is rayflow.timezone.utcnow


@pytest.mark.parametrize(
    ("statement", "advice"),
    [
        ("from airflow.utils.session import provide_session", "REST API"),
        ("from airflow.settings import Session", "REST API"),
        ("from airflow.sdk import RollupMapper", "no partitions"),
        ("from airflow.models import TaskGroup", "import TaskGroup from airflow.sdk"),
        ("import airflow.providers.nothing.hooks", "`rayflow providers install nothing`"),
        ("from airflow.providers.microsoft.azure.hooks.wasb import WasbHook", "install microsoft.azure`"),
        ("import airflow.providers.common.io.operators", "install common.io`"),
        ("import airflow.www.app", "docs/airflow.md"),
    ],
)
def test_an_unsupported_import_says_what_to_use(statement, advice):
    with pytest.raises(ImportError, match=advice):
        exec(statement)


def test_probing_for_a_name_is_no_error():
    assert not hasattr(importlib.import_module("airflow.sdk"), "RollupMapper")


def test_installed_providers_are_reached_but_installed_airflow_is_not(tmp_path):
    files = {
        "airflow/__init__.py": "raise SystemExit('the real Airflow')",
        "airflow/providers/standard/__init__.py": "raise SystemExit('the real standard provider')",
        "airflow/providers/common/acme/__init__.py": "from airflow.sdk import BaseOperator",
        "script.py": (
            "import sys, rayflow, airflow.providers.standard.operators.bash\n"
            "from airflow.providers.common import acme\n"
            "from airflow.providers.common.compat.sdk import AirflowException\n"
            "print(__name__, sys.argv[1], acme.BaseOperator is rayflow.BaseOperator)"
        ),
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)

    output = subprocess.check_output([sys.executable, "-m", "rayflow.airflow_names", tmp_path / "script.py", "x"])

    assert output.split() == [b"__main__", b"x", b"True"]


def test_prune_dict_drops_none_at_any_depth():
    value = {"a": None, "b": 0, "c": {"d": None}, "e": [None, ""], "f": []}

    assert helpers.prune_dict(value) == {"b": 0, "c": {}, "e": [""], "f": []}
    assert helpers.prune_dict(value, "truthy") == {}
