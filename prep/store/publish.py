"""Publishing a version: built aside, then renamed into place."""

import errno
import json
import os
import shutil
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path, PurePosixPath
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from prep import columns
from prep.errors import PrepError
from prep.store import versions
from prep.store.cache import Cache
from prep.store.disk import replace_bytes, sync, unique_name, write_table
from prep.store.identity import version_id
from prep.store.references import reference_columns
from prep.store.versions import Shelf, Version

# Few batches open fast; bounded ones keep `take` and 32-bit offsets in check.
_BATCH_ROWS = 1 << 16
_OWN_NAMES = (versions.MANIFEST, versions.REJECTED, versions.SPLITS, versions.PACKS)


def publish(
    shelf: Shelf,
    cache: Cache,
    rows: pa.Table,
    rejected: pa.Table,
    files: Mapping[str, bytes],
    info: Mapping[str, Any],
    preview: bool,
) -> tuple[Version, bool]:
    """The version, and whether it is new."""
    identity = version_id(rows, rejected, files)
    final = shelf.folder / identity
    shelf.folder.mkdir(parents=True, exist_ok=True)
    marker = shelf.folder / (identity + versions.PREVIEW_SUFFIX)
    rejected_lines = _json_lines(rejected)

    is_new = not _is_whole(final)
    if is_new:
        draft = cache.scratch / unique_name()
        _write_splits(draft / versions.SPLITS, rows, list(info["splits"]))
        _link_packs(draft / versions.PACKS, rows, cache.packs)
        _write_artefacts(draft, files)
        _finish(draft, rejected_lines, {"format": versions.FORMAT, "name": shelf.name, "id": identity, **info})
        if preview and not final.exists():
            marker.touch()
        _move_into_place(draft, final, cache.scratch)
    elif (final / versions.REJECTED).read_bytes() != rejected_lines:
        # The same rows were rejected, but their files or lines have moved.
        replace_bytes(final / versions.REJECTED, rejected_lines, cache.scratch)

    if not preview:
        marker.unlink(missing_ok=True)
        if shelf.latest_id() != identity:
            replace_bytes(shelf.folder / versions.LATEST, f"{identity}\n".encode(), cache.scratch)
    return Version.open(final), is_new


def _is_whole(folder: Path) -> bool:
    with suppress(PrepError):
        return not Version.open(folder).missing_files() and (folder / versions.REJECTED).is_file()
    return False


def _json_lines(table: pa.Table) -> bytes:
    encode = json.JSONEncoder(ensure_ascii=False).encode
    batches = table.to_batches(_BATCH_ROWS)
    return b"".join("".join(f"{encode(row)}\n" for row in batch.to_pylist()).encode() for batch in batches)


def _write_splits(folder: Path, rows: pa.Table, splits: list[str]) -> None:
    """Lay the rows out as `DatasetDict.save_to_disk` does, without paying for its import."""
    for split in splits:
        (folder / split).mkdir(parents=True)
        part = rows.filter(pc.equal(rows[columns.SPLIT], split)) if len(splits) > 1 else rows
        batches = [part.slice(start, _BATCH_ROWS).combine_chunks() for start in range(0, len(part), _BATCH_ROWS)]
        write_table(folder / split / versions.INDEX, pa.concat_tables(batches).replace_schema_metadata())
        write_dataset_state(folder / split, [versions.INDEX], split)
    (folder / "dataset_dict.json").write_text(json.dumps({"splits": splits}))


def write_dataset_state(folder: Path, data_files: list[str], split: str) -> None:
    """The two files that make `datasets.load_from_disk` open a folder of Arrow streams."""
    state: dict[str, Any] = {
        "_data_files": [{"filename": name} for name in data_files],
        "_fingerprint": unique_name()[:16],
        "_format_columns": None,
        "_format_kwargs": {},
        "_format_type": None,
        "_output_all_columns": False,
        "_split": split if split.isidentifier() else None,
    }
    (folder / "state.json").write_text(json.dumps(state, indent=2))
    (folder / "dataset_info.json").write_text("{}")


def _link_packs(folder: Path, rows: pa.Table, packs: Path) -> None:
    folder.mkdir()
    names = {
        name
        for column in reference_columns(rows.schema)
        for name in pc.unique(pc.struct_field(rows[column], "pack")).drop_null().to_pylist()
    }
    for name in names:
        try:
            os.link(packs / name, folder / name)
        except OSError as error:
            if error.errno not in (errno.EPERM, errno.EXDEV, errno.EMLINK, errno.ENOTSUP, errno.ENOSYS):
                raise
            shutil.copy(packs / name, folder / name)


def _write_artefacts(draft: Path, files: Mapping[str, bytes]) -> None:
    for name, data in files.items():
        path = PurePosixPath(name)
        if path.is_absolute() or not path.parts or ".." in path.parts or path.parts[0] in _OWN_NAMES:
            raise PrepError(f"A stage may not write '{name}': give a path of its own inside the version.")
        (draft / name).parent.mkdir(parents=True, exist_ok=True)
        (draft / name).write_bytes(data)


def _finish(draft: Path, rejected_lines: bytes, info: Mapping[str, Any]) -> None:
    from importlib.metadata import version

    libraries = ("prep", "av", "miniaudio", "numpy", "pillow", "pyarrow", "simplejpeg", "soundfile", "soxr")
    sizes = {str(path.relative_to(draft)): path.stat().st_size for path in sorted(draft.rglob("*")) if path.is_file()}
    info = {
        **info,
        "created": datetime.now(UTC).isoformat(timespec="milliseconds"),
        "libraries": {name: version(name) for name in libraries},
        "files": sizes,
    }
    (draft / versions.REJECTED).write_bytes(rejected_lines)
    (draft / versions.MANIFEST).write_text(json.dumps(info, indent=2, ensure_ascii=False) + "\n", encoding="utf-8")
    for path in [*draft.rglob("*"), draft]:
        # A linked pack was synced when the cache took it.
        if path.is_dir() or path.stat().st_nlink == 1:
            sync(path)


def _move_into_place(draft: Path, final: Path, scratch: Path) -> None:
    if final.exists() and not _is_whole(final):
        with suppress(FileNotFoundError):
            final.rename(scratch / unique_name())
    try:
        draft.rename(final)
    except OSError:
        # Another build may have published the same content a moment ago.
        if not _is_whole(final):
            raise
    sync(final.parent)
