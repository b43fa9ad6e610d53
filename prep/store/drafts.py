"""A draft is a version's files, or those of them that are to change, gathered aside."""

import json
import os
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import pyarrow as pa
import xxhash

from prep.io.outputs import checksum
from prep.store import versions
from prep.store.disk import named_by_checksum, replace_bytes, sync, unique_name
from prep.store.packs import link_pack
from prep.store.tables import write_table
from prep.store.version_info import Files, VersionInfo

# Few batches open fast; bounded ones keep `take` and 32-bit offsets in check.
BATCH_ROWS = 1 << 16


def render_manifest(info: VersionInfo) -> bytes:
    """version.json, with a checksum of itself as it reads without one."""

    def render(fields: Mapping[str, Any]) -> bytes:
        return (json.dumps(fields, indent=2, ensure_ascii=False) + "\n").encode(errors="backslashreplace")

    fields = {key: value for key, value in info.items() if key != "checksum"}
    return render({**fields, "checksum": xxhash.xxh3_128_hexdigest(render(fields))})


class Draft:
    def __init__(self, scratch: Path) -> None:
        self._scratch = scratch
        self.folder = scratch / unique_name()
        self.folder.mkdir()

    def path(self, name: str) -> Path:
        (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        return self.folder / name

    def add_index(self, split: str, rows: pa.Table) -> None:
        rows = rows.replace_schema_metadata()
        batches = (rows.slice(start, BATCH_ROWS).combine_chunks() for start in range(0, len(rows), BATCH_ROWS))
        write_table(self.path(f"{versions.SPLITS}/{split}/{versions.INDEX}"), rows.schema, batches)

    def add_packs(self, names: Collection[str], packs: Path) -> None:
        for name in names:
            link_pack(packs / name, self.path(f"{versions.PACKS}/{name}"))

    def _seal(self) -> Files:
        """Put every file on disk, and list them."""
        files: Files = {}
        for path in sorted(self.folder.rglob("*")):
            # A linked pack was synced when the cache took it.
            if path.is_dir() or path.stat().st_nlink == 1:
                sync(path)
            if path.is_file():
                digest = path.stem if path.parent == self.folder / versions.PACKS else checksum(path)
                files[path.relative_to(self.folder).as_posix()] = [{"bytes": path.stat().st_size, "xxh3": digest}]
        return files

    def commit(self, folder: Path, info: VersionInfo) -> None:
        """Appear as a new version, in one rename."""
        replace_bytes(self.folder / versions.MANIFEST, render_manifest({**info, "files": self._seal()}), self._scratch)
        sync(self.folder)
        self.folder.rename(folder)
        sync(folder.parent)

    def amend(self, folder: Path, info: VersionInfo, old: Files, kept: Collection[str]) -> None:
        """Put these files into an existing version, which then has them and the `kept` ones of its `old` files.

        It is whole and verifies after every step: a file is listed only while it is there, and in both its
        states while it is replaced.
        """
        new = self._seal()

        def move_in(names: Collection[str]) -> None:
            for name in names:
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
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
            if f"{versions.PACKS}/{pack.name}" not in final:
                pack.unlink()
