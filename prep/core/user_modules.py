"""Importing users' own modules, so that each pipeline runs the code beside it, as that code is now.

Python imports a name once in a process. A script or notebook would otherwise give a second pipeline the first one's
`my_stages`, and would go on running a file after it was edited.
"""

import site
import sys
import sysconfig
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cache
from importlib import import_module, invalidate_caches
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from types import CodeType, ModuleType

from prep.core.arrow_start import let_arrow_see_pandas


@cache
def _library_folders() -> list[Path]:
    folders = [sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages()]
    return [Path(folder).resolve() for folder in folders] + [Path(__file__).parents[1].resolve()]


def is_library(spec: ModuleSpec) -> bool:
    """Whether a module came with Python, with prep or from an installer, and so is not edited."""
    places = [spec.origin] if spec.has_location else spec.submodule_search_locations or ()
    paths = [Path(place or "").resolve() for place in places]
    return all(any(map(path.is_relative_to, _library_folders())) or "site-packages" in path.parts for path in paths)


def _content(path: str) -> bytes | None:
    with suppress(OSError):
        return Path(path).read_bytes()
    return None


class _FreshLoader(SourceFileLoader):
    """Compiles the source itself: a .pyc passes for current after an edit in the same second that keeps the size."""

    def get_code(self, fullname: str) -> CodeType:
        source = _FINDER.sources[self.path] = self.get_data(self.path)
        return self.source_to_code(source, self.path)


class _Finder:
    """Finds modules in the current pipeline's folders: after libraries, but before the calling script's folder."""

    def __init__(self) -> None:
        self.folders: list[str] = []
        self.added_to_path: list[str] = []
        self.sources: dict[str, bytes] = {}
        """What each file of a pipeline's code held when it was imported."""
        self.is_active = False
        """Only then are imports a pipeline's. The caller's own modules are neither redirected nor forgotten."""

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        top = self.top_level(name.partition(".")[0])
        spec = top if top is None or path is None else PathFinder.find_spec(name, path)
        if not spec or not (self.is_active or spec.origin in self.sources):
            return None
        if spec.origin and isinstance(spec.loader, SourceFileLoader):
            spec.loader = _FreshLoader(name, spec.origin)
        return spec

    def top_level(self, name: str) -> ModuleSpec | None:
        if name == "prep" or name in sys.stdlib_module_names or not (ours := PathFinder.find_spec(name, self.folders)):
            return None
        other = PathFinder.find_spec(name, [entry for entry in sys.path if entry not in self.folders])
        # A folder with no __init__.py may be the corpus, so any real module of its name wins.
        if is_library(ours) or (other and (is_library(other) or (other.origin and not ours.origin))):
            return None
        return ours


_FINDER = _Finder()


def read_watched(path: str) -> bytes:
    """Read a module that may be imported only later. An edit to it makes the next pipeline import all afresh."""
    source = Path(path).read_bytes()
    return _FINDER.sources.setdefault(path, source) if _FINDER.is_active else source


def own_sources() -> Mapping[str, bytes]:
    """The users' modules that are in use: what each file held when it was imported."""
    return _FINDER.sources


def own_folders() -> list[str]:
    """The folders that users' modules are imported from, for a worker that starts afresh."""
    return _FINDER.folders


def use_folders(folders: Sequence[str]) -> None:
    """Look for users' modules in these folders from now on, and forget those that came from others or were edited."""
    invalidate_caches()
    _FINDER.is_active = bool(folders)
    if _FINDER not in sys.meta_path:
        sys.meta_path.insert(sys.meta_path.index(PathFinder), _FINDER)
    earlier, _FINDER.folders = _FINDER.folders, list(folders)
    sys.path[:] = [entry for entry in sys.path if entry not in _FINDER.added_to_path]
    _FINDER.added_to_path = [folder for folder in dict.fromkeys(folders) if folder not in sys.path]
    sys.path += _FINDER.added_to_path
    loaded = {name: spec for name, module in list(sys.modules.items()) if (spec := _spec_of(module))}
    stale = {name for name, spec in loaded.items() if "." not in name and _is_shadowed(name, spec)}
    files = set()
    if stale or any(_content(path) != was for path, was in _FINDER.sources.items()):
        # All of them, since one that is unchanged may hold names from one that is not.
        files = set(_FINDER.sources)
    elif earlier != _FINDER.folders:
        files = {path for path in _FINDER.sources if any(map(Path(path).is_relative_to, earlier))}
    stale |= {name for name, spec in loaded.items() if spec.origin in files}
    _FINDER.sources = {path: source for path, source in _FINDER.sources.items() if path not in files}
    for name in loaded:
        if any(name == old or name.startswith(f"{old}.") for old in stale):
            del sys.modules[name]
            parent, _, leaf = name.rpartition(".")
            getattr(sys.modules.get(parent), "__dict__", {}).pop(leaf, None)


def _spec_of(module: object) -> ModuleSpec | None:
    """A module's spec, read without attribute access, which would import a lazy module."""
    # Not by attribute, which would wake a lazy module.
    is_module = issubclass(type(module), ModuleType)
    return object.__getattribute__(module, "__dict__").get("__spec__") if is_module else None


def _is_shadowed(name: str, spec: ModuleSpec) -> bool:
    """Whether the caller imported a module of this name from another place than the pipeline's folders."""
    ours = None if name in ("__main__", "__mp_main__") else _FINDER.top_level(name)
    if not ours or not ours.origin or is_library(spec):
        return False
    return Path(ours.origin).resolve() != Path(spec.origin or "").resolve()


def import_own(name: str, folder: Path) -> ModuleType:
    """Import a module from beside a pipeline file, or else from the working directory or wherever Python finds it."""
    let_arrow_see_pandas()
    use_folders([str(folder), str(Path.cwd())])
    try:
        return _import(name, folder / f"{name}.py")
    finally:
        _FINDER.is_active = False


def _import(name: str, beside: Path) -> ModuleType:
    module = import_module(name)
    found = getattr(module, "__file__", None) or "a part of Python"
    if name != "__main__" and beside.is_file() and _content(found) != beside.read_bytes():
        raise ImportError(f"{beside} has the same name as {found}, so rename it")
    if _FINDER.top_level(name.partition(".")[0]) and Path(found).is_file():
        # The caller may have imported it first.
        read_watched(found)
    return module
