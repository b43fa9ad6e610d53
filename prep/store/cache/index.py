"""An index of the cache: a folder of runs that builds add to, and merge now and then.

A build reads only through hard links in its own scratch folder. Another build may thus merge and delete runs at any
time, with no lock, even on NFS, where a deleted file vanishes under its readers on other machines.
"""

import errno
import json
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xxhash

from prep.core import spill
from prep.store.cache.runs import Run, regrouped, runs_in, write_run
from prep.store.disk import commit, link_or_copy, make_folder, named_by_checksum, size_of, sync, unique_name
from prep.store.keys import KEY_DTYPE, prefixes_of

PAYLOAD = "cache.payload"
_PACK_SIZE = "cache.pack_size"
_NO_SIZE = -1
_RUNS_TO_MERGE = 8
_RUNS_TO_MERGE_WHILE_ADDING = 64
# In entries. Between these bounds a build merges twice its own rows at most; a merge holds 50 bytes for each.
_SMALL_MERGE, _LARGE_MERGE = 1 << 16, 1 << 22


def _pack_sizes(entries: pa.Table, size: Callable[[str], int | None]) -> np.ndarray:
    """For each entry the size of its pack, and 0 if it has no payload."""
    names = pc.struct_field(entries[PAYLOAD], "pack").combine_chunks().dictionary_encode()
    sizes = [size(name) or _NO_SIZE for name in names.dictionary.to_pylist()]
    return np.array([*sizes, 0])[np.asarray(names.indices.fill_null(len(sizes)))]


def _usable(entries: pa.Table, packs: Path) -> np.ndarray:
    """Which entries have no payload, or one in a pack that is not gone, cut short or another user's private one."""
    if _PACK_SIZE not in entries.column_names:
        return np.ones(len(entries), bool)
    sizes = _pack_sizes(entries, lambda name: size_of(packs / name) if os.access(packs / name, os.R_OK) else None)
    return (sizes == entries[_PACK_SIZE].to_numpy()) & (sizes != _NO_SIZE)


def _usable_entries(entries: pa.Table, packs: Path) -> pa.Table:
    return entries.filter(_usable(entries, packs)).select([name for name in entries.column_names if name != _PACK_SIZE])


def _open_runs(paths: Iterable[Path]) -> list[Run]:
    """Open the runs that are intact. A damaged one only costs work to do again."""
    runs = []
    for path in paths:
        with suppress(OSError, ValueError):
            runs.append(Run(path))
    return runs


class Found(NamedTuple):
    entries: pa.Table
    """A row for each key, null where there is no entry."""
    runs: np.ndarray
    """For each key the position in `Snapshot.paths` of the run that had it, or -1."""


@dataclass(frozen=True)
class Snapshot:
    """Runs that stay as they are while their build lasts. Of several entries for a key, the first run's counts."""

    paths: Sequence[Path]
    packs: Path

    def find(self, keys: np.ndarray, schema: pa.Schema) -> Found:
        """Look up an array of keys, and give the columns of `schema`."""
        parts, count = [schema.empty_table()], 0
        rows, runs = np.full(len(keys), -1), np.full(len(keys), -1)
        # In this order each search starts near the one before.
        pending = np.argsort(prefixes_of(keys))
        for run in _open_runs(self.paths):
            if not (found := list(run.find(keys[pending]))):
                continue
            positions = pending[np.concatenate([positions for positions, _ in found])]
            entries = pa.concat_tables(entries for _, entries in found)
            usable = np.flatnonzero(_usable(entries, self.packs))
            rows[positions[usable]], runs[positions[usable]] = count + usable, self.paths.index(run.path)
            parts.append(entries.select(schema.names))
            count += len(entries)
            pending = pending[rows[pending] < 0]
        return Found(pa.concat_tables(parts).take(pa.array(rows, mask=rows < 0)), runs)

    def holds(self, keys: np.ndarray) -> np.ndarray:
        """For each key, whether it has a usable entry."""
        return self.find(keys, pa.schema([])).runs >= 0


