"""Checks a run's conf against a DAG's params, from the spec alone."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Mapping
from functools import cache
from typing import TYPE_CHECKING, Any

from rayflow.errors import BadInput
from rayflow.exceptions import ParamValidationError

if TYPE_CHECKING:
    from rayflow.spec import DagSpec

_MAX_BYTES = 2**20


def check_conf_size(data: bytes) -> None:
    if len(data) > _MAX_BYTES:
        raise BadInput(f"conf has {len(data):,} bytes, and may have {_MAX_BYTES:,}.")


def check_conf(spec: DagSpec, conf: Mapping[str, Any]) -> None:
    """Raise `ParamValidationError`, a `BadInput`, unless every param of the DAG has a value that fits its schema."""
    for name, param in spec.params.items():
        if name in conf or param.has_default:
            problem = violation(conf.get(name, param.default), param.json_schema)
        else:
            problem = "it has no default and no value was given"
        if problem is not None:
            raise ParamValidationError(f"Invalid param {name!r} of DAG {spec.dag_id!r}: {problem}")


def violation(value: Any, schema: Mapping[str, Any]) -> str | None:
    """Why `value` does not fit `schema`, if it does not."""
    if not schema:
        return None
    import jsonschema
    from referencing import Registry
    from referencing.exceptions import Unresolvable

    kind = _validator(jsonschema.validators.validator_for(schema))
    # With a registry of its own, a `$ref` to a URL is an error instead of a download.
    validator = kind(schema, format_checker=jsonschema.FormatChecker(), registry=Registry())
    try:
        error = jsonschema.exceptions.best_match(validator.iter_errors(value))
    except Unresolvable as unresolvable:
        return f"its schema refers to {unresolvable.ref!r}, which is not part of it"
    return None if error is None else str(error.message)


@cache
def _validator(kind: Any) -> Any:
    """jsonschema compares objects for `uniqueItems` pair by pair, which takes minutes on a conf of allowed size."""
    import jsonschema

    def unique_items(validator: Any, is_wanted: bool, value: Any, _: object) -> Iterator[Exception]:
        if is_wanted and validator.is_type(value, "array") and len(set(map(_hashable, value))) < len(value):
            yield jsonschema.ValidationError("the list has an item twice")

    return jsonschema.validators.extend(kind, {"uniqueItems": unique_items})  # type: ignore[no-untyped-call]


def _hashable(value: Any) -> Hashable:
    if isinstance(value, dict):
        return frozenset((key, _hashable(item)) for key, item in value.items())
    if isinstance(value, list):
        return "list", *map(_hashable, value)
    return isinstance(value, bool), value if isinstance(value, Hashable) else repr(value)


def schema_fault(schema: Mapping[str, Any]) -> str | None:
    """Why `schema` is not a JSON schema, if it is not."""
    if not schema:
        return None
    import jsonschema

    try:
        jsonschema.validators.validator_for(schema).check_schema(dict(schema))
    except jsonschema.SchemaError as error:
        return error.message
    return None
