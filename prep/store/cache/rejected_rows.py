"""The text of a version's rejected rows, and where their media lies, for `prep explore`.

A version is handed to others, and must not give away rows that it left out. So this is `cache/rejected/NAME/ID.arrow`,
which is never pushed, which gc deletes, and which each run writes again. It has a row for each line of rejected.jsonl.
"""

import shutil
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import pyarrow as pa

from prep.store.disk import make_folder, unique_name
from prep.store.refs import Refs
from prep.store.tables import map_table, write_table
from prep.store.versions import Version

_FOLDER = "cache/rejected"


def _path(refs: Refs, version_id: str) -> Path:
    return refs.store / _FOLDER / refs.name / f"{version_id}.arrow"


def note_rejected(refs: Refs, version_id: str, schema: pa.Schema, parts: Iterable[pa.Table], scratch: Path) -> None:
    """Save a version's rejected rows.

    The version is published by now, so a full disk or another user's folder fails nothing.
    """
    path = _path(refs, version_id)
    with suppress(OSError):
        for folder in (path.parent.parent, path.parent):
            make_folder(folder)
        write_table(temporary := scratch / unique_name(), schema, parts)
        temporary.replace(path)


def read_rejected(version: Version) -> pa.Table | None:
    """Map a version's rejected rows. Returns None if the file is absent or damaged."""
    if refs := Refs.holding(version.path):
        with suppress(OSError, pa.ArrowException):
            (table := map_table(_path(refs, version.id))).validate(full=True)
            if len(table) == sum(split["rejected"] for split in version.splits.values()):
                return table
    return None


def forget_rejected(store: Path) -> list[Path]:
    """Delete the rejected rows of every version. Returns the folders that only another user may delete."""
    shutil.rmtree(store / _FOLDER, ignore_errors=True)
    return list((store / _FOLDER).glob("*"))
