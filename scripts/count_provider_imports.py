"""What `scripts/count-provider-imports` runs: it imports every operator, hook, sensor, transfer and trigger module."""

import os
import sys
import warnings
from importlib import import_module
from importlib.metadata import distribution

from rayflow import airflow_names

KINDS = {"operators", "hooks", "sensors", "transfers", "triggers"}
# How many import on Airflow 3.4.1 itself. Each of the others needs an optional package.
ON_AIRFLOW = {
    "amazon": 174,
    "cncf-kubernetes": 12,
    "common-sql": 8,
    "databricks": 12,
    "docker": 3,
    "google": 195,
    "http": 5,
    "postgres": 1,
    "slack": 7,
    "snowflake": 10,
    "ssh": 4,
}


def imports(module: str) -> bool:
    try:
        import_module(module)
    except Exception as error:
        print(f"  {module}: {type(error).__name__}: {str(error).strip()[:150]!r}")
        return False
    return True


def main() -> None:
    os.environ.update(AWS_EC2_METADATA_DISABLED="true", NO_GCE_CHECK="true")
    warnings.simplefilter("ignore")
    airflow_names.install()
    counts = {}
    for name in ON_AIRFLOW:
        files = distribution(f"apache-airflow-providers-{name}").files or ()
        modules = {
            ".".join(file.with_suffix("").parts)
            for file in files
            if file.suffix == ".py" and file.stem != "__init__" and KINDS.intersection(file.parts)
        }
        counts[name] = sum(map(imports, sorted(modules))), len(modules)
        print(f"{name}: {counts[name][0]} of {len(modules)} (on Airflow {ON_AIRFLOW[name]})", flush=True)
    good, total = map(sum, zip(*counts.values(), strict=True))
    print(f"In all: {good} of {total} (on Airflow {sum(ON_AIRFLOW.values())})")
    sys.exit(any(counts[name][0] < wanted for name, wanted in ON_AIRFLOW.items()))


if __name__ == "__main__":
    main()
