"""What a user's extractor reads at run time from globals, closures, classes and modules.

A script may set any of it after the import. The cache key holds the driver's values, and so each worker takes them.
"""

import dis
import inspect
import pickle
import sys
import uuid
from argparse import Namespace
from collections import deque
from collections.abc import Collection, Iterator
from contextlib import suppress
from functools import cached_property, partial
from importlib import import_module
from pathlib import Path
from types import FunctionType, ModuleType, SimpleNamespace
from typing import Any, NamedTuple

from prep.core.errors import PrepError
from prep.core.redaction import has_secret_name
from prep.core.user_code import DATA, NAMED, attributes, code_within, data_digest
from prep.core.user_modules import is_library

# A larger value goes through a file, and not with every task.
_INLINE_BYTES = 1 << 18
# Steps of a path that are no variables.
_BASE, _TYPE, _IMPORT, _ITEM = "<base>", "<type>", "<import>", "<item>"
_CONTAINERS = (dict, list, tuple, partial)
# Python, pydantic and prep keep their own state on a class under these prefixes.
_BOOKKEEPING = ("__", "_abc", "model_", "source_digests")


class Variable(NamedTuple):
    path: tuple[str, ...]
    """The names that lead to it from the extractor's class."""
    value: Any
    is_script_definition: bool
    """A function or class that stands where the script defines it. A worker has its own copy of the script."""


class Packed(NamedTuple):
    """A variable on its way to a worker."""

    path: tuple[str, ...]
    digest: str
    pickled: bytes | Path | None


def _unwrapped(value: Any) -> Any:
    value = value.fget if isinstance(value, property) else value.func if isinstance(value, cached_property) else value
    value = value.__func__ if isinstance(value, classmethod | staticmethod) else value
    is_wrapper = callable(value) and not isinstance(value, type) and "__wrapped__" in getattr(value, "__dict__", ())
    return inspect.unwrap(value) if is_wrapper else value


def _cells(function: FunctionType) -> dict[str, Any]:
    return dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))


def _code_held(container: Any) -> list[Any]:
    """The functions and classes within a container at any depth, and the classes of its other items."""
    found, seen, waiting = {}, set(), [container]
    while waiting:
        item = waiting.pop()
        if not isinstance(item, _CONTAINERS):
            code = item if isinstance(item, type | FunctionType) else type(item)
            found[id(code)] = code
        elif id(item) not in seen:
            seen.add(id(item))
            if isinstance(item, partial):
                waiting += item.func, item.args, item.keywords
            else:
                waiting += item.values() if isinstance(item, dict) else item
    return list(found.values())


def _members(holder: Any) -> dict[str, Any]:
    """All that a function, class, module or object refers to, by name."""
    if isinstance(holder, FunctionType):
        members = {}
        for step in (step for code in code_within(holder.__code__) for step in dis.get_instructions(code)):
            if step.opname == "LOAD_GLOBAL" and step.argval in holder.__globals__:
                members[step.argval] = holder.__globals__[step.argval]
            elif step.opname == "IMPORT_NAME":
                relative = f"{holder.__globals__.get('__package__')}.{step.argval}".rstrip(".")
                members |= {_IMPORT + name: sys.modules.get(name) for name in (step.argval, relative)}
        return members | {name: cell.cell_contents for name, cell in _cells(holder).items() if cell != type(cell)()}
    if isinstance(holder, type):
        return {**vars(holder), **{f"{_BASE}{at}": base for at, base in enumerate(holder.__bases__)}}
    if isinstance(holder, _CONTAINERS):
        return {f"{_ITEM}{at}": code for at, code in enumerate(_code_held(holder))}
    return {**attributes(holder), _TYPE: type(holder)}


def _assign(holder: Any, name: str, value: Any) -> None:
    if not isinstance(holder, FunctionType):
        (setattr if isinstance(holder, type) else object.__setattr__)(holder, name, value)
    elif name in holder.__code__.co_freevars:
        _cells(holder)[name].cell_contents = value
    else:
        # Not on the module: a spawned script's functions have other globals than its `__main__`.
        holder.__globals__[name] = value


