"""The program that calls a task's function in another Python. Its one argument is the folder that holds the call.

That Python may be older than ours and have nothing installed, so this uses plain syntax and the standard library.
"""

import importlib
import json
import linecache
import os
import sys
from datetime import datetime
from types import ModuleType
from typing import Any


def _date_parser() -> Any:
    try:
        return importlib.import_module("pendulum").parse
    except ImportError:
        return datetime.fromisoformat


def _load_function(call: Any) -> Any:
    source, filename = call["source"], "<task " + call["name"] + ">"
    if "airflow" in source:
        try:  # noqa: SIM105
            importlib.import_module("rayflow.airflow_names").install()
        except ImportError:
            pass  # The environment may have Airflow itself, and if not, the function's own import will say so.
    linecache.cache[filename] = (len(source), None, source.splitlines(True), filename)  # For tracebacks.
    module = sys.modules["__main__"] = ModuleType("__main__")
    vars(module)["virtualenv_string_args"] = call["string_args"]
    exec(compile(source, filename, "exec"), vars(module))
    return getattr(module, call["name"])


def main(folder: str) -> None:
    with open(os.path.join(folder, "call.json"), encoding="utf-8") as text:
        call = json.load(text)
    sys.path.extend(call["folders"])
    serializer = importlib.import_module(call["serializer"])
    with open(os.path.join(folder, "arguments"), "rb") as stored:
        args, kwargs = serializer.load(stored)
    if call["dates"]:
        parse = _date_parser()
        kwargs.update({name: parse(text) for name, text in call["dates"].items()})
    result = _load_function(call)(*args, **kwargs)
    if hasattr(result, "__await__"):
        result = importlib.import_module("asyncio").run(result)
    data = serializer.dumps(result, protocol=4)
    with open(os.path.join(folder, "result"), "wb") as out:
        out.write(data)


if __name__ == "__main__":
    _self = sys.modules[__name__]  # Keeps our globals alive once the function's module has taken our name.
    main(sys.argv[1])
