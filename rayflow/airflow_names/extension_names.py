"""Airflow's names for secrets, state stores and extensions. `table` merges them with the rest."""

from rayflow.names import listed

_BACKEND = listed("rayflow.secrets.backends", "BaseSecretsBackend")
_MASKING = listed("rayflow.sdk.masking", "amask_secret mask_secret redact")
_PLUGIN = listed("rayflow.extensions.plugins", "AirflowPlugin")
_LISTENER = listed("rayflow.extensions.listeners", "hookimpl")
_POLICY_ERRORS = listed(
    "rayflow.extensions.policies", "AirflowClusterPolicyError AirflowClusterPolicySkipDag AirflowClusterPolicyViolation"
)
_TIMEOUT = listed("rayflow.runtime.signals", "timeout")
_XCOM = listed("rayflow.runtime.xcom_class", "XCom")

MODULES: dict[str, dict[str, str]] = {
    "airflow.exceptions": _POLICY_ERRORS,
    "airflow.listeners": _LISTENER,
    "airflow.plugins_manager": _PLUGIN,
    "airflow.policies": listed("rayflow.extensions.policies", "hookimpl"),
    "airflow.providers.common.compat.sdk": _XCOM | _TIMEOUT | _LISTENER | _MASKING,
    "airflow.sdk.bases.secrets_backend": _BACKEND,
    "airflow.sdk.execution_time.context": listed("rayflow.sdk.state_stores", "NEVER_EXPIRE"),
    "airflow.sdk.execution_time.timeout": _TIMEOUT,
    "airflow.sdk.execution_time.xcom": _XCOM,
    "airflow.sdk.listener": _LISTENER,
    "airflow.sdk.log": _MASKING,
    "airflow.sdk.plugins_manager": _PLUGIN,
    "airflow.secrets": _BACKEND,
    "airflow.secrets.base_secrets": _BACKEND,
    "airflow.secrets.local_filesystem": listed("rayflow.secrets.backends", "LocalFilesystemBackend"),
    "airflow.settings": listed("rayflow.extensions.policies", "pod_mutation_hook")
    | {"DAGS_FOLDER": "rayflow.sdk.configuration:conf.dags_folder"},
    "airflow.utils.timeout": _TIMEOUT,
}

ADVICE: dict[str, str] = {}
