"""Finding a version's evaluation audio among other recordings."""

import os
from collections.abc import Collection, Iterable
from contextlib import suppress
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from prep.checks.fingerprints import NO_MATCH, find_matches
from prep.core import columns
from prep.core.digests import content_digest
from prep.store.versions import Version

HASH = "hash"
IDENTIFIERS = pa.schema(
    [
        (columns.ID, pa.string()),
        (columns.AUDIO_FILE, pa.string()),
        (columns.AUDIO_MEMBER, pa.string()),
        (columns.OFFSET, pa.float64()),
        (columns.FINGERPRINT, pa.binary()),
        (HASH, pa.binary()),
    ]
)
"""What a recording is known by."""


def identifiers_of(rows: pa.Table) -> pa.Table:
    """Take the columns that identify each recording, with nulls for those that the rows lack."""
    known = {name: rows[name] for name in IDENTIFIERS.names if name != HASH and name in rows.column_names}
    if columns.AUDIO in rows.column_names:
        known[HASH] = pc.struct_field(rows[columns.AUDIO], HASH)
    return pa.table(
        [known.get(each.name, pa.nulls(len(rows))).cast(each.type) for each in IDENTIFIERS], schema=IDENTIFIERS
    )


def evaluation_identifiers(version: Version, scored: Collection[str] = ()) -> pa.Table:
    """Identify the recordings of the evaluation splits, and of any training split that is `scored`."""
    splits = [name for name, about in version.splits.items() if not about["training"] or name in scored]
    return pa.concat_tables([IDENTIFIERS.empty_table(), *(identifiers_of(version.rows(name)) for name in splits)])


def is_among(values: pa.ChunkedArray, known: pa.ChunkedArray) -> np.ndarray:
    return np.asarray(pc.is_in(values, known.drop_null().combine_chunks()))


def holds_evaluation_audio(recordings: pa.Table, held_out: pa.Table, whole_files: bool) -> np.ndarray:
    """Whether each has the samples, the fingerprint or the file of an evaluation row, or a copy of that file."""
    found = is_among(recordings[HASH], held_out[HASH]) | is_among(_sources(recordings), _sources(held_out))
    fingerprinted = np.flatnonzero(recordings[columns.FINGERPRINT].is_valid())
    found[fingerprinted] |= find_matches(_fingerprints(recordings), _fingerprints(held_out)) != NO_MATCH
    # A version can have a million files. Whole rows that are equal are found above, so only cut ones call for reading.
    pairs = [(recordings, held_out)] if whole_files else [(recordings, _cut(held_out)), (_cut(recordings), held_out)]
    for ours, theirs in pairs:
        if len(ours) and len(theirs):
            copies = pa.chunked_array([_copies(_files(ours), _files(theirs))], pa.string())
            found |= is_among(recordings[columns.AUDIO_FILE], copies)
    return found


def _cut(identifiers: pa.Table) -> pa.Table:
    return identifiers.filter(identifiers[columns.OFFSET].is_valid())


def _sources(identifiers: pa.Table) -> pa.ChunkedArray:
    return pc.binary_join_element_wise(
        identifiers[columns.AUDIO_FILE], identifiers[columns.AUDIO_MEMBER].fill_null(""), "\n"
    )


def _fingerprints(identifiers: pa.Table) -> np.ndarray:
    joined = b"".join(identifiers[columns.FINGERPRINT].drop_null().to_pylist())
    return np.ascontiguousarray(np.frombuffer(joined, np.uint64).reshape(-1, 4).T)


def _files(identifiers: pa.Table) -> list[str]:
    return (
        identifiers[columns.AUDIO_FILE]
        .filter(identifiers[columns.AUDIO_MEMBER].is_null())
        .drop_null()
        .unique()
        .to_pylist()
    )


def _copies(ours: Iterable[str], theirs: Iterable[str]) -> list[str]:
    """Find which of our files have the same bytes as one of theirs. Only files of equal size are read."""
    our_sizes, their_sizes = _sizes(ours), _sizes(theirs)
    shared = set(our_sizes.values()) & set(their_sizes.values())
    known = {content_digest([Path(path)]) for path, size in their_sizes.items() if size in shared}
    return [path for path, size in our_sizes.items() if size in shared and content_digest([Path(path)]) in known]


def _sizes(paths: Iterable[str]) -> dict[str, int]:
    sizes = {}
    for path in paths:
        # A version outlives its sources, and travels without them.
        with suppress(OSError):
            if os.access(path, os.R_OK):
                sizes[path] = os.path.getsize(path)
    return sizes
