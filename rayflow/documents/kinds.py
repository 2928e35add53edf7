"""What each argument takes, from its annotation. Checks, conversions and JSON Schemas all follow from this.

Annotations are read as text and never evaluated: providers import many of their names only for type checkers.
"""

import ast
import inspect
from collections.abc import Mapping
from enum import Enum
from functools import cache, reduce
from typing import Any, NamedTuple, get_origin

from rayflow.sdk.settings import CALLBACKS, TASK_ARGUMENTS, TaskSettings
from rayflow.sdk.types import WeightRule
from rayflow.states import TriggerRule


class Kind(NamedTuple):
    atoms: frozenset[str] = frozenset()
    item: "Kind | None" = None  # Of a list.
    value: "Kind | None" = None  # Of a mapping.
    choices: tuple[Any, ...] = ()

    def either(self, other: "Kind") -> "Kind":
        item, value = (a.either(b) if a and b else a or b for a, b in zip(self[1:3], other[1:3], strict=True))
        return Kind(self.atoms | other.atoms, item, value, self.choices + other.choices)


class Parameter(NamedTuple):
    kind: Kind
    default: Any = None
    is_positional: bool = False

    @property
    def is_required(self) -> bool:
        return self.default is inspect.Parameter.empty


ANY = Kind(frozenset({"any"}))


def _listed(atom: str, names: str = "") -> dict[str, str]:
    return dict.fromkeys([atom, *names.split()], atom)


_ATOMS = {
    **_listed("str", "PathLike Path bytes AnyStr"),
    **_listed("list", "List Sequence Iterable Collection Container tuple Tuple set Set frozenset MutableSequence"),
    **_listed("dict", "Dict Mapping MutableMapping"),
    **_listed("datetime", "DateTime"),
    **_listed("timedelta", "Duration relativedelta"),
    **_listed("date", "Date"),
    **_listed("None", "NoneType"),
    **_listed("Callable"),
    **{name: name for name in ("int", "float", "bool", "time", "Assets", "Schedule", "Typed")},
}
_NO_DATA = {"ArgNotSet", "XComArg", "tzinfo"}


def kind_of(annotation: Any, namespace: Mapping[str, Any] | None = None) -> Kind:
    text = annotation if isinstance(annotation, str) else inspect.formatannotation(annotation)
    try:
        return _read(ast.parse(text, mode="eval").body, namespace or {})
    except (SyntaxError, RecursionError):  # An alias may be made of itself.
        return ANY


def _read(node: ast.expr, namespace: Mapping[str, Any]) -> Kind:
    if isinstance(node, ast.BinOp):
        return _read(node.left, namespace).either(_read(node.right, namespace))
    if isinstance(node, ast.Constant):
        return kind_of(node.value, namespace) if isinstance(node.value, str) else Kind(frozenset({"None"}))
    parts: list[ast.expr] = []
    if isinstance(node, ast.Subscript):
        parts = node.slice.elts if isinstance(node.slice, ast.Tuple) else [node.slice]
        node = node.value
    name = ast.unparse(node).rpartition(".")[2]
    if name == "Literal" and all(isinstance(each, ast.Constant) for each in parts):
        return Kind(choices=tuple(map(ast.literal_eval, parts)))
    if name in ("Union", "Optional"):
        start = Kind(frozenset({"None"} if name == "Optional" else ()))
        return reduce(Kind.either, (_read(each, namespace) for each in parts), start)
    if (atom := _ATOMS.get(name)) == "list":
        return Kind(frozenset({atom}), item=_read(parts[0], namespace) if len(parts) == 1 else ANY)
    if atom == "dict":
        return Kind(frozenset({atom}), value=_read(parts[1], namespace) if len(parts) == 2 else ANY)
    if atom:
        return Kind(frozenset({atom}))
    known = namespace.get(name)
    if isinstance(known, type) and issubclass(known, Enum):
        return Kind(choices=tuple(each.value for each in known if isinstance(each, str)))
    if name in _NO_DATA or name in ("_Unset", "WeekDay"):
        return Kind()
    return kind_of(known, namespace) if get_origin(known) else ANY


