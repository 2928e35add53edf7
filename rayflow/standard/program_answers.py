"""What a task's program may ask and say. It is answered through the attempt's own `ti`, so it has that one's rights."""

from __future__ import annotations

import dataclasses
import json
from collections.abc import Collection, Mapping, Sequence
from datetime import date, time
from decimal import Decimal
from http import HTTPStatus
from pathlib import PurePath
from typing import TYPE_CHECKING, Any, NoReturn
from uuid import UUID

from rayflow import errors
from rayflow.exceptions import AirflowException, AirflowFailException, AirflowNotFoundException, AirflowSkipException
from rayflow.protocol.work import RETURN_KEY
from rayflow.sdk.connection import Connection
from rayflow.sdk.masking import mask_secret, redact
from rayflow.sdk.variable import Variable
from rayflow.standard.program_socket import JSON, TEXT, Question, Reply, refusal

if TYPE_CHECKING:
    from rayflow.sdk.context import Context

_OF_TI = ("dag_id", "run_id", "task_id", "map_index", "try_number", "max_tries")
_OF_CONTEXT = ("logical_date", "data_interval_start", "data_interval_end", "ds", "ts")
_STATUSES: dict[type[Exception], int] = {
    errors.NotFound: HTTPStatus.NOT_FOUND,
    AirflowNotFoundException: HTTPStatus.NOT_FOUND,
    errors.Conflict: HTTPStatus.CONFLICT,
    errors.Forbidden: HTTPStatus.FORBIDDEN,
    errors.BadInput: HTTPStatus.BAD_REQUEST,
    errors.Stale: HTTPStatus.GONE,
}


class Answers:
    def __init__(self, context: Context, inputs: Mapping[str, Any], item: Any) -> None:
        self._context, self._inputs, self._item = context, inputs, item
        self._ti = context["ti"]
        self._result: Any = None
        self._failure: AirflowException | None = None
        self._skip: AirflowSkipException | None = None
        self._interruption: BaseException | None = None

    def answer(self, question: Question) -> Reply:
        try:
            if question.method == "GET":
                return _shown(self._read(question), question.wants_text)
            self._write(question)
            return Reply()
        except Exception as error:
            for kind, status in _STATUSES.items():
                if isinstance(error, kind):
                    return refusal(status, redact(str(error)))
            return refusal(HTTPStatus.INTERNAL_SERVER_ERROR, redact(f"{type(error).__name__}: {error}"))
        except BaseException as error:  # Such as a lost scratch value, which is for the engine to see to.
            self._interruption = error
            return refusal(HTTPStatus.GONE, "This attempt cannot go on.")

    def conclude(self, code: int, last_line: str) -> Any:
        """The task's result, now that the program has exited."""
        if error := self._interruption or self._failure:
            raise error
        if code != 0:
            how = f"exited with code {code}" if code > 0 else f"was ended by signal {-code}"
            raise AirflowException(f"The program {how}." + (f" Its last line: {last_line}" if last_line else ""))
        if self._skip:
            raise self._skip
        return self._result

    def _read(self, question: Question) -> Any:
        options = _options(question, ("map_index", "dag_id", "run_id") if question.path[0] == "xcoms" else ())
        match question.path:
            case ["context", *steps]:
                return _inside(self._facts(), steps)
            case ["inputs", *steps]:
                return _inside(self._inputs, steps)
            case ["item", *steps]:
                return _inside(self._item, steps)
            case ["xcoms", task_id, *rest]:
                return _inside(self._pull(task_id, rest[0] if rest else RETURN_KEY, options), rest[1:])
            case ["variables", key, *steps]:
                return _inside(Variable.get(key, deserialize_json=bool(steps)), steps)
            case ["connections", conn_id, *steps]:
                return _inside(Connection.get(conn_id).to_dict(), steps)
        _unknown(question)

    def _write(self, question: Question) -> None:
        options = _options(question, ("retry",) if question.path == ("fail",) else ())
        match question.method, *question.path:
            case "PUT", "result":
                self._result = _value(question)
            case "PUT", "xcoms", key:
                self._ti.xcom_push(key, _value(question))
            case "PUT", "variables", key:
                value = _value(question)
                Variable.set(key, value, serialize_json=not isinstance(value, str))
            case "POST", "mask":
                mask_secret(_text(question))
            case "POST", "skip":
                self._skip = AirflowSkipException(_text(question))
            case "POST", "fail":
                kind = {"true": AirflowException, "false": AirflowFailException}.get(options.get("retry", "true"))
                if kind is None:
                    raise errors.BadInput("retry is true or false.")
                self._failure = kind(_text(question) or "The program reported a failure.")
            case _:
                _unknown(question)

    def _facts(self) -> dict[str, Any]:
        ti, context = self._ti, self._context
        return {
            **{name: getattr(ti, name) for name in _OF_TI},
            **{name: context.get(name) for name in _OF_CONTEXT},
            "run_type": ti.dag_run.run_type,
            "run_after": ti.dag_run.run_after,
            "params": context["params"],
            "conf": ti.dag_run.conf,
        }

    def _pull(self, task_id: str, key: str, options: dict[str, str]) -> Any:
        index, where = options.get("map_index"), {name: options.get(name) for name in ("dag_id", "run_id")}
        if index is not None and not index.removeprefix("-").isdecimal():
            raise errors.BadInput(f"map_index is a whole number, not {index!r}.")
        found = self._ti.xcom_pull(task_id, key=key, map_indexes=int(index or -1), **where)
        if found is None and index is None:  # A mapped task gives a list, however many items it has.
            items = self._ti.pull_every(task_id, key, where)
            found = items if any(item is not None for item in items) else None
        if found is None:
            raise errors.NotFound(f"Task {task_id!r} has no XCom {key!r}.")
        return found


