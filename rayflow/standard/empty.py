"""A task that does nothing."""

from rayflow.sdk.context import Context
from rayflow.sdk.operator import BaseOperator


class EmptyOperator(BaseOperator):
    """Joins or labels other tasks. Unless it has callbacks or assets, it succeeds without a worker."""

    _is_empty = True

    def execute(self, context: Context) -> None:
        pass
