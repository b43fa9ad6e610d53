"""A draft is a version's files, or those of them that are to change, gathered aside."""

import json
import os
from collections.abc import Collection, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import pyarrow as pa
import xxhash

from prep.core import spill
from prep.io.outputs import checksum
from prep.store import versions
from prep.store.disk import copy_access, link_or_copy, named_by_checksum, replace_bytes, sync, sync_all, unique_name
from prep.store.tables import write_table
from prep.store.version_info import Files, VersionInfo


def render_manifest(info: VersionInfo) -> bytes:
    """Serialise version.json, with a checksum of itself as it reads without one."""

    def render(fields: Mapping[str, Any]) -> bytes:
        return (json.dumps(fields, indent=2, ensure_ascii=False) + "\n").encode(errors="backslashreplace")

    fields = {key: value for key, value in info.items() if key != "checksum"}
    return render({**fields, "checksum": xxhash.xxh3_128_hexdigest(render(fields))})


class Draft:
    """A folder in scratch that becomes a new version, or is moved into an existing one."""

    def __init__(self, scratch: Path) -> None:
        self._scratch = scratch
        self.folder = scratch / unique_name()
        self.folder.mkdir()
        self._packs: Files = {}
        self._pack_folders: set[Path] = set()

    def path(self, name: str) -> Path:
        """The path at which to write one of its files. The folders on the way are made."""
        (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        return self.folder / name

    def add_index(self, split: str, rows: pa.Table) -> None:
        rows = rows.replace_schema_metadata()
        batches = (part.combine_chunks() for part in spill.slices(rows) if len(part))
        write_table(self.path(versions.index_name(split)), rows.schema, batches)

    def add_packs(self, names: Collection[str], packs: Path, inside: bool = False) -> None:
        """List these packs of the store. A version of format 1 also has them `inside` its folder."""
        for name in names:
            listed = f"{versions.PACKS}/{name}"
            self._packs[listed] = [{"bytes": (packs / name).stat().st_size, "xxh3": name.partition(".")[0]}]
            if inside:
                link_or_copy(packs / name, self.path(listed))
            self._pack_folders.add(packs)

    def _sync(self) -> None:
        """Put every file on disk, and the names of the packs."""
        sync_all([*self._pack_folders, self.folder, *self.folder.rglob("*")])

    def _files(self) -> Files:
        files = dict(self._packs)
        for path in self.folder.rglob("*"):
            if path.is_file() and (name := path.relative_to(self.folder).as_posix()) not in files:
                files[name] = [{"bytes": path.stat().st_size, "xxh3": checksum(path)}]
        return dict(sorted(files.items()))

    def commit(self, folder: Path, info: VersionInfo) -> None:
        """Publish the draft as a new version, in one rename."""
        self.path(versions.MANIFEST).write_bytes(render_manifest({**info, "files": self._files()}))
        self._sync()
        self.folder.rename(folder)
        sync(folder.parent)

    def amend(self, folder: Path, info: VersionInfo, old: Files, kept: Collection[str]) -> None:
        """Put these files into an existing version, which then has them and the `kept` ones of its `old` files.

        It is whole and verifies after every step: a file is listed only while it is there, and in both its
        states while it is replaced.
        """
        self._sync()
        new = self._files()

        def move_in(names: Collection[str]) -> None:
            names = [name for name in names if (self.folder / name).exists()]
            for name in names:
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                if name not in self._packs:
                    copy_access(folder / name, self.folder / name)
                os.replace(self.folder / name, folder / name)
            for parent in {(folder / name).parent for name in names}:
                sync(parent)

        def record(files: Files) -> None:
            listed: VersionInfo = {**info, "files": dict(sorted(files.items()))}
            replace_bytes(folder / versions.MANIFEST, render_manifest(listed), self._scratch)
            sync(folder)

        changing = [name for name in new if name in old and new[name] != old[name]]
        move_in([name for name in new if name not in changing])
        if changing:
            record(old | new | {name: old[name] + new[name] for name in changing})
            move_in(changing)
        final = {name: old[name] for name in kept} | new
        record(final)
        for pack in named_by_checksum(folder / versions.PACKS):
            if info["format"] > 1 or f"{versions.PACKS}/{pack.name}" not in final:
                pack.unlink()
        with suppress(OSError):
            (folder / versions.PACKS).rmdir()
