"""Parquet and Arrow files, folders of them and `save_to_disk` folders, with media embedded or named."""

import os
import re
from collections.abc import Iterator

from prep.core.errors import PrepError
from prep.io.paths import AnyPath
from prep.sources.discovery.patterns import in_natural_order
from prep.sources.discovery.probe import Probe
from prep.sources.records import Records
from prep.sources.spec import Source
from prep.sources.splitting.names import choose_split, group_by_split, split_in
from prep.sources.tabular.json_files import read_document

SUFFIXES = (".parquet", ".arrow", ".feather")
_DATASET, _DATASETS = "state.json", "dataset_dict.json"


def _named_in(listing: AnyPath, key: str) -> list[AnyPath]:
    """What one of `save_to_disk`'s files lists, all of which lies beside it."""
    try:
        names = [entry if key == "splits" else entry["filename"] for entry in read_document(listing, None)[key]]
        if all(re.fullmatch(r"(?!\.\.?$)[^/\0]+", name) for name in names):
            return [listing.parent / name for name in names]
    except (KeyError, TypeError):
        pass
    raise PrepError(
        f"{listing}: this is not the file that `save_to_disk` writes, or it names files outside its folder."
    )


def _saved_files(folder: AnyPath) -> list[AnyPath]:
    return _named_in(folder / _DATASET, "_data_files")


def splits(probe: Probe) -> dict[str, list[AnyPath]]:
    folder = probe.path
    if _DATASETS in probe.entries:
        return {split.name: _saved_files(split) for split in _named_in(folder / _DATASETS, "splits")}
    if _DATASET in probe.entries and "dataset_info.json" in probe.entries:
        return {"train": _saved_files(folder)}
    # The Hub keeps the files of a dataset in data/.
    inner = Probe(folder / "data").entries if probe.is_folder else []
    names = [*probe.entries, *(f"data/{name}" for name in inner)]
    files = in_natural_order([folder / name for name in names if name.endswith(SUFFIXES)])
    if not any(split_in(file.name) for file in files):
        return group_by_split(folder, files)
    # Beside train-00000-of-00001.parquet, the shards of Common Voice's `other` or `invalidated` are no part of `train`.
    others: dict[str, list[AnyPath]] = {}
    for file in files:
        shard = None if split_in(file.name) else re.match(r"([\w.]+)-[0-9]{5}-of-[0-9]{5}", file.name)
        others.setdefault(shard[1] if shard else "", []).append(file)
    return group_by_split(folder, others.pop("")) | others


def recognises(probe: Probe) -> bool:
    return bool(splits(probe)) if probe.is_folder else os.path.splitext(probe.path.name)[1].lower() in SUFFIXES


def read(path: AnyPath, source: Source) -> Iterator[Records]:
    from prep.sources.tabular.embedded import read_columnar

    for file in choose_split(splits(Probe(path)), source.split, path) if path.is_dir() else [path]:
        yield read_columnar(file, source)
