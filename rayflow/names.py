"""Where each public name lives. `rayflow` and `airflow.sdk` both serve these, each on first use."""


def listed(module: str, names: str) -> dict[str, str]:
    return {name: f"{module}:{name}" for name in names.split()}


PUBLIC: dict[str, str] = {
    **listed("rayflow.sdk.asset_decorator", "asset"),
    **listed("rayflow.extensions.plugins", "AirflowPlugin"),
    **listed("rayflow.secrets.backends", "BaseSecretsBackend"),
    **listed("rayflow.sdk.masking", "mask_secret"),
    **listed("rayflow.sdk.state_stores", "NEVER_EXPIRE"),
    **listed("rayflow.sdk.assets", "Asset AssetAlias AssetAll AssetAny AssetWatcher Dataset Metadata"),
    **listed("rayflow.sdk.branching", "BaseBranchOperator BranchMixIn SkipMixin"),
    **listed("rayflow.sdk.connection", "Connection"),
    **listed("rayflow.sdk.context", "Context get_current_context get_parsing_context"),
    **listed("rayflow.sdk.dag", "DAG dag"),
    **listed("rayflow.sdk.deadlines", "AsyncCallback DeadlineAlert DeadlineReference SyncCallback"),
    **listed("rayflow.sdk.decorators", "setup task teardown"),
    **listed("rayflow.sdk.edges", "EdgeModifier Label chain chain_linear cross_downstream"),
    **listed("rayflow.sdk.hook", "BaseHook"),
    **listed("rayflow.sdk.loops", "LoopDecision"),
    **listed("rayflow.sdk.notifier", "BaseNotifier"),
    **listed("rayflow.sdk.object_path", "ObjectStoragePath"),
    **listed("rayflow.sdk.operator", "BaseAsyncOperator BaseOperator BaseOperatorLink"),
    **listed("rayflow.sdk.params", "Param ParamsDict"),
    **listed("rayflow.sdk.retry_policy", "ChainRetryPolicy ExceptionRetryPolicy"),
    **listed("rayflow.sdk.retry_policy", "RetryAction RetryDecision RetryPolicy RetryRule"),
    **listed("rayflow.sdk.sensor", "BaseSensorOperator PokeReturnValue"),
    **listed("rayflow.sdk.task_group", "TaskGroup task_group"),
    **listed("rayflow.sdk.templating", "literal"),
    **listed("rayflow.sdk.triggers", "BaseEventTrigger BaseTrigger TriggerEvent"),
    **listed("rayflow.sdk.types", "WeightRule"),
    **listed("rayflow.sdk.variable", "Variable"),
    **listed("rayflow.sdk.xcom_arg", "XComArg"),
    **listed("rayflow.standard", "BashOperator BranchPythonOperator EmptyOperator PythonOperator ShortCircuitOperator"),
    **listed("rayflow.states", "DagRunState TaskInstanceState TriggerRule"),
    **listed("rayflow.timetables", "AssetAndTimeSchedule AssetOrTimeSchedule AssetTriggeredTimetable EventsTimetable"),
    **listed("rayflow.timetables", "CronDataIntervalTimetable CronTriggerTimetable MultipleCronTriggerTimetable"),
    **listed("rayflow.timetables", "DeltaDataIntervalTimetable DeltaTriggerTimetable"),
    "macros": "rayflow.sdk.macros:",
    "timezone": "rayflow.sdk.timezone:",
}

# These have no counterpart in Airflow, so only `rayflow` serves them.
OWN: dict[str, str] = {
    **listed("rayflow.client", "connect"),
    **listed("rayflow.runtime.metrics", "MetricStrayed check_metric log_metrics"),
    **listed("rayflow.runtime.warm", "keep_warm"),
    **listed("rayflow.standard.program", "ProgramOperator"),
}
