import pkgutil

import pytest

from rayflow import standard, timetables


@pytest.mark.parametrize("package", [standard, timetables])
def test_every_airflow_name_stands_for_something(package):
    targets = {target for names in package.AIRFLOW_MODULES.values() for target in names.values()}

    assert all(pkgutil.resolve_name(target) for target in targets)


def test_every_decorator_exists():
    assert all(callable(pkgutil.resolve_name(target)) for target in standard.DECORATORS.values())
