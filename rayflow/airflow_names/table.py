"""Airflow's modules and names, and what stands behind each. A target is "module:attribute"."""

from rayflow import standard, timetables
from rayflow.airflow_names import extension_names
from rayflow.names import PUBLIC, listed

_HELPERS = "rayflow.airflow_names.helpers"
_INSIDES = "rayflow.airflow_names.for_providers"
_SMTP = "airflow.providers.smtp"
_MAIL = "build_mime_message get_email_address_list send_email send_email_smtp send_mime_email"
_HITL = "airflow.providers.standard.operators.hitl"

_TARGETS = {
    **PUBLIC,
    **listed("rayflow.sdk.assets", "AssetNameRef AssetRef AssetUriRef BaseAsset Model"),
    **listed("rayflow.sdk.configuration", "conf"),
    **listed("rayflow.sdk.context", "KNOWN_CONTEXT_KEYS context_merge"),
    **listed("rayflow.sdk.decorators", "DecoratedMappedOperator DecoratedOperator Task TaskDecorator"),
    **listed("rayflow.sdk.decorators", "get_unique_task_id task_decorator_factory"),
    **listed("rayflow.sdk.defaults", "apply_defaults"),
    **listed("rayflow.sdk.edges", "DependencyMixin"),
    **listed("rayflow.sdk.logging_mixin", "LoggingMixin"),
    **listed("rayflow.sdk.mapped", "MappedOperator OperatorPartial"),
    **listed("rayflow.sdk.masking", "mask_secret redact"),
    **listed("rayflow.sdk.params", "DagParam"),
    **listed("rayflow.sdk.sensor", "poke_mode_only"),
    **listed("rayflow.sdk.setup_teardown", "context_wrapper"),
    **listed("rayflow.sdk.signatures", "KeywordParameters determine_kwargs is_async_callable"),
    **listed("rayflow.sdk.task_group", "MappedTaskGroup"),
    **listed("rayflow.sdk.timezone", "days_ago"),
    **listed("rayflow.sdk.types", "ArgNotSet NOTSET XCOM_RETURN_KEY is_arg_set validate_key"),
    **listed("rayflow.sdk.xcom_arg", "PlainXComArg"),
    **listed("rayflow.exceptions", "AirflowConfigException AirflowException"),
    **listed("rayflow.runtime.dag_run", "DagRun"),
    **listed("rayflow.runtime.task_instance", "TaskInstanceKey"),
    **listed("rayflow.runtime.task_instance", "TaskInstance"),
    **listed("rayflow.standard.python", "python_task"),
    **listed("rayflow.states", "DagRunType"),
    **listed(_HELPERS, "State import_string patch_environ qualname to_boolean"),
    **listed(_INSIDES, "NoOpCollector Stats add_deprecated_classes get_hook_lineage_collector iter_namespace md5"),
    **listed(_INSIDES, "clear_task_instances context_to_airflow_vars write_python_script"),
    **listed("rayflow.sdk.providers", "ProvidersManager"),
    **listed(f"{_SMTP}.operators.smtp", "EmailOperator"),
    **listed(f"{_SMTP}.utils.emailer", _MAIL),
    **listed("getpass", "getuser"),
    "ProvidersManagerTaskRuntime": "rayflow.sdk.providers:ProvidersManager",
    "SET_DURING_EXECUTION": "rayflow.sdk.types:NOTSET",
    "RuntimeTaskInstance": "rayflow.runtime.task_instance:TaskInstance",
    "DatasetAlias": PUBLIC["AssetAlias"],
    "DatasetAll": PUBLIC["AssetAll"],
    "DatasetAny": PUBLIC["AssetAny"],
    **dict.fromkeys(("__version__", "version"), f"{_HELPERS}:VERSION"),
    **dict.fromkeys((f"AIRFLOW_V_3_{minor}_PLUS" for minor in range(5)), f"{_HELPERS}:TRUE"),
}

