"""`python -m rayflow.airflow_names my_dag.py [ARGS]` is `python my_dag.py [ARGS]` with Airflow's import names."""

import os
import runpy
import sys

from rayflow.airflow_names import install

if len(sys.argv) < 2 or not os.path.isfile(sys.argv[1]):
    sys.exit("usage: python -m rayflow.airflow_names FILE [ARGS]")
del sys.argv[0]
sys.path[0] = os.path.dirname(os.path.abspath(sys.argv[0]))
install()
runpy.run_path(os.path.abspath(sys.argv[0]), run_name="__main__")