def _unknown(question: Question) -> NoReturn:
    raise errors.BadInput(f"The protocol has no {question.method} /{'/'.join(question.path)}.")


def _options(question: Question, allowed: Collection[str]) -> dict[str, str]:
    options = dict(question.query)
    if unknown := options.keys() - allowed:
        raise errors.BadInput(f"/{question.path[0]} has no parameter {min(unknown)!r}.")
    return options


def _inside(value: Any, steps: Sequence[str]) -> Any:
    """By keys and indexes, so that a language with no JSON parser can pick what it needs."""
    for step in steps:
        while not isinstance(value, Mapping | Sequence | int | float | None):
            value = _plain(value)
        if isinstance(value, Mapping) and step in value:
            value = value[step]
        elif isinstance(value, Sequence) and not isinstance(value, str) and step.isdecimal() and int(step) < len(value):
            value = value[int(step)]
        else:
            raise errors.NotFound(f"The value has nothing at {step!r}.")
    return value


def _shown(value: Any, as_text: bool) -> Reply:
    try:
        text = json.dumps(value, default=_plain, allow_nan=False, ensure_ascii=False)
    except (TypeError, ValueError, RecursionError) as error:
        raise errors.BadInput(f"JSON cannot hold this value: {error}") from None
    if as_text and text.startswith('"'):
        text = json.loads(text)
    return Reply(HTTPStatus.OK, text.encode(errors="backslashreplace"), TEXT if as_text else JSON)


def _plain(value: Any) -> Any:
    """One step towards what JSON has."""
    if isinstance(value, date | time):
        return value.isoformat()
    if isinstance(value, Decimal | UUID | PurePath):
        return str(value)
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, Sequence | set | frozenset) and not isinstance(value, bytes | bytearray | memoryview):
        return list(value)
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if type(value).__module__ == "numpy":
        return value.tolist()
    raise errors.BadInput(f"JSON cannot hold a value of type {type(value).__name__}.")


def _text(question: Question) -> str:
    try:
        return question.body.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise errors.BadInput(f"The body is not UTF-8: {error}") from None


def _value(question: Question) -> Any:
    if question.content_type == TEXT:
        return _text(question)
    if question.content_type != JSON:
        raise errors.BadInput(f"Say what the value is, with the Content-Type {JSON} or {TEXT}.")
    try:
        return json.loads(_text(question))
    except (ValueError, RecursionError) as error:
        raise errors.BadInput(f"The body is not JSON: {error}") from None
