"""Hashes of the code and files behind a user's extractor, so that editing them never serves the old results."""

import ast
import inspect
import os
import re
import sys
from argparse import Namespace
from collections.abc import Collection, Iterator, Sequence
from dataclasses import is_dataclass
from enum import Enum
from functools import cache, partial
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import find_spec, resolve_name
from pathlib import Path
from types import BuiltinFunctionType, CodeType, FunctionType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np
import xxhash

from prep.core.digests import content_digest
from prep.core.errors import PrepError
from prep.core.redaction import has_secret_name
from prep.core.user_modules import is_library, read_watched

_DEFINITIONS = (ast.ClassDef, ast.FunctionDef, ast.AsyncFunctionDef)
_SCALARS = (str, bytes, int, float, complex, range, Path, Enum, np.generic)
DATA = (*_SCALARS, tuple, list, dict, set, frozenset, np.ndarray, re.Pattern, partial)
NAMED = (type, FunctionType, BuiltinFunctionType, np.ufunc, ModuleType)
# With these, code can reach a definition that it does not name.
_REFLECTION = {"globals", "locals", "vars", "eval", "exec", "modules", "__globals__", "__subclasses__", "getmembers"}


def source_digest(kind: type) -> str | None:
    """Hash a class's module and the user's modules that it imports. None if it has no source, as in a notebook.

    Comments do not count, nor do the functions and stages in its own file that the class cannot reach.
    """
    module = sys.modules.get(kind.__module__)
    try:
        body = ast.parse(inspect.getsource(module)).body  # type: ignore[arg-type]
    except (OSError, TypeError, SyntaxError):
        return None
    assert module is not None
    used = _reachable(body, kind.__qualname__.partition(".")[0], vars(module))
    parts = [ast.unparse(node) for node in used]
    # A constant may come from the environment or a settings file. Moving the project, or a new token, is no edit.
    names = sorted(_names([node for node in used if isinstance(node, _DEFINITIONS)]) & vars(module).keys())
    constants = [vars(module)[name] for name in names if not name.startswith("__") and not has_secret_name(name)]
    parts.append(data_digest(constants, module))
    parts += _imported_sources(used, module)
    return xxhash.xxh3_64_hexdigest("\n".join(parts).encode(errors="backslashreplace"))


def data_digest(values: Any, module: ModuleType | None = None) -> str:
    """Hash plain data and functions. The folder of `module` does not count, so that a project can move."""
    folder = os.path.dirname(getattr(module, "__file__", None) or "")
    text = repr(_describe(values, None, set())).replace(folder or "\0", "")
    return xxhash.xxh3_64_hexdigest(text.encode(errors="backslashreplace"))


def bytecode_digest(kind: type) -> str:
    """Hash a class that has no source file, with the functions and values that it names, as they are now."""
    return xxhash.xxh3_64_hexdigest(ascii(_describe(kind, kind.__module__, set())).encode())


def _names(statements: list[Any]) -> set[str]:
    """Identifiers, attributes and strings, any of which may be the name of a definition."""
    nodes = (node for statement in statements for node in ast.walk(statement))
    found = (getattr(node, field, None) for node in nodes for field in ("id", "attr", "value"))
    return {name for name in found if isinstance(name, str)}


def _reachable(body: list[ast.stmt], root: str, namespace: dict[str, Any]) -> list[ast.stmt]:
    unused: list[Any] = [node for node in body if _is_inert(node, namespace)]
    used = [node for node in body if node not in unused]
    while True:
        names = _names(used) | {root}
        reached = [node for node in unused if node.name in names or names & _REFLECTION]
        if not reached:
            return used
        used += reached
        unused = [node for node in unused if node not in reached]


def _is_inert(node: ast.stmt, namespace: dict[str, Any]) -> bool:
    """Whether a definition does nothing until it is named. A decorator or a user's base class may register it."""
    if not isinstance(node, _DEFINITIONS) or node.decorator_list:
        return False
    if not isinstance(node, ast.ClassDef):
        return True
    roots = (namespace.get(ast.unparse(base).partition(".")[0]) for base in node.bases)
    homes = (root.__name__ if isinstance(root, ModuleType) else getattr(root, "__module__", "") for root in roots)
    return not node.keywords and all(home.partition(".")[0] == "prep" for home in homes)


