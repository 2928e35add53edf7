"""Makes a DAG of a document, with the same classes that a Python file would use."""

import json
import os
import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from pathlib import Path as File
from typing import Any

from rayflow.documents import kinds
from rayflow.documents.allowance import SECRETS, Allowance
from rayflow.documents.faults import Faults, InvalidDocument, Path, describe, fault, unknown
from rayflow.documents.kinds import ANY, Kind, Parameter, parameters
from rayflow.documents.layouts import Entry
from rayflow.documents.plans import Arguments, Given, Step, plan_of
from rayflow.documents.values import Values
from rayflow.sdk import timezone
from rayflow.sdk.building import building
from rayflow.sdk.dag import DAG
from rayflow.sdk.settings import OWN_ARGUMENTS
from rayflow.sdk.task_group import TaskGroup
from rayflow.sdk.variable import Variable

MAX_EDGES = 200_000

Known = Mapping[str, Parameter]

_PLACEMENT = {"task_id", "dag", "task_group", "default_args"}
_CHECKS = {"success_check": "success", "failure_check": "failure"}  # dag-factory's names for a SQL sensor's functions.
_SHARED = {name: kinds.TASK[name] for name in ("start_date", "end_date", "owner", "retries", "params")}


class DocumentDAG(DAG):
    """Its templates are rendered in `rayflow.documents.sandbox`."""

    template_secrets: frozenset[str] = frozenset()  # Which of `var` and `conn` they get.
    paths: dict[str, Path]  # Each task's place in the document.


def build(entry: Entry, allowance: Allowance, file: str, *, is_sent: bool, is_checked: bool = False) -> DocumentDAG:
    """Raises `InvalidDocument` with all faults. `is_sent` says that it came over HTTP, and so has no folder."""
    with building.reading(file, entry.dag_id):
        return _Builder(entry, Values(allowance, os.path.dirname(file), is_checked=is_checked), is_sent).build()


