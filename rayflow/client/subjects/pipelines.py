"""Operations on pipelines, and on the operators that they may use."""

import json
from collections.abc import Iterator, Mapping, Sequence
from datetime import timedelta
from typing import Any

from rayflow.client.transport import Record, Subject
from rayflow.errors import BadInput

Document = str | Mapping[str, Any]


class Pipelines(Subject):
    """DAGs that are documents. One is a mapping, or YAML or JSON as text. Faults raise `InvalidDocument`."""

    def list(self, **filters: Any) -> Iterator[Record]:
        return self._pages("pipelines.get_pipelines", "pipelines", **filters)

    def get(self, dag_id: str, *, version_number: int | None = None) -> Record:
        return self._one("pipelines.get_pipeline", dag_id=dag_id, version_number=version_number)

    def put(self, dag_id: str, document: Document, *, team: str | None = None) -> Record:
        return self._one("pipelines.put_pipeline", _as_text(document), dag_id=dag_id, team=team)

    def put_all(self, documents: Document, *, team: str | None = None) -> Record:
        """All or none of up to 1,000, by their ids."""
        return self._one("pipelines.put_pipelines", _as_text(documents), team=team)

    def validate(self, dag_id: str, document: Document, *, team: str | None = None) -> Record:
        """It stores nothing, and returns the faults instead of raising them."""
        return self._one("pipelines.validate_pipeline", _as_text(document), dag_id=dag_id, team=team)

    def delete(self, dag_id: str) -> None:
        self._call("pipelines.delete_pipeline", dag_id=dag_id)

    def schema(self) -> dict[str, Any]:
        return dict(self._call("palette.get_pipeline_schema"))

    def palette(self, *, team: str | None = None, operator: str | None = None) -> Record:
        return self._one("palette.get_palette", team=team, operator=operator)

    def operators(self, *, team: str | None = None) -> Record:
        return self._one("palette.get_operator_list", team=team)

    def set_operators(self, operators: Sequence[str] | None, *, team: str | None = None) -> Record:
        """None goes back to the default."""
        return self._one("palette.put_operator_list", {"operators": operators}, team=team)


def _as_text(document: Document) -> dict[str, str]:
    def plain(value: Any) -> Any:
        if isinstance(value, timedelta):
            return value.total_seconds() if value.microseconds else f"{value.total_seconds():.0f}s"
        if hasattr(value, "isoformat"):
            return value.isoformat()
        raise BadInput(f"A document cannot hold a {type(value).__name__}.")

    return {"text": document if isinstance(document, str) else json.dumps(dict(document), default=plain)}
