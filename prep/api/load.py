"""`prep.load`."""

import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import datasets
import xxhash
from datasets.table import MemoryMappedTable

from prep.config.any_version import is_in_bucket, open_version
from prep.config.locate import find_folder, warn
from prep.core import columns
from prep.store.loading.features import Payload, Waveform, add_version
from prep.store.loading.meanings import meanings_of, with_meaning
from prep.store.references import reference_columns
from prep.store.versions import MANIFEST, Version

# Reading a larger index through would make opening slower as rows are added.
_CHECKED_BYTES = 16 << 20


def load(
    version: str | os.PathLike[str],
    *,
    store: str | os.PathLike[str] | None = None,
    details: bool = False,
    cache_size: int | str | None = None,
) -> datasets.DatasetDict:
    """Open a version: its folder, a pipeline file (the latest version), or NAME@ID in `store`.

    `details` adds the columns that say where each row came from and what was measured on it.
    A folder that `save_to_disk` wrote from such a dataset opens too.
    A version in a bucket, such as s3://bucket/store/NAME@ID, is streamed through a cache of `cache_size`.
    """
    path = Path(version)
    if not (path / MANIFEST).exists() and any((path / name).exists() for name in ("dataset_dict.json", "state.json")):
        return datasets.load_from_disk(path)
    if isinstance(version, Version) or is_in_bucket(version, store):
        found = open_version(version, store, cache_size)
    else:
        found = Version.open(find_folder(version, store, warn))
    found.check_whole(read_up_to=_CHECKED_BYTES)
    add_version(found)
    meanings = meanings_of(found)
    return datasets.DatasetDict({split: _open_split(found, split, details, meanings) for split in found.splits})


def _open_split(version: Version, split: str, details: bool, meanings: Mapping[str, Any]) -> datasets.Dataset:
    build = f"{version.path}|{version.id}|{version.info['created']}|{version.info['measurements']}|{split}|{details}"
    fingerprint = xxhash.xxh3_64_hexdigest(os.fsencode(build))
    table = MemoryMappedTable.from_file(str(_outside_version(version.index_path(split), fingerprint)))
    if not details:
        table = table.drop([name for name in table.column_names if columns.is_detail(name)])
    features = datasets.Features.from_arrow_schema(table.schema)
    for name in reference_columns(table.schema):
        features[name] = Waveform(sampling_rate=version.sample_rate) if name == columns.AUDIO else Payload()
    for name, meaning in meanings.items():
        if name in features:
            features[name] = with_meaning(features[name], meaning)
    return datasets.Dataset(table, datasets.DatasetInfo(features=features), fingerprint=fingerprint)


def _outside_version(index: Path, fingerprint: str) -> Path:
    """Link to the index from elsewhere. `map` and `shuffle` write beside their data, and a version is immutable."""
    folder = Path(datasets.config.HF_DATASETS_CACHE, "prep", fingerprint)
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError:
        folder = Path(datasets.fingerprint.get_temporary_cache_files_directory(), fingerprint)
        folder.mkdir(exist_ok=True)
    link = folder / index.name
    with suppress(FileExistsError):
        link.symlink_to(index)
    return link