_SDK = " ".join([*PUBLIC, "__version__", "conf", "TaskInstance"])
_OPERATOR = "BaseAsyncOperator BaseOperator BaseOperatorLink chain chain_linear cross_downstream"
_DECORATORS = "dag setup task task_group teardown"
_DECORATOR_BASES = """DecoratedMappedOperator DecoratedOperator KeywordParameters Task TaskDecorator determine_kwargs
    get_unique_task_id is_async_callable task_decorator_factory"""
_SENSOR = "BaseSensorOperator PokeReturnValue poke_mode_only"
_PARAM = "DagParam Param ParamsDict"
_UNSET = "ArgNotSet NOTSET is_arg_set"

_AIRFLOW_3 = {
    "sdk": _SDK,
    "sdk.api.datamodels._generated": "DagRunState DagRunType TaskInstanceState TriggerRule WeightRule",
    "sdk.bases.branch": "BaseBranchOperator BranchMixIn",
    "sdk.bases.decorator": _DECORATOR_BASES,
    "sdk.bases.hook": "BaseHook",
    "sdk.bases.notifier": "BaseNotifier",
    "sdk.bases.operator": _OPERATOR,
    "sdk.bases.operatorlink": "BaseOperatorLink",
    "sdk.bases.sensor": _SENSOR,
    "sdk.bases.skipmixin": "SkipMixin",
    "sdk.configuration": "AirflowConfigException conf",
    "sdk.definitions._internal.types": f"SET_DURING_EXECUTION {_UNSET}",
    "sdk.definitions.asset": """Asset AssetAlias AssetAll AssetAny AssetNameRef AssetRef AssetUriRef AssetWatcher
        BaseAsset Dataset Model""",
    "sdk.definitions.asset.decorators": "asset",
    "sdk.definitions.asset.metadata": "Metadata",
    "sdk.definitions.callback": "AsyncCallback SyncCallback",
    "sdk.definitions.connection": "Connection",
    "sdk.definitions.context": "Context KNOWN_CONTEXT_KEYS context_merge get_current_context get_parsing_context",
    "sdk.definitions.dag": "DAG dag",
    "sdk.definitions.deadline": "AsyncCallback DeadlineAlert DeadlineReference SyncCallback",
    "sdk.definitions.decorators": _DECORATORS,
    "sdk.definitions.decorators.setup_teardown": "context_wrapper",
    "sdk.definitions.edges": "EdgeModifier Label",
    "sdk.definitions.mappedoperator": "MappedOperator OperatorPartial",
    "sdk.definitions.param": _PARAM,
    "sdk.definitions.taskgroup": "MappedTaskGroup TaskGroup",
    "sdk.definitions.template": "literal",
    "sdk.definitions.variable": "Variable",
    "sdk.definitions.xcom_arg": "PlainXComArg XComArg",
    "sdk.execution_time.context": "context_to_airflow_vars get_current_context",
    "sdk.execution_time.secrets_masker": "mask_secret redact",
    "sdk.execution_time.task_runner": "RuntimeTaskInstance",
    "sdk.io": "ObjectStoragePath",
    "sdk.io.path": "ObjectStoragePath",
    "sdk.log": "mask_secret",
    "providers.standard.decorators.python": "python_task",
    "providers.standard.version_compat": " ".join(name for name in _TARGETS if name.startswith("AIRFLOW_V_")),
    "providers.common.compat.sdk": f"{_SDK} {_DECORATOR_BASES} {_SENSOR} XCOM_RETURN_KEY mask_secret",
    "task.trigger_rule": "TriggerRule",
    "task.weight_rule": "WeightRule",
}

