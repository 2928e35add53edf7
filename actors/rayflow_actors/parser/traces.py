"""Whether an import has left its process as good as new, so that the next file of a backlog can do without a fork.

A fork costs several times as much as importing a small file. Nothing is put back but the folder's own modules: a file
that imports a library, looks something up or changes the process is the last in it.
"""

import decimal
import random
import sys
from types import ModuleType

from rayflow.airflow_names.finder import AirflowModule
from rayflow.runtime.leftovers import Leftovers
from rayflow.runtime.patches import Patches
from rayflow.runtime.process import ProcessState
from rayflow.runtime.usercode import UserCode
from rayflow.sdk.masking import known_secrets

_HARMLESS = sys.stdlib_module_names | {"rayflow"}


class Traces:
    """Watches from its creation until `wipe`."""

    def __init__(self, folder: str) -> None:
        if folder not in sys.path:
            sys.path.append(folder)
        self._code = UserCode(folder)
        self._code.install()
        self._modules, self._rest = dict(sys.modules), _rest()
        self._leftovers, self._state = Leftovers(), ProcessState(every_logger=True)
        self._patches = Patches(self._code)

    def wipe(self) -> bool:
        """Tell whether no trace is left."""
        if self._patches.finish() or self._state.changes() or _rest() != self._rest:
            return False
        self._code.adopt_imports()
        for name in self._code.modules:
            del sys.modules[name]
        if not self._modules.items() <= sys.modules.items():
            return False
        new = sys.modules.keys() - self._modules.keys()
        random.seed()
        return all(_is_harmless(name, sys.modules[name]) for name in new) and not self._leftovers.any(
            self._code, starts_threads=True
        )


def _is_harmless(name: str, module: ModuleType) -> bool:
    return name.partition(".")[0] in _HARMLESS or type(module) is AirflowModule


def _rest() -> tuple[object, ...]:
    return sys.meta_path[:], sys.path_hooks[:], known_secrets(), repr(decimal.getcontext())