@cache
def parameters(made: Any) -> dict[str, Parameter]:
    """Those of a function, or of a class and its bases. For an operator, without the ones that all tasks take."""
    found: dict[str, Parameter] = {}
    bases = made.__mro__ if isinstance(made, type) else ()
    functions = [vars(base).get("__init__") for base in bases if base.__name__ != "BaseOperator"] or [made]
    for function in filter(inspect.isfunction, map(inspect.unwrap, filter(None, functions))):
        for name, each in inspect.signature(function).parameters.items():
            if name not in (*found, "self") and each.kind not in (each.VAR_KEYWORD, each.VAR_POSITIONAL):
                kind = ANY if each.annotation is each.empty else kind_of(each.annotation, function.__globals__)
                kind = kind.either(kind_of("None")) if each.default is None else kind
                found[name] = Parameter(kind, each.default, each.kind is not each.KEYWORD_ONLY)
    return found


def _table(annotations: Mapping[str, str], defaults: object = None) -> dict[str, Parameter]:
    enums = {"TriggerRule": TriggerRule, "WeightRule": WeightRule}
    kinds = {text: kind_of(f"{text} | None", enums) for text in annotations}
    return {
        name: Parameter(kinds[text], getattr(defaults, name, None))
        for text, names in annotations.items()
        for name in names.split()
    }


_CALLBACK = "Callable | list[Callable]"
_OF_TASKS = _table(
    {
        "str": """owner queue pool map_index_template task_display_name logger_name doc doc_md doc_json doc_yaml doc_rst
            accelerator_type""",
        "bool": """email_on_failure email_on_retry do_xcom_push multiple_outputs depends_on_past wait_for_downstream
            wait_for_past_depends_before_skipping render_template_as_native_obj scratch zero_copy isolated""",
        "int": "retries priority_weight pool_slots max_active_tis_per_dag max_active_tis_per_dagrun task_concurrency",
        "float": "num_cpus num_gpus memory_growth",
        "timedelta": "retry_delay max_retry_delay execution_timeout sla",
        "datetime": "start_date end_date",
        "bool | float": "retry_exponential_backoff",
        "bool | timedelta": "cache",
        "bool | str": "warm",
        "int | str": "memory",
        "str | list[str]": "email",
        "str | list[str] | dict[str, int]": "pools",
        "dict[str, float]": "resources",
        "dict": "params runtime_env",
        "TriggerRule": "trigger_rule",
        "WeightRule": "weight_rule",
        "Assets": "inlets outlets",
        "Typed": "retry_policy",
        "Callable": "pre_execute post_execute",
        _CALLBACK: " ".join(CALLBACKS),
    },
    TaskSettings,
)
# The rest are those that a task refuses with advice.
TASK = dict.fromkeys(sorted(TASK_ARGUMENTS), Parameter(ANY)) | _OF_TASKS
OFFERED_TASK = _OF_TASKS
DAG = _table(
    {
        "Schedule": "schedule schedule_interval timetable",
        "str": "description dag_display_name doc_md timezone default_view orientation doc_md_file_path",
        "datetime": "start_date end_date",
        "bool": "catchup fail_fast render_template_as_native_obj is_paused_upon_creation",
        "int": "max_active_tasks max_active_runs max_consecutive_failed_dag_runs concurrency",
        "timedelta": "dagrun_timeout",
        "list[str]": "tags",
        "str | list[str]": "template_searchpath",
        "dict": "params runtime_env user_defined_macros doc_md_python_arguments access_control",
        "dict[str, str]": "owner_links",
        "dict[str, Callable]": "user_defined_filters",
        "Typed | list[Typed]": "deadline",
        "Callable": "doc_md_python_callable",
        _CALLBACK: "on_success_callback on_failure_callback sla_miss_callback",
    }
)
GROUP = _table({"str": "tooltip group_display_name doc_md ui_color ui_fgcolor", "bool": "prefix_group_id"})
# Each of these reads files or installs code.
ONLY_UNLIMITED = frozenset(
    {"runtime_env", "template_searchpath", "templates_exts", "doc_md_file_path", "variables_as_arguments"}
)
# These are shown to people, and never rendered.
PROSE = frozenset({"description", "tooltip", "doc", "doc_md", "doc_json", "doc_yaml", "doc_rst"})