def _imported_sources(statements: list[ast.stmt], module: ModuleType) -> list[str]:
    """The code of every module that these statements import, at any depth, but for other people's libraries."""
    package = module.__name__.partition(".")[0]
    sources: dict[str, str] = {}
    waiting = list(_imports(statements, module.__package__))
    seen = {module.__name__}
    while waiting:
        if (name := waiting.pop()) in seen:
            continue
        seen.add(name)
        spec = _find(name, package)
        if spec and spec.origin and spec.origin.endswith(".py"):
            try:
                tree = ast.parse(read_watched(spec.origin))
            except (OSError, SyntaxError, ValueError):
                # It fails just so when it is imported, if it ever is.
                continue
            sources[name] = ast.unparse(tree)
            waiting += _imports(tree.body, spec.parent)
    return [f"{name}\n{sources[name]}" for name in sorted(sources)]


def _imports(statements: list[ast.stmt], package: str | None) -> Iterator[str]:
    """Each name that may be an imported module, with its parents."""
    for node in (node for statement in statements for node in ast.walk(statement)):
        names = []
        if isinstance(node, ast.Import):
            names = [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom) and (package or not node.level):
            try:
                parent = resolve_name("." * node.level + (node.module or ""), package)
            except ImportError:
                continue
            names = [f"{parent}.{alias.name}" for alias in node.names]
        elif isinstance(node, ast.Call) and ast.unparse(node.func).endswith(("import_module", "__import__")):
            names = [str(first.value) for first in node.args[:1] if isinstance(first, ast.Constant)]
        for parts in (name.split(".") for name in names):
            yield from (".".join(parts[:count]) for count in range(1, len(parts) + 1))


def _find(name: str, own_package: str) -> ModuleSpec | None:
    """Where a user's module is, without running it or its parents."""
    parent, _, _ = name.rpartition(".")
    try:
        if not parent:
            spec = find_spec(name)
            return spec if spec and (name == own_package or not is_library(spec)) else None
        above = _find(parent, own_package)
        if not above or not above.submodule_search_locations:
            return None
        spec = PathFinder.find_spec(name.rpartition(".")[2], list(above.submodule_search_locations))
    except (ImportError, ValueError):
        return None
    if spec:
        spec.name = name
    return spec


def _describe(value: Any, home: str | None, seen: set[int]) -> Any:
    """Plain data as it is, and the code of the module `home` as bytecode. Other objects count by their type."""
    if value is None or isinstance(value, _SCALARS):
        return value.name if isinstance(value, Enum) else value
    if id(value) in seen:
        return "..."
    seen = seen | {id(value)}
    parts: Any = ()
    if isinstance(value, np.ndarray) and not value.dtype.hasobject:
        return str(value.dtype), value.shape, xxhash.xxh3_64_hexdigest(value.tobytes())
    if isinstance(value, set | frozenset):
        return sorted(repr(_describe(item, home, seen)) for item in value)
    if isinstance(value, dict | list | tuple):
        parts = value.items() if isinstance(value, dict) else value
    elif isinstance(value, CodeType):
        parts = value.co_code, value.co_consts, value.co_names
    elif isinstance(value, re.Pattern):
        parts = value.pattern, value.flags
    elif isinstance(value, partial):
        parts = value.func, value.args, value.keywords
    elif home is None:
        if isinstance(value, FunctionType):
            parts = value.__code__, value.__defaults__, value.__kwdefaults__
        elif isinstance(value, NAMED):
            parts = [value.__name__]
        elif isinstance(value, SimpleNamespace | Namespace) or is_dataclass(value):
            parts = attributes(value).items()
        elif len(seen) > 1 and _is_users_own(type(value)):
            # Within a list or a dict, its attributes are no variables of their own.
            held = attributes(value).items()
            parts = [(name, item) for name, item in held if _is_keyed(item) and not has_secret_name(name)]
    elif isinstance(value, property):
        parts = [value.fget]
    elif isinstance(value, FunctionType) and value.__module__ == home:
        names = (name for code in code_within(value.__code__) for name in code.co_names)
        named = {name: value.__globals__[name] for name in names if name in value.__globals__}
        cells = [cell.cell_contents for cell in value.__closure__ or () if cell != type(cell)()]
        parts = value.__code__, value.__defaults__, value.__kwdefaults__, named, cells
    elif isinstance(value, type) and value.__module__ == home:
        members = {
            name: item for name, item in vars(value).items() if isinstance(item, FunctionType) or name[:2] != "__"
        }
        parts = value.__bases__, members
    elif isinstance(value, staticmethod | classmethod):
        parts = [value.__func__]
    elif not isinstance(value, type | ModuleType):
        own = getattr(value, "__dict__", {})
        parts = (type(value), own) if type(value).__module__ == home else [own.get("__wrapped__")]
    return type(value).__name__, [_describe(part, home, seen) for part in parts]