class _Builder:
    def __init__(self, entry: Entry, values: Values, is_sent: bool) -> None:
        self._entry, self._values, self._is_sent = entry, values, is_sent
        self._faults = Faults()
        self._plan = plan_of(entry, self._faults)
        self._groups: dict[str, TaskGroup] = {}
        self._defaults: dict[str | None, Arguments] = {}  # By group, with those that it inherits.
        self._taken: set[str] = set(kinds.TASK)  # The defaults that some task has a use for.
        self._converted: dict[tuple[Path, Kind, bool], Any] = {}
        self._is_whole = True  # Every task's operator is known.

    def build(self) -> DocumentDAG:
        plan, faults = self._plan, self._faults
        self._dag = dag = self._make_dag()
        for step in plan.groups.values():
            with self._blaming(step.path, step.arguments):
                self._make_group(step)
        for step in plan.tasks.values():
            with self._blaming(step.path, step.arguments):
                self._make_task(step)
        if self._is_sent and self._is_whole:  # In a file, as in Python, defaults are shared between unlike DAGs.
            for name, given in (item for defaults in self._defaults.values() for item in defaults.items()):
                if not any(each in self._taken or each in kinds.DAG for each in (name, _stem(name))):
                    faults.add(given.path, unknown("No task takes the argument", name, self._taken))
        faults.check()
        self._link()
        dag.template_secrets = frozenset(self._values.secrets if self._is_sent else SECRETS)
        return dag

    def _make_dag(self) -> DocumentDAG:
        own, values = self._plan.arguments, self._values
        self._defaults[None] = defaults = self._plan.defaults
        for zone in (defaults.pop("timezone", None), own.pop("timezone", None)):
            if zone and zone.value is not None:
                with self._faults.at(zone.path):
                    values.zone = timezone.parse_timezone(values.convert(zone.value, kinds.kind_of("str"), zone.path))
        if not self._is_sent:  # dag-factory takes these, and a DAG never calls them.
            own = {name: given for name, given in own.items() if not name.startswith("on_execute_callback")}
        options = self._arguments(own, kinds.DAG, "A DAG takes no argument")
        shared = self._arguments(defaults, _SHARED, None)
        defaults.pop("params", None)  # They are the DAG's now.
        with self._blaming(self._entry.path, own):
            self._describe(options)
            if "user_defined_macros" in options:
                options["user_defined_macros"] = self._macros(options["user_defined_macros"])
            if "template_searchpath" in options:
                paths = options["template_searchpath"]
                options["template_searchpath"] = list(map(values.file, [paths] if isinstance(paths, str) else paths))
            dag = DocumentDAG(self._entry.dag_id, default_args=shared, auto_register=False, **options)
            dag.paths = {}
            if values.zone is not timezone.default_timezone():
                dag.timezone = values.zone  # type: ignore[assignment]
            schedule = next((own[name] for name in ("schedule", "schedule_interval", "timetable") if name in own), None)
            with self._faults.at(schedule.path if schedule else self._entry.path):
                dag.timetable.validate()
            return dag
        stand_in = DocumentDAG("_", auto_register=False)  # So that the tasks are checked too.
        stand_in.paths = {}
        return stand_in

    def _describe(self, options: dict[str, Any]) -> None:
        arguments = options.pop("doc_md_python_arguments", {})
        if file := options.pop("doc_md_file_path", None):
            options["doc_md"] = File(self._values.file(file)).read_text(encoding="utf-8-sig")
        if function := options.pop("doc_md_python_callable", None):
            options["doc_md"] = function(**arguments)

    def _macros(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {name: self._macros(each) for name, each in value.items()}
        return self._values.allowance.named(value) if isinstance(value, str) else value

    def _make_group(self, step: Step) -> None:
        parent = step.group.value if step.group else None
        self._defaults[step.name] = self._defaults[parent] | step.defaults
        options = self._arguments(step.arguments, kinds.GROUP, "A group takes no argument")
        self._groups[step.name] = TaskGroup(step.name, dag=self._dag, parent_group=self._group_of(step), **options)

    def _group_of(self, step: Step) -> TaskGroup:
        return self._groups.get(step.group.value if step.group else "", self._dag.task_group)

    def _make_task(self, step: Step) -> None:
        was_whole, self._is_whole = self._is_whole, False
        if (named := step.operator or step.decorator) is None:
            return
        allowance, maker = self._values.allowance, None
        with self._faults.at(named.path):
            maker = allowance.operator(named.value) if step.operator else allowance.decorator(named.value)
        if maker is None:
            return
        self._is_whole = was_whole
        place = {"task_id": step.name, "dag": self._dag, "task_group": self._group_of(step)}
        task = self._operate(step, maker, place) if step.operator else self._decorate(step, maker, place)
        if task is not None:
            self._values.tasks[step.name] = task
            self._dag.paths[task.task_id] = step.path

    def _operate(self, step: Step, operator: Any, place: dict[str, Any]) -> Any:
        own, known = _parameters_of(operator)
        fields = operator.template_fields if isinstance(operator.template_fields, Collection) else ()
        for name in step.rendered.difference(fields).intersection(known):
            self._faults.add(step.arguments[name].path, f"{operator.__name__} does not render {name!r}.")
        rendered = step.rendered if self._entry.is_airflows else fields
        count, refusal = len(self._faults), f"{operator.__name__} takes no argument"
        variables = step.arguments.pop("variables_as_arguments", None)
        options = self._arguments(step.arguments, known, refusal, rendered)
        options |= self._variables(variables)
        mappable = _as_lists({**own, "params": kinds.TASK["params"]}) if step.expand else {}
        mapped = self._arguments(step.expand, mappable, refusal, rendered)
        defaults = self._defaults_of(step, known, rendered)
        given = {*options, *mapped, *defaults}
        if len(self._faults) > count or any(each.value not in self._values.tasks for each in step.inputs):
            return None
        if isinstance(options.get("data"), dict) and "application/json" in str(options.get("headers")).lower():
            options["data"] = json.dumps(options["data"])  # As dag-factory does for HTTP operators.
        if self._values.allowance.is_limited:
            for name in given.intersection(rendered):
                self._refuse_files((defaults | options | mapped)[name], operator.template_ext, (*step.path, name))
        try:
            if mapped:
                self._require(step, own, given, operator.__init__.argument_names)
                return operator.partial(**place, **options, default_args=defaults).expand(**mapped)
            task = operator(**place, **options, default_args=defaults)
        except TypeError as error:
            self._require(step, own, given, re.findall(r"\w+", str(error)))
            raise
        if self._entry.is_airflows:
            task.template_fields = [name for name in task.template_fields if name in rendered or name not in options]
            task.template_ext = ()
        return task

    def _decorate(self, step: Step, decorator: Any, place: dict[str, Any]) -> Any:
        count, named = len(self._faults), {"python_callable": Parameter(kinds.kind_of("Callable"))}
        function = self._arguments(step.arguments, named, None).get("python_callable")
        if function is None:
            if len(self._faults) == count:
                raise fault((*step.path, "python_callable"), "A decorator needs `python_callable`.")
            return None
        own = {name: Parameter(ANY) for name in parameters(function)}
        rest = {name: given for name, given in step.arguments.items() if _stem(name) != "python_callable"}
        # A decorator may be any operator's, so what it takes beyond the common arguments is for it to check.
        options = self._arguments(
            rest, dict.fromkeys(rest.keys() - _PLACEMENT, Parameter(ANY)) | kinds.TASK | own, "", own
        )
        mapped = self._arguments(step.expand, _as_lists(own), "The function takes no argument", own)
        defaults = self._defaults_of(step, own | kinds.TASK, own)
        if len(self._faults) > count or any(each.value not in self._values.tasks for each in step.inputs):
            return None
        passed = {name: options.pop(name) for name in own if name in options}
        task = decorator(python_callable=function, **place, **options, default_args=defaults)
        return (task.partial(**passed).expand(**mapped) if mapped else task(**passed)).operator

    def _defaults_of(self, step: Step, known: Known, rendered: Collection[str]) -> dict[str, Any]:
        self._taken.update(known)
        inherited = self._defaults[step.group.value if step.group else None]
        return self._arguments(inherited | step.defaults, known, None, rendered)

    def _require(self, step: Step, own: Known, given: set[str], among: Collection[str]) -> None:
        """Only `among` those, since a subclass may fill in what its base requires."""
        missing = [name for name, each in own.items() if each.is_required and name in among and name not in given]
        if missing:
            raise InvalidDocument(fault((*step.path, name), f"The task needs `{name}`.").faults[0] for name in missing)

    def _refuse_files(self, value: Any, endings: Collection[str], path: Path) -> None:
        if isinstance(value, list | dict):
            for each in value.values() if isinstance(value, dict) else value:
                self._refuse_files(each, endings, path)
        elif isinstance(value, str) and value.endswith(tuple(endings)) and not self._entry.is_airflows:
            raise fault(path, "By its ending this names a template file, and none can be read. Add a space to it.")

    def _variables(self, given: Given | None) -> dict[str, Any]:
        if given:
            with self._faults.at(given.path):
                self._values.require_no_limits("`variables_as_arguments`")
                found = {each["attribute"]: Variable.get(each["variable"], None) for each in given.value}
                return {name: value for name, value in found.items() if value is not None}
        return {}

    def _arguments(
        self, given: Arguments, known: Known, refusal: str | None, rendered: Collection[str] = ()
    ) -> dict[str, Any]:
        """With no `refusal`, those that are not known are passed over."""
        found = {}
        for written, (value, path) in given.items():
            name = _meant(written, known)
            if name not in known:
                if refusal is not None:
                    self._faults.add(path, unknown(refusal or "A task takes no argument", written, known))
                continue
            with self._faults.at(path):
                if name != written and "Callable" in known[name].kind.atoms:
                    found[name] = self._function(written, given)
                elif value is not None or known not in (kinds.DAG, kinds.GROUP):
                    found[name] = self._value(name, value, known[name].kind, path, name in rendered)
        return found

    def _value(self, name: str, value: Any, kind: Kind, path: Path, is_rendered: bool) -> Any:
        values = self._values
        if name in kinds.ONLY_UNLIMITED:
            values.require_no_limits(f"`{name}`")
        if (key := (path, kind, is_rendered)) not in self._converted:  # A default is converted once for all tasks.
            values.is_rendered = is_rendered or name == "map_index_template"
            values.is_prose = name in kinds.PROSE
            values.is_literal = is_rendered and self._entry.is_airflows
            converted = values.convert(value, kind, path)
            if name == "doc_md" and values.allowance.is_limited and str(converted).endswith(".md"):
                converted = f"{converted}\n"  # Or it would be taken for the name of a file to show.
            self._converted[key] = converted
        return self._converted[key]

    def _function(self, written: str, given: Arguments) -> Any:
        """dag-factory names one by `_name` and `_file`, or writes it out after `_lambda`."""
        stem, _, ending = written.rpartition("_")
        if ending == "lambda":
            self._values.require_no_limits("A lambda")
            return eval(given[written].value, {})
        if f"{stem}_name" not in given or f"{stem}_file" not in given:
            raise ValueError(f"`{stem}_name` and `{stem}_file` go together.")
        return self._values.function_in(given[f"{stem}_file"].value, given[f"{stem}_name"].value)

    def _link(self) -> None:
        """A group's first and last tasks are known only once the edges within it are."""
        plan, nodes, edges = self._plan, self._values.tasks | self._groups, 0
        links = [(each, step.name) for step in (*plan.tasks.values(), *plan.groups.values()) for each in step.after]

        def size(name: str) -> int:
            return sum(1 for _ in self._groups[name]) if name in self._groups else 0

        sizes = {name: size(name) for name in nodes}
        for (before, path), after in sorted(links, key=lambda link: max(sizes[link[0].value], sizes[link[1]])):
            edges += len(nodes[before].leaves) * len(nodes[after].roots)
            if edges > MAX_EDGES:
                raise fault(path, f"This makes more than {MAX_EDGES:,} edges. Put one task between the groups.")
            nodes[after].set_upstream(nodes[before])

    @contextmanager
    def _blaming(self, path: Path, arguments: Arguments) -> Iterator[None]:
        """A constructor's complaint is put down to the argument that it names, if any."""
        with self._faults.at(path):
            try:
                yield
            except InvalidDocument:
                raise
            except Exception as error:
                named = (arguments[word].path for word in re.findall(r"\w+", str(error)) if word in arguments)
                raise fault(next(named, path), describe(error)) from error


@cache
def _parameters_of(operator: Any) -> tuple[Known, Known]:
    """Its own, and all that it takes."""
    own = {name: each for name, each in parameters(operator).items() if name not in _PLACEMENT}
    kept = {name: each for name, each in own.items() if name in OWN_ARGUMENTS or name not in kinds.TASK}
    return own, kinds.TASK | kept


def _stem(name: str) -> str:
    stem = re.sub("_(name|file|lambda|secs?)$", "", name)
    return _CHECKS.get(stem, stem)


def _meant(written: str, known: Known) -> str:
    """`retry_delay_sec` stands for `retry_delay`, but `pool_name` not for `pool`."""
    if written in known or (stem := _stem(written)) not in known:
        return written
    return (
        stem
        if ("timedelta" if written.endswith(("_sec", "_secs")) else "Callable") in known[stem].kind.atoms
        else written
    )


def _as_lists(known: Known) -> dict[str, Parameter]:
    return {name: Parameter(Kind(frozenset({"list", "dict"}), each.kind, each.kind)) for name, each in known.items()}
