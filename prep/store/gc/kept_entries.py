"""Which entries of the cache gc keeps: those of rows that a kept version holds."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from prep.core import spill
from prep.store.cache import INDEXES, KEY, REASON
from prep.store.cache.index import PAYLOAD
from prep.store.cache.runs import Run, regrouped, runs_in
from prep.store.cache.used_keys import has_notes, notes_by_index, read_keys
from prep.store.keys import KeySet
from prep.store.repack import Places
from prep.store.versions import Version

Filter = Callable[[pa.Table], pa.Table]


class KeptEntries:
    """Chooses the cache entries that stay.

    An entry stays if a run noted it for one of the versions, or if one of them holds its payload.

    prep 0.1 wrote no notes. A result that a row of such a version has too, as its hypothesis, also stays.
    """

    def __init__(self, store: Path, ids: Sequence[str], versions: Sequence[Version], held: Places) -> None:
        self._store, self._held = store, held
        self._notes = notes_by_index(store, ids)
        # Mapped at once, since gc replaces the indexes.
        self._unnoted = [v.rows(split) for v in versions if not has_notes(store, v.id) for split in v.splits]

    def of_index(self, name: str) -> Filter:
        """Make a function that filters one index's entries down to those that stay."""
        noted = KeySet(read_keys(self._notes.get(name, ())))

        @cache
        def results(names: tuple[str, ...]) -> set[str]:
            tables = (rows for rows in self._unnoted if set(names) <= set(rows.column_names))
            return {each for rows in tables for each in _as_text(rows, names)}

        def kept(entries: pa.Table) -> pa.Table:
            stays = (noted.find(entries[KEY]) >= 0) | self._held.hold(entries[PAYLOAD])
            names = tuple(column for column in entries.column_names if not column.startswith("cache."))
            if names and entries[PAYLOAD].null_count == len(entries) > 0 and results(names):
                is_shown = np.fromiter((each in results(names) for each in _as_text(entries, names)), bool)
                stays |= is_shown & entries[REASON].is_null().to_numpy()
            return entries.filter(stays)

        return kept

    def with_payloads(self) -> Iterator[pa.Table]:
        """Yield the entries that stay and have a payload. This writes nothing, so the store may be read-only."""
        for folder in (self._store / INDEXES).glob("*/"):
            kept = self.of_index(folder.name)
            for path in runs_in(folder):
                with suppress(OSError, ValueError):  # A damaged run is only work to do again.
                    for entries in regrouped(Run(path).entries(), spill.SLICE_ROWS):
                        yield kept(entries.filter(pc.is_valid(entries[PAYLOAD])).combine_chunks())


def _as_text(table: pa.Table, names: Sequence[str]) -> Iterator[str]:
    return (repr(row) for batch in table.select(list(names)).to_batches(1024) for row in batch.to_pylist())