_AIRFLOW_2 = {
    "configuration": "AirflowConfigException conf",
    "datasets": "Dataset DatasetAlias DatasetAll DatasetAny",
    "datasets.metadata": "Metadata",
    "decorators": _DECORATORS,
    "decorators.base": _DECORATOR_BASES,
    "decorators.python": "python_task",
    "decorators.setup_teardown": "context_wrapper",
    "hooks.base": "BaseHook",
    "hooks.base_hook": "BaseHook",
    "io.path": "ObjectStoragePath",
    "models": """BaseOperator BaseOperatorLink Connection DAG DagRun MappedOperator Param SkipMixin TaskInstance
        Variable XCOM_RETURN_KEY""",
    "models.baseoperator": _OPERATOR,
    "models.baseoperatorlink": "BaseOperatorLink",
    "models.connection": "Connection",
    "models.dag": "DAG dag",
    "models.dagrun": "DagRun",
    "models.mappedoperator": "MappedOperator OperatorPartial",
    "models.param": _PARAM,
    "models.skipmixin": "SkipMixin",
    "models.taskinstance": "Context TaskInstance TaskInstanceKey clear_task_instances",
    "models.taskinstancekey": "TaskInstanceKey",
    "models.taskmixin": "DependencyMixin",
    "models.variable": "Variable",
    "models.xcom": "XCOM_RETURN_KEY",
    "models.xcom_arg": "PlainXComArg XComArg",
    "notifications.basenotifier": "BaseNotifier",
    "operators.email": "EmailOperator",
    "operators.email_operator": "EmailOperator",
    "sensors.base": _SENSOR,
    "sensors.base_sensor_operator": _SENSOR,
    "utils.context": "Context KNOWN_CONTEXT_KEYS context_merge",
    "utils.dag_parsing_context": "get_parsing_context",
    "utils.dates": "days_ago",
    "utils.decorators": "apply_defaults",
    "utils.edgemodifier": "EdgeModifier Label",
    "utils.email": _MAIL,
    "utils.helpers": "chain cross_downstream validate_key",
    "utils.log.logging_mixin": "LoggingMixin",
    "utils.log.secrets_masker": "mask_secret redact",
    "utils.module_loading": "import_string iter_namespace qualname",
    "utils.operator_helpers": "KeywordParameters context_to_airflow_vars determine_kwargs",
    "utils.process_utils": "patch_environ",
    "utils.state": "DagRunState State TaskInstanceState",
    "utils.strings": "to_boolean",
    "utils.task_group": "MappedTaskGroup TaskGroup",
    "utils.template": "literal",
    "utils.trigger_rule": "TriggerRule",
    "utils.types": f"DagRunType {_UNSET}",
    "utils.weight_rule": "WeightRule",
    "utils.xcom": "XCOM_RETURN_KEY",
    "version": "version",
}

_FOR_PROVIDERS = {
    "providers.common.compat.assets": "Asset AssetAlias AssetAll AssetAny",
    "providers.standard.utils.python_virtualenv": "write_python_script",
    "providers_manager": "ProvidersManager",
    "sdk.lineage": "NoOpCollector get_hook_lineage_collector",
    "sdk.module_loading": "import_string iter_namespace qualname",
    "sdk.observability.stats": "Stats",
    "sdk.providers_manager_runtime": "ProvidersManagerTaskRuntime",
    "sdk.types": "TaskInstanceKey",
    "utils.deprecation_tools": "add_deprecated_classes",
    "utils.hashlib_wrapper": "md5",
    "utils.platform": "getuser",
}

MODULES: dict[str, dict[str, str]] = {
    "airflow": {name: _TARGETS[name] for name in ("AirflowException", "Asset", "DAG", "Dataset", "XComArg")}
    | {"__version__": _TARGETS["__version__"]},
    **{
        f"airflow.{module}": {name: _TARGETS[name] for name in names.split()}
        for module, names in (_AIRFLOW_3 | _AIRFLOW_2 | _FOR_PROVIDERS).items()
    },
    **standard.AIRFLOW_MODULES,
    **timetables.AIRFLOW_MODULES,
    _HITL: standard.AIRFLOW_MODULES[_HITL] | listed("rayflow.standard.request_input", "request_input"),
}
MODULES |= {module: MODULES.get(module, {}) | names for module, names in extension_names.MODULES.items()}