def attributes(value: Any) -> dict[str, Any]:
    slots = (name for kind in type(value).__mro__ for name in vars(kind).get("__slots__", ()))
    held = {name: getattr(value, name) for name in slots if not name.startswith("__") and hasattr(value, name)}
    return held | getattr(value, "__dict__", {})


def _is_keyed(value: Any) -> bool:
    return isinstance(value, (*DATA, *NAMED)) or _is_users_own(type(value))


def _is_users_own(kind: type) -> bool:
    """A class of the user's that is built on no library's class, such as a model's. Settings may use pydantic."""
    modules = {base.__module__ for base in kind.__mro__[1:-1]} - {"abc", "typing", "pydantic.main"} | {kind.__module__}
    return all(map(_is_users_module, modules))


@cache
def _is_users_module(name: str) -> bool:
    spec = getattr(sys.modules.get(name), "__spec__", None)
    return name == "__main__" or bool(spec and not is_library(spec))


def code_within(code: CodeType) -> Iterator[CodeType]:
    """Yield a code object and those nested in it, such as its inner functions'."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from code_within(constant)


def file_digests(value: Any, columns: Collection[str], apart: Collection[Path]) -> list[str]:
    """Hash the files and folders that an extractor's options name, but none within the absolute paths `apart`."""
    if isinstance(value, dict | list | tuple):
        items = value.values() if isinstance(value, dict) else value
        return [digest for item in items for digest in file_digests(item, columns, apart)]
    # A column's name or a separator is no path, though `audio` and `/` are folders.
    if not isinstance(value, Path) and not (isinstance(value, str) and value.strip("./") and value not in columns):
        return []

    def counts(path: Path) -> bool:
        return os.path.isfile(path) and not (apart and any(map(Path(os.path.abspath(path)).is_relative_to, apart)))

    if os.path.isdir(value):
        # It may hold a whole corpus, which would take too long to read.
        return [_stat_signature(path) for path in sorted(Path(value).rglob("*")) if counts(path)]
    return [content_digest([Path(value)])] if counts(Path(value)) else []


def weights_digests(places: Sequence[Path]) -> list[str]:
    """Hash these files and folders by content, so that a touched or copied model is still the same one."""
    digests = []
    try:
        for place in places:
            files = sorted(_model_files(place)) if place.is_dir() else [place]
            digests += [f"{path.relative_to(place).as_posix()!a} {content_digest([path])}" for path in files]
    except OSError as error:
        raise PrepError(f"Cannot read the weights {error.filename}: {error.strerror or error}.") from None
    return digests


def _model_files(folder: Path, above: Collection[Path] = ()) -> Iterator[Path]:
    """Yield a model's files, following links as a loader does. Bytecode from importing its code is left out."""
    if (real := folder.resolve()) in above or folder.name == "__pycache__":
        return
    for path in folder.iterdir():
        if path.is_dir():
            yield from _model_files(path, [*above, real])
        elif path.is_file():
            yield path


def _stat_signature(path: Path) -> str:
    stat = path.stat()
    return f"{path.name!a} {stat.st_size} {stat.st_ctime_ns}"
