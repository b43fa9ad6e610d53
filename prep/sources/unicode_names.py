"""File names in either Unicode form. macOS writes "é" as two characters (NFD), and a keyboard as one (NFC)."""

import unicodedata
from collections.abc import Callable
from contextlib import suppress
from functools import cache

import pyarrow as pa
import pyarrow.compute as pc

from prep.io.paths import names_in
from prep.io.remote.client import Refused
from prep.sources.tabular.tables import Column, positions, replaced


def nfc(text: str) -> str:
    return unicodedata.normalize("NFC", text)


def _beyond_ascii(column: Column, change: Callable[[str], str]) -> Column:
    """Apply `change` to each distinct value that is not ASCII."""
    rows = positions(pc.invert(pc.string_is_ascii(column)))
    if not len(rows):
        return column
    values = column.take(rows).to_pylist()
    changed = {value: new for value in set(values) if (new := change(value)) != value}
    return replaced(column, rows, [changed.get(value, value) for value in values]) if changed else column


def in_nfc(column: Column) -> Column:
    return _beyond_ascii(column, nfc)


class Speller:
    """Finds the Unicode form that paths have on disk. It lists a folder once, and only for a name with two forms."""

    def __init__(self) -> None:
        self._names = cache(self._list)
        self._folder = cache(self.path)

    @staticmethod
    def _list(folder: str) -> dict[str, str]:
        """Each name by its NFC form and, which wins, by itself."""
        with suppress(OSError, ValueError, Refused):
            names = sorted(name for name in names_in(folder or "/") if not name.isascii())
            return {nfc(name): name for name in names} | {name: name for name in names}
        return {}

    def path(self, written: str) -> str:
        """The path of the file that is there, or else the path as written."""
        folder, slash, name = written.rpartition("/")
        if written.isascii() or not slash or folder.endswith(":/"):
            return written
        folder = self._folder(folder)
        if not name.isascii() and nfc(name) != unicodedata.normalize("NFD", name):
            names = self._names(folder)
            name = names.get(name) or names.get(nfc(name), name)
        return f"{folder}/{name}"

    def paths(self, files: Column) -> Column:
        if pc.all(pc.string_is_ascii(files), min_count=0).as_py():
            return files
        # Where only folders have such names, as under /home/josé, no row goes through Python.
        parts = pc.split_pattern(files, "/", max_splits=1, reverse=True)
        folders, leaves = pc.list_element(parts, 0), pc.list_element(parts, 1)
        if not pc.all(pc.string_is_ascii(leaves)).as_py():
            return _beyond_ascii(files, self.path)
        distinct = pc.unique(folders).drop_null()
        found = pa.array(map(self._folder, distinct.to_pylist()), pa.string())
        return pc.binary_join_element_wise(found.take(pc.index_in(folders, distinct)), leaves, "/")


def on_disk(path: str) -> str:
    """Return the path in the Unicode form that it has on disk."""
    return path if path.isascii() else Speller().path(path)
