"""The base of hooks, which turn a connection into a client for an outside system."""

from typing import Any

from rayflow.exceptions import AirflowException, AirflowNotFoundException
from rayflow.sdk.connection import Connection
from rayflow.sdk.logging_mixin import LoggingMixin


class BaseHook(LoggingMixin):
    def __init__(self, logger_name: str | None = None) -> None:
        super().__init__()
        self._logger_name = logger_name

    @classmethod
    def get_connection(cls, conn_id: str) -> Connection:
        try:
            return Connection.get(conn_id)
        except AirflowNotFoundException as error:
            cls._refuse_other_credentials(conn_id, error)
            raise

    @classmethod
    async def aget_connection(cls, conn_id: str) -> Connection:
        try:
            return await Connection.async_get(conn_id)
        except AirflowNotFoundException as error:
            cls._refuse_other_credentials(conn_id, error)
            raise

    @classmethod
    def _refuse_other_credentials(cls, conn_id: str, error: AirflowNotFoundException) -> None:
        """Amazon's hooks answer "not found" by using the machine's own credentials, so a typo changes the account.

        That is what a default such as `aws_default` is for. Any other id gets an error that they do not catch.
        """
        if not conn_id.endswith("_default") and any(base.__name__ == "AwsGenericHook" for base in cls.__mro__):
            raise AirflowException(
                f"{error} To use this machine's own AWS credentials, give aws_conn_id=None."
            ) from None

    @classmethod
    def get_hook(cls, conn_id: str, hook_params: dict[str, Any] | None = None) -> Any:
        return cls.get_connection(conn_id).get_hook(hook_params=hook_params)

    def get_conn(self) -> Any:
        raise NotImplementedError(f"{type(self).__name__} does not define get_conn.")

    @classmethod
    def get_connection_form_widgets(cls) -> dict[str, Any]:
        return {}

    @classmethod
    def get_ui_field_behaviour(cls) -> dict[str, Any]:
        return {}
