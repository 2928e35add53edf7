"""Running a function in another Python: a virtual environment that Rayflow builds, or one that is already there.

Only the function's source goes across, so it must import what it uses and cannot see the DAG file's globals.
"""

from __future__ import annotations

import ast
import inspect
import json
import os
import shutil
import sys
from collections.abc import Callable, Collection, Container, Iterable, Mapping, Sequence
from datetime import datetime
from functools import cached_property
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

from rayflow.exceptions import AirflowException, AirflowSkipException
from rayflow.runtime.tagged_json import is_lazy
from rayflow.sdk.branching import BaseBranchOperator
from rayflow.sdk.decorators import determine_kwargs
from rayflow.sdk.variable import Variable
from rayflow.standard import environments
from rayflow.standard.hooks import PackageIndexHook
from rayflow.standard.processes import SubprocessHook, exit_codes
from rayflow.standard.python import PythonOperator, _PythonDecoratedOperator, decorator_for
from rayflow.timetables.base import plain_time

if TYPE_CHECKING:
    from rayflow.sdk.context import Context

_SERIALIZERS = ("pickle", "cloudpickle", "dill")
_PLAIN = (str, int, float, datetime, type(None))
_RUN_FIELDS = ("dag_id", "run_id", "conf", "logical_date", "run_after", "data_interval_start", "data_interval_end")