class _Search:
    """Follows names from an extractor's class through the user's code, and stops at libraries."""

    def __init__(self, homes: Collection[str]) -> None:
        self._packages = {"__main__", *(home.partition(".")[0] for home in homes)}
        self._known: dict[str, bool] = {}
        self.mentioned: set[str] = set()
        """The names in the code found so far. Of a module's attributes, only these count."""

    def _is_users_module(self, name: str) -> bool:
        if name not in self._known:
            spec = getattr(sys.modules.get(name), "__spec__", None)
            self._known[name] = str(name).partition(".")[0] in self._packages or bool(spec and not is_library(spec))
        return self._known[name]

    def _is_users(self, value: Any) -> bool:
        if isinstance(value, type | FunctionType):
            return self._is_users_module(value.__module__)
        if isinstance(value, ModuleType):
            return self._is_users_module(value.__name__)
        # Settings count. An object that is built on a library's class, such as a model, does not.
        bases = (base for base in type(value).__mro__ if base.__module__.partition(".")[0] not in ("abc", "typing"))
        return isinstance(value, SimpleNamespace | Namespace) or (
            self._is_users(type(value))
            and all(base is object or base.__module__.startswith("pydantic") or self._is_users(base) for base in bases)
        )

    def variables(self, root: type) -> Iterator[Variable]:
        """Yield the variables that a class can reach, each before those that are reached through it."""
        waiting: deque[tuple[tuple[str, ...], Any]] = deque([((), root)])
        seen = {id(root)}
        while waiting:
            path, holder = waiting.popleft()
            if isinstance(holder, FunctionType):
                for code in code_within(holder.__code__):
                    self.mentioned.update(code.co_names, (text for text in code.co_consts if isinstance(text, str)))
            for name, value in sorted(_members(holder).items()):
                inner = _unwrapped(value)
                is_users = self._is_users(inner)
                if isinstance(holder, ModuleType) and name not in self.mentioned:
                    continue
                if name.startswith(_BOOKKEEPING if isinstance(holder, type) else "__") and not (
                    is_users and isinstance(inner, FunctionType) and not name.startswith("__annotate")
                ):
                    continue
                if name[0] != "<" and (is_users or inner is None or isinstance(inner, (*DATA, *NAMED))):
                    yield Variable((*path, name), value, _is_script_definition(holder, name, inner))
                if (is_users or isinstance(inner, _CONTAINERS)) and id(inner) not in seen:
                    seen.add(id(inner))
                    waiting.append(((*path, name), inner))


def _is_script_definition(holder: Any, name: str, value: Any) -> bool:
    is_definition = isinstance(value, type | FunctionType) and value.__name__ == name
    return is_definition and value.__module__ == "__main__" == getattr(holder, "__module__", None)


def find_variables(kind: type, own_classes: Collection[type]) -> list[Variable]:
    """The values that a class's code can reach. The packages of `own_classes` count even if installed."""
    search = _Search([own.__module__ for own in own_classes])
    while True:
        known = len(search.mentioned)
        found = list(search.variables(kind))
        if len(search.mentioned) == known:
            return found


def variables_digest(variables: list[Variable], kind: type) -> str:
    """Hash the variables' values. A new token is no change, and neither is a `None` that gave way to a loaded model."""
    keyed = [
        (path, _unwrapped(value)) for path, value, _ in variables if value is not None and not has_secret_name(path[-1])
    ]
    return data_digest(keyed, sys.modules.get(kind.__module__))


def pack(variable: Variable, scratch: Path) -> Packed:
    """Pickle a variable for the workers. A large one goes to `scratch`, a folder that every worker sees."""
    import cloudpickle

    path, value, is_script_definition = variable
    digest, pickled = data_digest(_unwrapped(value)), None
    if not is_script_definition:
        # Pickling can raise anything, and matters only where a worker has another value.
        with suppress(Exception):
            pickled = cloudpickle.dumps(value)
    if pickled and len(pickled) > _INLINE_BYTES:
        (file := scratch / f"{uuid.uuid4().hex}.pickle").write_bytes(pickled)
        return Packed(path, digest, file)
    return Packed(path, digest, pickled)


def adopt(kind: type, variables: list[Packed]) -> None:
    """In a worker, give each variable the driver's value, where it has another."""
    holders: dict[tuple[str, ...], Any] = {(): kind}

    def holder_at(path: tuple[str, ...]) -> Any:
        if path not in holders:
            above, name = holder_at(path[:-1]), path[-1]
            is_import = name.startswith(_IMPORT)
            holders[path] = import_module(name[len(_IMPORT) :]) if is_import else _unwrapped(_members(above)[name])
        return holders[path]

    for path, digest, pickled in variables:
        holder, name = holder_at(path[:-1]), path[-1]
        members = _members(holder)
        if name in members and data_digest(_unwrapped(members[name])) == digest:
            continue
        if pickled is None:
            raise PrepError(
                f"{kind.__name__} uses `{name}`, which was set at run time and cannot be sent to a worker. "
                "Define it at the top level of its file, or in `setup`."
            )
        _assign(holder, name, pickle.loads(pickled.read_bytes() if isinstance(pickled, Path) else pickled))
