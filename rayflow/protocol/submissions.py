"""What a client that submits a DAG, the server and the workers agree on."""

import sys

ORIGIN = "submitted"  # In the place of the folder that other DAGs come from.
DAG_FILE = "submitted_dag.py"
# What stands for the script or notebook. No helper module can have this name.
MAIN = "__main__"
PICKLE_FILE = f"{MAIN}/dag.pickle"
SPEC_FILE = f"{MAIN}/dag.json"

MAX_BYTES = 64 * 2**20
MAX_SPEC_BYTES = 16 * 2**20
MAX_FILES = 5000

# Bytecode changes with each minor version.
PYTHON = f"{sys.implementation.name} {sys.version_info.major}.{sys.version_info.minor}"


def buffer_file(number: int) -> str:
    return f"{MAIN}/buffer-{number}"
