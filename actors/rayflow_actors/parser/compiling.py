"""The process that turns documents from HTTP into specs. It imports operators and runs policies, so the API need not.

It reads a request on each line of its input, writes a line for each, and ends with its input.
"""

import gc
import json
import os
import re
from contextlib import suppress

import msgspec

from rayflow import airflow_names, extensions
from rayflow.documents import SENT_ENDING, layouts, reading, schemas
from rayflow.documents.allowance import SECRETS, Allowance, standard_operators
from rayflow.documents.building import build
from rayflow.documents.faults import Faults, InvalidDocument, fault
from rayflow.errors import BadInput
from rayflow.exceptions import DefinitionError
from rayflow.rules.wellformed import check_spec
from rayflow.sdk.compile import to_spec
from rayflow.spec import DagSpec
from rayflow_actors.parser.compiler import MAX_AT_ONCE, Answer, Compile, Compiled, Describe
from rayflow_storage.indexing import check_keys

_FILE = f"{os.devnull}/sent{SENT_ENDING}"  # Nothing can lie beside it.


def _compile(asked: Compile) -> Answer:
    faults, done, allowance = Faults(), [], Allowance(asked.allowed)
    try:
        stream = reading.read(asked.text)
        entries = layouts.entries(stream) if asked.dag_id is None else [layouts.only_entry(stream, asked.dag_id)]
        if not 0 < len(entries) <= MAX_AT_ONCE:
            raise fault((), f"This has {len(entries):,} DAGs, and must have from 1 to {MAX_AT_ONCE:,}.")
        for entry in entries:
            with faults.at(entry.path):
                spec = _spec_of(entry, allowance, asked)
                text = asked.text if asked.dag_id else _text_of(entry, stream)
                done.append(Compiled(text=text, spec=spec.model_dump_json(), spec_digest=spec.digest()))
        faults.check()
    except InvalidDocument as error:
        return Answer(faults=reading.located(error.faults, asked.text).faults)
    return Answer(compiled=done)


def _spec_of(entry: layouts.Entry, allowance: Allowance, asked: Compile) -> DagSpec:
    dag, faults = build(entry, allowance, _FILE, is_sent=True), Faults()
    try:
        if not extensions.apply(dag):
            raise BadInput("A cluster policy leaves this DAG out.")
        spec = to_spec(dag)
    except DefinitionError as error:
        task = re.search(r"[Tt]ask '([\w.-]+)' of DAG", error.message)
        raise fault(dag.paths.get(task[1] if task else "", entry.path), error.message) from None
    for each in spec.tasks:
        path = dag.paths.get(each.task_id, entry.path)
        if each.queue not in asked.queues:
            faults.add((*path, "queue"), f"There is no queue {each.queue!r}. Use: {', '.join(asked.queues)}.")
        for pool in each.pools.keys() & asked.foreign_pools:
            faults.add((*path, "pool"), f"The pool {pool!r} belongs to a team that the DAG is not in.")
    faults.check()
    check_spec(spec)
    check_keys(spec)
    return spec


def _text_of(entry: layouts.Entry, stream: reading.Stream) -> str:
    """One of several is stored by itself, so that it shows nothing of the others."""
    if stream.has_words:
        return reading.to_yaml(entry.config)
    return msgspec.json.format(json.dumps(entry.config, ensure_ascii=False)) + "\n"


def _describe(asked: Describe) -> Answer:
    allowance, found, faults = Allowance(asked.allowed), [], Faults()
    listed = {*filter(allowance.has_operator, standard_operators().values()), *allowance.names} - set(SECRETS)
    for name in [asked.operator] if asked.operator else sorted(listed):
        # The list may also name functions, and what is not installed here.
        with faults.at(("operator",)) if asked.operator else suppress(ImportError, TypeError):
            found.append(schemas.describe_operator(name, allowance.operator(name)))
    return Answer(faults=faults, described={"operators": found, "common_arguments": schemas.common_schema()})


def _answer(asked: Compile | Describe) -> Answer:
    if isinstance(asked, Describe) and asked.allowed is None:
        return Answer(described=schemas.document_schema())
    try:
        extensions.installed()
    except DefinitionError as error:
        return Answer(outage=str(error))
    return _compile(asked) if isinstance(asked, Compile) else _describe(asked)


def main() -> None:
    requests, answers = open(os.dup(0), "rb"), open(os.dup(1), "wb")  # noqa: SIM115
    void = os.open(os.devnull, os.O_RDWR)
    os.dup2(void, 0)
    os.dup2(void, 1)
    airflow_names.install()
    gc.freeze()  # A request makes many objects, and each collection would go through all the modules again.
    gc.set_threshold(20_000)
    decode = msgspec.json.Decoder(Compile | Describe).decode
    with suppress(BrokenPipeError):
        for line in requests:
            answers.write(msgspec.json.encode(_answer(decode(line)), enc_hook=str) + b"\n")
            answers.flush()
    os._exit(0)


if __name__ == "__main__":
    main()