class _BasePythonVirtualenvOperator(PythonOperator):
    """The function may name the context's plain values and dates, `params`, and a `dag_run` with only its data.

    `expect_airflow` and `expect_pendulum` need no doing: dates arrive as pendulum's wherever that is installed.
    """

    def __init__(
        self,
        *,
        serializer: str | None = None,
        use_dill: bool = False,  # Airflow 2's spelling.
        string_args: Iterable[str] | None = None,
        expect_airflow: bool = True,
        expect_pendulum: bool = False,
        skip_on_exit_code: int | Container[int] | None = None,
        env_vars: dict[str, str] | None = None,
        inherit_env: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        function = self.python_callable
        if not inspect.isfunction(function) or function.__name__ == "<lambda>" or inspect.isgeneratorfunction(function):
            raise ValueError(f"{type(self).__name__} needs a function made with def that does not yield")
        self.serializer = serializer or ("dill" if use_dill else "pickle")
        if self.serializer not in _SERIALIZERS:
            raise ValueError(f"serializer must be one of {', '.join(_SERIALIZERS)}, not {serializer!r}")
        self.string_args = list(string_args or ())
        self.skip_on_exit_code = exit_codes(skip_on_exit_code)
        self.env_vars = env_vars
        self.inherit_env = inherit_env

    @cached_property
    def _hook(self) -> SubprocessHook:
        return SubprocessHook()

    def _interpreter(self) -> Path:
        raise NotImplementedError

    def execute(self, context: Context) -> Any:
        self._offered = _portable(context) | dict(self.op_kwargs)
        if self.templates_dict:
            self._offered["templates_dict"] = self.templates_dict
        self._given = set(self.op_kwargs)
        return super().execute(context)

    def execute_callable(self) -> Any:
        python = self._interpreter()
        env = {**(os.environ if self.inherit_env else {}), **(self.env_vars or {})}
        with TemporaryDirectory(prefix="rayflow-") as name:
            folder = Path(name)
            self._write_call(folder)
            # A copy, because Python puts a script's folder on its path, and ours has modules with everyday names.
            script = shutil.copy(Path(__file__).with_name("remote_call.py"), folder)
            code, output = self._hook.run_command([str(python), "-u", str(script), name], env=env, cwd=os.getcwd())
            if code in self.skip_on_exit_code:
                raise AirflowSkipException(f"The function exited with code {code}, which skips the task")
            if code != 0:
                raise AirflowException(f"The function's process exited with code {code}: {output}")
            result = folder / "result"
            return import_module(self.serializer).loads(result.read_bytes()) if result.exists() else None

    def on_kill(self) -> None:
        self._hook.send_sigterm()

    def _write_call(self, folder: Path) -> None:
        function = inspect.unwrap(self.python_callable)
        wanted = determine_kwargs(function, self.op_args, self._offered)
        dates = {k: v.isoformat() for k, v in wanted.items() if isinstance(v, datetime) and k not in self._given}
        arguments = (
            list(map(_loaded, self.op_args)),
            {name: _loaded(value) for name, value in wanted.items() if name not in dates},
        )
        (folder / "arguments").write_bytes(import_module(self.serializer).dumps(arguments, protocol=4))
        call = {
            "name": function.__name__,
            "source": _source_of(function),
            "serializer": self.serializer,
            "string_args": list(map(str, self.string_args)),
            "dates": dates,
            "folders": _dag_folders(function),
        }
        (folder / "call.json").write_text(json.dumps(call), encoding="utf-8")


def _portable(context: Context) -> dict[str, Any]:
    values = {name: value for name, value in context.items() if type(value) in _PLAIN or isinstance(value, datetime)}
    fields = {name: getattr(context["dag_run"], name) for name in _RUN_FIELDS}
    run = {name: plain_time(value) if isinstance(value, datetime) else value for name, value in fields.items()}
    return values | {"params": dict(context["params"]), "dag_run": SimpleNamespace(**run)}


def _loaded(value: Any) -> Any:
    return list(value) if is_lazy(value) else value


def _source_of(function: Callable[..., Any]) -> str:
    """The definition without its decorators, whose names, like those in annotations, mean nothing over there."""
    source = inspect.getsource(function)
    # Inside a block, because dedenting would change its multi-line strings.
    tree: Any = ast.parse(f"if True:\n{source}").body[0] if source[0].isspace() else ast.parse(source)
    tree.body[0].decorator_list = []
    return f"from __future__ import annotations\n{ast.unparse(tree.body[0])}\n"


def _dag_folders(function: Callable[..., Any]) -> list[str]:
    """Where the function's helper modules are. Installed packages stay out: the environment has its own."""
    file = Path(inspect.getfile(function))
    return [entry for entry in sys.path if entry and file.is_relative_to(entry) and not entry.endswith("-packages")]


def _listed(value: str | Iterable[str] | None) -> Any:
    return list(value) if isinstance(value, Iterable) and not isinstance(value, str) else value and [value]


class PythonVirtualenvOperator(_BasePythonVirtualenvOperator):
    """Call a function in an environment with `requirements`, which are lines of a requirements file or its name.

    Environments are kept in `venv_cache_path`. To have them built again, change the variable
    `python_virtualenv_operator_cache_key`.
    """

    template_fields: Sequence[str] = (
        *PythonOperator.template_fields,
        "requirements",
        "index_urls",
        "index_urls_from_connection_ids",
        "venv_cache_path",
    )
    template_ext: Sequence[str] = (".txt",)

    def __init__(
        self,
        *,
        requirements: str | Iterable[str] | None = None,
        python_version: str | None = None,
        system_site_packages: bool = True,
        pip_install_options: Sequence[str] | None = None,
        index_urls: str | Collection[str] | None = None,
        index_urls_from_connection_ids: str | Collection[str] | None = None,
        venv_cache_path: str | os.PathLike[str] | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        if not isinstance(python_version, str | None):
            raise ValueError(f"python_version must be text such as '3.10', not {python_version!r}")
        self.requirements = _listed(requirements) or []
        self.python_version = python_version
        self.system_site_packages = system_site_packages
        self.pip_install_options = pip_install_options
        self.index_urls = _listed(index_urls)
        self.index_urls_from_connection_ids = _listed(index_urls_from_connection_ids)
        self.venv_cache_path = venv_cache_path

    def _interpreter(self) -> Path:
        requirements = list(map(str, self.requirements))
        python = environments.find_python(self.python_version)
        if self.serializer != "pickle" and not (self.system_site_packages and python == sys.executable):
            requirements.append(self.serializer)
        urls = self.index_urls
        for conn_id in self.index_urls_from_connection_ids or ():
            urls = [*(urls or ()), PackageIndexHook(conn_id).get_connection_url()]
        recipe = environments.Recipe(
            requirements=tuple(sorted(requirements)),
            python=python,
            system_site_packages=self.system_site_packages,
            install_options=tuple(self.pip_install_options or ()),
            index_urls=None if urls is None else tuple(urls),
            cache_key=Variable.get("python_virtualenv_operator_cache_key", ""),
        )
        return environments.prepare(recipe, Path(self.venv_cache_path or environments.default_cache()), self._hook)


class ExternalPythonOperator(_BasePythonVirtualenvOperator):
    """Call a function with the interpreter at `python`."""

    template_fields: Sequence[str] = (*PythonOperator.template_fields, "python")

    def __init__(self, *, python: str, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.python = python

    def _interpreter(self) -> Path:
        path = Path(self.python)
        if not (path.is_absolute() and path.is_file()):
            raise ValueError(f"python must be the absolute path of an interpreter, and {self.python!r} is not")
        return path


class BranchPythonVirtualenvOperator(BaseBranchOperator, PythonVirtualenvOperator):
    def choose_branch(self, context: Context) -> Any:
        return PythonVirtualenvOperator.execute(self, context)


class BranchExternalPythonOperator(BaseBranchOperator, ExternalPythonOperator):
    def choose_branch(self, context: Context) -> Any:
        return ExternalPythonOperator.execute(self, context)


class _VirtualenvTask(_PythonDecoratedOperator, PythonVirtualenvOperator):
    template_fields = PythonVirtualenvOperator.template_fields
    custom_operator_name = "@task.virtualenv"


class _ExternalPythonTask(_PythonDecoratedOperator, ExternalPythonOperator):
    template_fields = ExternalPythonOperator.template_fields
    custom_operator_name = "@task.external_python"


class _BranchVirtualenvTask(_PythonDecoratedOperator, BranchPythonVirtualenvOperator):
    template_fields = PythonVirtualenvOperator.template_fields
    custom_operator_name = "@task.branch_virtualenv"


class _BranchExternalPythonTask(_PythonDecoratedOperator, BranchExternalPythonOperator):
    template_fields = ExternalPythonOperator.template_fields
    custom_operator_name = "@task.branch_external_python"


virtualenv_task = decorator_for(_VirtualenvTask)
branch_virtualenv_task = decorator_for(_BranchVirtualenvTask)
branch_external_python_task = decorator_for(_BranchExternalPythonTask)


def external_python_task(python: str | None = None, python_callable: Any = None, **kwargs: Any) -> Any:
    """Unlike the other decorators, it takes the interpreter as its first argument."""
    given: Mapping[str, Any] = {} if python is None else {"python": python}
    return decorator_for(_ExternalPythonTask)(python_callable, **given, **kwargs)
