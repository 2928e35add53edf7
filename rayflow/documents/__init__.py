"""DAGs that are YAML or JSON documents. Workers and the parser import this for every file, so it loads nothing.

`reading` turns text into plain data, `layouts` finds the DAGs in that, `plans` brings both formats into one shape, and
`building` makes a DAG of it, with the `values` that an `allowance` admits.
"""

import re

FILE_ENDINGS = (".yaml", ".yml")
SENT_ENDING = ".pipeline"  # Of the stored text of a document that came over HTTP.
AIRFLOW_SCHEMA = "https://airflow.apache.org/schemas/dag/"

_TASKS = rb"""\btasks["']?\s*:"""
_OPERATOR = rb"""\b(operator|decorator)["']?\s*:\s*["']?(\w+\.\w|\w+(Operator|Sensor))"""


def is_document(path: str) -> bool:
    return path.endswith((*FILE_ENDINGS, SENT_ENDING))


def may_hold_dags(content: bytes) -> bool:
    """A glance that passes over other tools' YAML, but not over a DAG with a slip in it."""
    return AIRFLOW_SCHEMA.encode() in content or bool(re.search(_TASKS, content) and re.search(_OPERATOR, content))
