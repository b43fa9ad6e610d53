"""Publishing a version: built aside, then renamed into place."""

import json
from collections.abc import Callable, Iterator, Mapping
from datetime import UTC, datetime
from pathlib import Path, PurePosixPath
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from prep.core import columns
from prep.core.distribution import release
from prep.core.errors import PrepError
from prep.io.outputs import checksum
from prep.media import LIBRARIES
from prep.store import versions
from prep.store.cache import Cache
from prep.store.disk import unique_name
from prep.store.drafts import Draft
from prep.store.identity import version_id
from prep.store.references import pack_names
from prep.store.refs import Refs
from prep.store.secrets import without_stored_secrets
from prep.store.version_info import BuildInfo, ReportInfo, VersionInfo
from prep.store.versions import NewerFormat, Version

REPORT = "report.html"
_ENCODED_ROWS = 1 << 16  # of rejected.jsonl at a time


def publish(
    refs: Refs,
    cache: Cache,
    rows: pa.Table,
    rejected: pa.Table,
    files: Mapping[str, bytes],
    info: BuildInfo,
    preview: bool,
    draw_report: Callable[[str], tuple[bytes, ReportInfo]],
    record: Callable[[str, bool], None],
) -> tuple[Version, bool]:
    """Publish the rows as a version. Returns it, and whether it had to be written, as one that is new or damaged has.

    `draw_report` takes the version's full name, and gives the page and more fields for version.json.
    `record` takes its id and whether the store lacked it, and notes that for the pipeline's file.
    """
    identity = version_id(rows, rejected, files)
    folder = refs.folder / identity
    with refs.changing():
        old = _open_if_possible(folder)
        is_intact = old is not None and not old.faulty_files() and not refs.is_marked(identity, "damaged")
        is_new = not folder.exists()
        draft = Draft(cache.scratch)
        with open(listing := draft.path(versions.REJECTED), "wb") as file:
            file.writelines(rejected_lines(rejected))
        # Mending a manifest's durations, say, changes no id, and the report must not go on flagging them.
        if not is_intact or (old and old.info.get("measurements") != info["measurements"]):
            _write_splits(draft, rows, list(info["splits"]))
            draft.add_packs(pack_names(rows), cache.packs)
            _write_artefacts(draft, files)
            page, reported = draw_report(f"{refs.name}@{identity}")
            draft.path(REPORT).write_bytes(page)
            fields: VersionInfo = {
                "format": versions.FORMAT,
                "name": refs.name,
                "id": identity,
                **info,
                **reported,
                "created": old.info["created"] if old else datetime.now(UTC).isoformat(timespec="milliseconds"),
                "libraries": _library_versions(),
                "files": {},  # which the draft lists
            }
            if old and old.info["format"] == 1:
                # While it turns into this format, its old index must find its packs in the store.
                cache.adopt_packs(folder / versions.PACKS)
            if folder.exists():
                draft.amend(folder, fields, old.info["files"] if old else {}, kept=())
            else:
                refs.set_mark(identity, "preview", preview)
                draft.commit(folder, fields)
            refs.set_mark(identity, "damaged", False)
        elif old is not None and (
            checksum(folder / versions.REJECTED) != checksum(listing) or without_stored_secrets(old.info) != old.info
        ):
            # The same rows were rejected, but their files or lines have moved. Or version.json holds a secret.
            draft.amend(folder, without_stored_secrets(old.info), old.info["files"], kept=old.info["files"])
        record(identity, is_new)
        if not preview:
            refs.set_mark(identity, "preview", False)
            refs.set_latest(identity, cache.scratch)
    return Version.open(folder), not is_intact


def _open_if_possible(folder: Path) -> Version | None:
    try:
        return Version.open(folder)
    except NewerFormat:
        raise
    except PrepError:
        return None


def _library_versions() -> dict[str, str]:
    from importlib.metadata import version

    return {"prep": release(), **{name: version(name) for name in LIBRARIES}}


def _without_gaps(rejection: dict[str, Any]) -> dict[str, Any]:
    """Drop a rejection's null `values`, so that it has only those that its own stage gave."""
    values = {name: value for name, value in (rejection.pop("values", None) or {}).items() if value is not None}
    return rejection | {"values": values} if values else rejection


def rejected_lines(table: pa.Table) -> Iterator[bytes]:
    """The content of rejected.jsonl, in parts."""
    encode = json.JSONEncoder(ensure_ascii=False).encode
    for batch in table.to_batches(_ENCODED_ROWS):
        yield "".join(f"{encode(_without_gaps(row))}\n" for row in batch.to_pylist()).encode()


def _write_splits(draft: Draft, rows: pa.Table, splits: list[str]) -> None:
    """Lay the rows out as `DatasetDict.save_to_disk` does, without paying for its import."""
    for split in splits:
        draft.add_index(split, _rows_of(rows, split))
        write_dataset_state(draft.folder / versions.SPLITS / split, [versions.INDEX], split)
    draft.path(f"{versions.SPLITS}/dataset_dict.json").write_text(json.dumps({"splits": splits}))


def _rows_of(rows: pa.Table, split: str) -> pa.Table:
    """Slice out a split's rows. They stand together, so this copies nothing."""
    inside = pc.equal(rows[columns.SPLIT], split)
    return rows.slice(pc.index(inside, True).as_py(), pc.sum(inside).as_py())


def write_dataset_state(folder: Path, data_files: list[str], split: str) -> None:
    """Write the two files that make `datasets.load_from_disk` open a folder of Arrow streams."""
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


def _write_artefacts(draft: Draft, files: Mapping[str, bytes]) -> None:
    for name, data in files.items():
        path = PurePosixPath(name)
        if path.is_absolute() or not path.parts or ".." in path.parts or path.parts[0] in versions.OWN_NAMES:
            raise PrepError(f"A stage may not write '{name}': give a path of its own inside the version.")
        draft.path(name).write_bytes(data)