class KeyProbe:
    """Tells whether a snapshot holds a key, for keys that come one at a time."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._runs, self._packs = _open_runs(snapshot.paths), snapshot.packs
        # Rows tend to come in the order in which they were cached, so a block answers for many.
        self._near: set[bytes] = set()

    def __contains__(self, key: bytes) -> bool:
        if key in self._near:
            return True
        keys = np.frombuffer(key, KEY_DTYPE)
        prefix = prefixes_of(keys)[0]
        for block in (block for run in self._runs if run.may_hold(prefix) for block in run.blocks_near(keys)):
            self._near = set(block.column(0).filter(_usable(block, self._packs)).to_pylist())
            if key in self._near:
                return True
        return False


class Index:
    """One build's handle on an index."""

    def __init__(self, folder: Path, packs: Path, scratch: Path) -> None:
        self._folder, self._packs, self._scratch = folder, packs, scratch
        self._added: list[Run] = []

    @cached_property
    def _links(self) -> Path:
        folder = self._scratch / unique_name()
        folder.mkdir()
        return folder

    def snapshot(self, rows: int = 0) -> Snapshot:
        """Take a snapshot of what the index holds. A build of so many `rows` first does its share of merging."""
        runs = self._linked_runs()
        if due := _due_to_merge(runs, _RUNS_TO_MERGE, min(max(2 * rows, _SMALL_MERGE), _LARGE_MERGE)):
            runs = [run for run in runs if run not in due] + self._merge(due)
        return Snapshot([run.path for run in sorted(runs, key=len, reverse=True)], self._packs)

    def add(self, entries: pa.Table) -> None:
        """Commit entries whose packs are on disk."""
        if len(entries):
            self._added += self._commit([entries])
            self._merge_added(_RUNS_TO_MERGE_WHILE_ADDING)

    def finish(self) -> Snapshot:
        """Merge what this handle added, and give just that."""
        self._merge_added(_RUNS_TO_MERGE)
        return Snapshot([run.path for run in self._added], self._packs)

    def entries(self) -> Iterator[pa.Table]:
        """All usable entries, a slice at a time."""
        tables = regrouped(self._entries_of(self._linked_runs()), spill.SLICE_ROWS)
        return (table.combine_chunks() for table in tables)

    def rewrite(self, change: Callable[[pa.Table], pa.Table] = lambda entries: entries) -> None:
        """Make the index one run, of its usable entries after `change`. The caller must be alone in the store."""
        kept = self._commit(map(change, self.entries()))
        self._delete(runs_in(self._folder), kept)

    def _linked_runs(self) -> list[Run]:
        """Link every run into the scratch folder, and open it there."""
        self._convert_streams()
        tried: set[str] = set()
        # A run that is merged away after one listing has its successor in the next.
        while names := {path.name for path in runs_in(self._folder)} - tried:
            tried |= names
            if sum(map(self._link, names)) == len(names):
                break
        return _open_runs(self._links / name for name in sorted(tried))

    def _link(self, name: str) -> bool:
        """Link one run into the scratch folder. Returns False if it is gone."""
        run, link = self._folder / name, self._links / name
        try:
            if os.access(run, os.W_OK) or run.stat().st_uid == os.geteuid():
                link_or_copy(run, link)
            else:
                # Linux lets no one else link it. If its owner merges it away meanwhile, its rows only run again.
                link.symlink_to(run.absolute())
        except OSError as error:
            if error.errno in (errno.ENOSPC, errno.EDQUOT):
                raise
            return error.errno == errno.EEXIST
        return True

    def _entries_of(self, runs: Iterable[Run]) -> Iterator[pa.Table]:
        return (_usable_entries(block, self._packs) for run in runs for block in run.entries())

    def _merge_added(self, enough: int) -> None:
        if due := _due_to_merge(self._added, enough, _LARGE_MERGE):
            self._added = [run for run in self._added if run not in due] + self._merge(due)

    def _merge(self, runs: list[Run]) -> list[Run]:
        merged = self._commit(self._entries_of(runs))
        self._delete([self._folder / run.path.name for run in runs], merged)
        return merged

    def _commit(self, tables: Iterable[pa.Table]) -> list[Run]:
        """Write entries as a new run, and rename it into the folder.

        Returns that run, or none if there are no entries.
        """
        if (path := write_run(map(self._with_pack_sizes, tables), self._links)) is None:
            return []
        make_folder(self._folder)
        link_or_copy(path, temporary := self._scratch / unique_name())
        commit(temporary, self._folder / path.name)
        return [Run(path)]

    def _with_pack_sizes(self, entries: pa.Table) -> pa.Table:
        if PAYLOAD not in entries.column_names:
            return entries
        return entries.append_column(_PACK_SIZE, [_pack_sizes(entries, lambda name: size_of(self._packs / name))])

    def _delete(self, paths: Sequence[Path], successors: list[Run]) -> None:
        """Delete runs that have been merged into `successors`."""
        if paths:
            # A power cut must not keep the deletions and lose the rename.
            sync(self._folder)
        for path in paths:
            if all(path.name != run.path.name for run in successors):
                # In a folder that users share, a run may be another's to delete.
                with suppress(FileNotFoundError, PermissionError):
                    path.unlink()

    def _convert_streams(self) -> None:
        """Convert the entries of prep 0.1, which are plain Arrow streams named after their checksums, to a run."""
        if streams := named_by_checksum(self._folder):
            self._delete(streams, self._commit(self._entries_in_streams(streams)))

    def _entries_in_streams(self, paths: Sequence[Path]) -> Iterator[pa.Table]:
        for path in paths:
            with suppress(OSError):
                data = path.read_bytes()
                if xxhash.xxh3_128_hexdigest(data) == path.stem:
                    entries = pa.ipc.open_stream(data).read_all()
                    if entries.schema.metadata:
                        sizes = json.loads(entries.schema.metadata[b"pack_sizes"])
                        entries = entries.append_column(_PACK_SIZE, [_pack_sizes(entries, sizes.get)])
                    yield _usable_entries(entries.replace_schema_metadata(), self._packs)


def _due_to_merge(runs: Sequence[Run], enough: int, most_entries: int) -> list[Run]:
    """The smallest runs, if there are `enough` whose merge makes each half as large again, so that few merges recur."""
    if len(runs) < enough:
        return []
    ordered = sorted(runs, key=len)
    totals = zip(ordered, accumulate(map(len, ordered)), strict=True)
    counts = [count for count, (run, total) in enumerate(totals, 1) if 1.5 * len(run) <= total <= most_entries]
    chosen = set(ordered[: max(counts, default=0)])
    # In their given order, which keeps neighbouring rows in one block.
    return [run for run in runs if run in chosen] if len(chosen) >= enough else []
