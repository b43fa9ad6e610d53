"""The driver's side of extraction: look rows up, hand out the misses, and commit what comes back.

It holds a few numbers for each row, in NumPy arrays, and a slice of the table. Only workers make objects of rows.
"""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from prep.core import spill
from prep.core.errors import PrepError
from prep.core.extractors import Extractor
from prep.core.steps import Outcome, Rejection
from prep.executors import Executor
from prep.runner.extraction.keys import RowKeys, find_keys, stat_files
from prep.runner.extraction.slicing import spans
from prep.runner.extraction.tasks import Layout
from prep.store.cache import DETAIL, KEY, PAYLOAD, REASON, Cache, entry_schema
from prep.store.cache.index import Snapshot
from prep.store.keys import key_column


@dataclass(frozen=True)
class Extraction:
    outcome: Outcome
    computed: int
    """Rows that the cache could not answer."""
    keys: np.ndarray
    """The cache key of each row."""


def extract(
    label: str, extractor: Extractor, rows: pa.Table, cache: Cache, executor: Executor, hang_seconds: float
) -> Extraction:
    """Give every row its entry, from the cache or from a worker."""
    layout, keys = Layout.of(extractor, rows), RowKeys(len(rows))
    signatures = stat_files(layout, rows, keys, executor) if layout.media else None
    is_settled = keys.is_known.copy()
    find_keys(layout, rows, signatures, keys, cache, executor)
    index = cache.index(extractor)
    cached = index.snapshot(len(rows))

    def looked_up() -> tuple[Extraction | None, np.ndarray]:
        entries, computed, lost = _entries(extractor, keys, index.finish(), cached)
        return None if len(lost) else Extraction(_outcome(extractor, layout, rows, entries), computed, keys.keys), lost

    # This is usually a rerun, which then reads the index only once.
    if cached.paths and keys.is_known.all():
        extraction, misses = looked_up()
        if extraction:
            return extraction
    else:
        for span in spans(len(rows)):
            is_settled[span] |= cached.holds(keys.keys[span])
        misses = np.flatnonzero(~is_settled)

    from prep.runner.extraction.computing import Computation
    from prep.runner.extraction.disk_space import DiskCheck

    compute = Computation(label, extractor, layout, rows, signatures, keys, index, cache, executor, hang_seconds).run

    def try_rows(positions: np.ndarray) -> tuple[Snapshot, np.ndarray]:
        compute(positions, cached)
        return index.finish(), keys.keys[positions]

    misses = DiskCheck(label, extractor, layout, rows, signatures, cached.packs, try_rows).run(misses)
    # The rows that were tried count as cached, so that no key gets two results.
    so_far = Snapshot([*index.finish().paths, *cached.paths], cached.packs)
    # An entry that a worker saw may be out of the driver's reach, through damage. Its row runs again, with no cache.
    for known in (so_far, Snapshot([], cached.packs)):
        if len(misses):
            compute(misses, known)
        extraction, misses = looked_up()
        if extraction:
            return extraction
    raise PrepError(f"Files in {cached.packs.parent} were deleted or damaged during the run. Run it again.")


def _entries(
    extractor: Extractor, keys: RowKeys, fresh: Snapshot, cached: Snapshot
) -> tuple[pa.Table, int, np.ndarray]:
    """Each row's entry or failure (mapped from disk if many), how many are `fresh`, and the rows with neither."""
    schema = pa.schema(field for field in entry_schema(extractor) if field.name != KEY)
    both = Snapshot([*fresh.paths, *cached.paths], cached.packs)
    failure_keys = pa.array(list(keys.failures), pa.binary())
    failures = {
        REASON: pa.array([failure.reason for failure in keys.failures.values()], pa.string()),
        DETAIL: pa.array([failure.detail for failure in keys.failures.values()], pa.string()),
    }
    parts, computed, is_lost = spill.Spill(), 0, np.zeros(len(keys.keys), bool)
    for span in spans(len(keys.keys)):
        entries, runs = both.find(keys.keys[span], schema)
        failed = pc.index_in(key_column(keys.keys[span]), failure_keys)
        is_lost[span] = (runs < 0) & np.asarray(failed.is_null())
        for name, values in failures.items():
            entries = entries.set_column(
                schema.names.index(name), name, pc.coalesce(values.take(failed), entries[name])
            )
        parts.add(entries if extractor.payload_column() else entries.drop_columns(PAYLOAD))
        computed += int(np.count_nonzero((runs >= 0) & (runs < len(fresh.paths))))
    return parts.table(), computed, np.flatnonzero(is_lost)


def _outcome(extractor: Extractor, layout: Layout, rows: pa.Table, entries: pa.Table) -> Outcome:
    file_column = layout.location_columns[0]
    files, details = rows[file_column] if file_column in rows.column_names else None, entries[DETAIL]

    def detail(position: int) -> str:
        path, cause = None if files is None else files[position].as_py(), details[position].as_py()
        return f"{path}: {cause}" if path else cause

    rejections = [
        Rejection(pc.equal(entries[REASON], reason), reason, detail, unreadable=True)
        for reason in pc.unique(entries[REASON]).drop_null().to_pylist()
    ]
    written = {name: entries[name] for name in extractor.measurements}
    if payload_column := extractor.payload_column():
        written[payload_column] = entries[PAYLOAD]
    return Outcome(written, rejections)