# Modules that have every name of one of Rayflow's, besides those above.
WHOLE = {
    "airflow.exceptions": "rayflow.exceptions",
    "airflow.macros": "rayflow.sdk.macros",
    "airflow.providers.common.compat.sdk": "rayflow.exceptions",
    "airflow.sdk.definitions.retry_policy": "rayflow.sdk.retry_policy",
    "airflow.sdk.exceptions": "rayflow.exceptions",
    "airflow.sdk.execution_time.macros": "rayflow.sdk.macros",
    "airflow.sdk.timezone": "rayflow.sdk.timezone",
    "airflow.triggers.base": "rayflow.sdk.triggers",
    "airflow.utils.helpers": _HELPERS,
    "airflow.utils.timezone": "rayflow.sdk.timezone",
    "airflow.utils.yaml": "yaml",
}

# Installed packages come first under these prefixes, except for those that Rayflow replaces.
INSTALLED = ("airflow.providers.", "airflow.example_dags.")
REPLACED = ("airflow.providers.standard.", "airflow.providers.common.compat.assets.")
# Folders that several providers share. Being always there, they let an error name the provider inside.
GROUPS = tuple(f"airflow.providers.{name}" for name in ("apache", "atlassian", "cncf", "common", "dbt", "microsoft"))

_DATABASE = "tasks have no access to the database; use the context, Variable, Connection or the REST API"
_PARTITIONS = "assets have no partitions; put the key in the event's extra, or in the run's conf"


def _advice(names: str, advice: str) -> dict[str, str]:
    return dict.fromkeys(names.split(), advice)


# What to use instead, by a bare name or by a module's full name.
ADVICE = {
    **_advice("DagModel Log Pool XCom airflow.settings airflow.utils.db airflow.utils.session", _DATABASE),
    **_advice("airflow.jobs airflow.api airflow.models.pool airflow.models.serialized_dag", _DATABASE),
    **_advice(
        """AllowedKeyMapper ChainMapper CronPartitionTimetable DayWindow FanOutMapper FixedKeyMapper HourWindow
        IdentityMapper MinimumCount MonthWindow PartitionMapper PartitionedAssetTimetable PartitionedAtRuntime
        ProductMapper QuarterWindow RollupMapper SegmentWindow StartOfDayMapper StartOfHourMapper StartOfMonthMapper
        StartOfQuarterMapper StartOfWeekMapper StartOfYearMapper WaitForAll WeekWindow Window YearWindow
        airflow.partition_mappers""",
        _PARTITIONS,
    ),
    **_advice("DagBag airflow.models.dagbag", "use rayflow.loading.load_file, or `rayflow check`"),
    **_advice("AssetAccessControl", "leave it out; every DAG may update and wait for any asset"),
    **_advice("BaseDeadlineReference deadline_reference", "use one of DeadlineReference's own references"),
    **_advice("VariableInterval", "use timedelta(seconds=int(Variable.get(...)))"),
    **_advice("BaseXCom", "there are no XCom backends; large values go to RAYFLOW_STORAGE_URL by themselves"),
    **_advice("result", 'leave it out, and read a task\'s value with run.result("task_id")'),
    **extension_names.ADVICE,
    **_advice("airflow.task.priority_strategy", "use priority_weight with a built-in weight_rule"),
    **_advice("airflow.operators.subdag airflow.operators.subdag_operator", "use a TaskGroup"),
    **_advice("airflow.executors airflow.kubernetes", "every task runs on Ray; use queue=, num_cpus= or runtime_env="),
    **_advice("airflow.contrib", "import it from its provider package, under airflow.providers"),
    **_advice("lineage airflow.lineage", "use Assets as inlets and outlets"),
}
