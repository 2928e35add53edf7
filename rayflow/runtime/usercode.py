"""Which modules are the user's own, and what their bytecode could do."""

import dis
import os
import sys
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise
from types import CodeType, ModuleType
from typing import Any


class UserCode:
    """One execution of a DAG file: its module, and the helper modules that it imported from its folder."""

    def __init__(self, folder: str | None = None) -> None:
        self.folder = folder
        self.modules: dict[str, ModuleType] = {}
        self._newest = ""
        self.followers: dict[type, Any] = {}  # How `Reach` treats each type. Kept here to go with its classes.
        # Classes made inside functions, such as a @dag's, have no path from their module. None marks a shared name.
        self._inner_classes: dict[tuple[str, str], type | None] = {}

    def holds(self, path: object) -> bool:
        return self.folder is not None and isinstance(path, str) and path.startswith(self.folder + os.sep)

    def install(self) -> None:
        sys.modules.update(self.modules)
        self._newest = next(reversed(sys.modules))

    def adopt_imports(self) -> None:
        """Take in our modules from among those that were imported since `install`."""
        if self.folder is None or next(reversed(sys.modules)) == self._newest:
            return
        for name in reversed(list(sys.modules)):
            if name == self._newest:
                return
            module: Any = sys.modules.get(name)
            # Read without `getattr`, which would make a lazy module load itself.
            fields = object.__getattribute__(module, "__dict__") if issubclass(type(module), ModuleType) else {}
            if self.holds(fields.get("__file__") or next(iter(fields.get("__path__") or ()), None)):
                self.modules[name] = module

    def has_helper(self, module: str) -> bool:
        stem = os.path.join(self.folder or "", *module.split("."))
        return self.folder is not None and (os.path.isfile(stem + ".py") or os.path.isdir(stem))

    def defines(self, definition: Any) -> bool:
        return definition.__module__ in self.modules

    def note_class(self, cls: type) -> None:
        key = (cls.__module__, cls.__qualname__)
        if "<locals>" in cls.__qualname__ and self._inner_classes.setdefault(key, cls) is not cls:
            self._inner_classes[key] = None

    def find(self, module: str, qualname: str) -> object | None:
        if "<locals>" in qualname:
            return self._inner_classes.get((module, qualname))
        found: object = self.modules.get(module)
        for name in qualname.split("."):
            found = None if found is None else getattr(found, name, None)
        return found


active = UserCode()  # The one whose modules are in `sys.modules` now.


@dataclass(frozen=True, slots=True)
class Vocabulary:
    """The names in a piece of code and in all that is nested in it."""

    used: frozenset[str]  # Globals, attributes and imported modules.
    assigned: frozenset[str]  # Attributes that it may set or delete on something other than `self`.


_ASSIGNMENTS = frozenset({dis.opmap["STORE_ATTR"], dis.opmap["DELETE_ATTR"]})
_ASSIGNS_BY_TEXT = frozenset({"setattr", "delattr", "__dict__", "vars", "patch"})


@lru_cache(maxsize=4096)
def vocabulary(code: CodeType) -> Vocabulary:
    used = set(code.co_names)
    assigned: set[str] = set()
    if not _ASSIGNMENTS.isdisjoint(code.co_code[::2]):
        steps = pairwise(dis.get_instructions(code))
        assigned = {step.argval for owner, step in steps if step.opcode in _ASSIGNMENTS and owner.argval != "self"}
    if not _ASSIGNS_BY_TEXT.isdisjoint(used):
        paths = [text.split(".") for text in code.co_consts if isinstance(text, str)]
        assigned.update(path[-1] for path in paths if path[-1].isidentifier())
    for nested in code.co_consts:
        if isinstance(nested, CodeType):
            used |= vocabulary(nested).used
            assigned |= vocabulary(nested).assigned
    return Vocabulary(frozenset(used), frozenset(assigned))
