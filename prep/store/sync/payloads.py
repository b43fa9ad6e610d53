"""Copying a version's payloads to another store: which it lacks, and the packs that carry just those."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from io import BytesIO
from typing import NamedTuple, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xxhash

from prep.io.paths import AnyPath, Url
from prep.io.remote.client import concurrently
from prep.store import repack
from prep.store.pack_reader import PackFolder, Reference, byte_ranges
from prep.store.packs import PackStream
from prep.store.references import reference_columns
from prep.store.repack import PAYLOADS, by_pack, in_packs, partly_used, payloads_in, runs_of
from prep.store.sync.remote import Progress, RemoteFile, Unreadable, index_names, pack_file, pack_sizes
from prep.store.sync.source import Source, unreadable

T = TypeVar("T")

THREADS = 8
# A reader that caches a tenth of a version then holds a dozen packs or more.
_PACKS_PER_VERSION, _LEAST_BYTES, _MOST_BYTES = 128, 256 << 10, 32 << 20
_HELD_BYTES = 256 << 20
_RANGE_THREADS = 4


class Pack(NamedTuple):
    """A pack that was made in memory, so that a killed transfer leaves no media in a temporary folder."""

    file: RemoteFile
    data: bytes
    payloads: pa.Table


def total_bytes(table: pa.Table) -> int:
    return pc.sum(table["size"]).as_py() or 0


def in_row_order(splits: Sequence[pa.Table]) -> pa.Table:
    """List each distinct payload in the order of the rows, with the numbers of its `split`, `row` and `column`."""
    numbers = ("split", "row", "column")
    schema = pa.schema([*PAYLOADS, *(pa.field(name, pa.int64()) for name in numbers)])
    parts = [schema.empty_table()]
    for split, rows in enumerate(splits):
        for column, name in enumerate(reference_columns(rows.schema)):
            place = [pc.struct_field(rows[name], field) for field in PAYLOADS.names]
            counts = [np.full(len(rows), split), np.arange(len(rows)), np.full(len(rows), column)]
            parts.append(pa.table([*place, *counts], schema=schema).drop_null())
    return repack.distinct(pa.concat_tables(parts).sort_by([(name, "ascending") for name in numbers]))


def find_held(wanted: pa.Table, name: str, others: Iterable[Source]) -> pa.Table:
    """Find where the versions of a store have the wanted payloads. As few of their indexes as possible are read."""
    found, seen, exhausted = [], set(), set[str]()
    for other in others if len(wanted) else ():
        sizes, files = pack_sizes(other.info), other.info["files"]
        # Versions that differ in their text have the same packs and counts.
        outline = (frozenset(sizes), *(split["kept"] for split in other.info["splits"].values()))
        is_worth_it = other.info["name"] == name or total_bytes(wanted) > sum(
            files[index][-1]["bytes"] for index in index_names(other.info)
        )
        if outline in seen or exhausted.issuperset(sizes) or not is_worth_it:
            continue
        try:
            theirs = in_packs(payloads_in(other.tables()), sizes)
        except Unreadable:
            continue
        seen.add(outline)
        exhausted |= set(sizes) - partly_used(theirs, sizes)
        found.append(repack.distinct(repack.among(theirs, wanted)))
        if not len(wanted := repack.without(wanted, found[-1])):
            break
    return repack.joined(found)


def _cut(runs: Iterable[pa.Table], size: int) -> Iterator[pa.Table]:
    """Cut runs of payloads into groups that, but for their last payload, fit in `size` bytes."""
    for run in runs:
        starts, first = np.append(0, run["size"].to_numpy().cumsum()), 0
        while first < len(run):
            last = int(starts.searchsorted(starts[first] + size))
            yield run[first:last]
            first = last


def for_streaming(missing: pa.Table, version_bytes: int) -> list[pa.Table]:
    """Group payloads into packs of neighbouring rows of one split. In each, rows of one length bucket lie together."""
    size = min(max(version_bytes // _PACKS_PER_VERSION, _LEAST_BYTES), _MOST_BYTES)
    groups = _cut(runs_of(missing, "split"), size)
    return [group.sort_by([("column", "ascending"), ("size", "ascending")]) for group in groups]


def by_source_pack(payloads: pa.Table) -> list[pa.Table]:
    """Group payloads by the pack that they lie in. A whole pack that is not too large is thus copied byte for byte."""
    return list(_cut(by_pack(payloads), _MOST_BYTES * 3 // 2))


def _read_run(run: list[Reference], packs: AnyPath) -> list[memoryview]:
    """Read neighbouring payloads in one request, and check each."""
    start, end = run[0]["offset"], run[-1]["offset"] + run[-1]["size"]
    # The second try tells damage on the way from damage at rest.
    for _ in range(2):
        try:
            data = memoryview(PackFolder(packs).read(run[0]["pack"], start, end - start))
        except FileNotFoundError:
            break
        parts = [data[payload["offset"] - start :][: payload["size"]] for payload in run]
        if all(xxhash.xxh3_128_digest(part) == payload["hash"] for part, payload in zip(parts, run, strict=True)):
            return parts
    raise unreadable(packs / run[0]["pack"])


def make_pack(payloads: pa.Table, packs: AnyPath) -> Pack:
    """Make a pack of just these payloads in this order, checking each as it is read from a folder of packs."""
    runs = byte_ranges(payloads.select(PAYLOADS.names).to_pylist())

    def read(run: list[Reference]) -> dict[bytes, memoryview]:
        return dict(zip((payload["hash"] for payload in run), _read_run(run, packs), strict=True))

    parts = concurrently(read, runs, _RANGE_THREADS) if isinstance(packs, Url) else map(read, runs)
    contents = {digest: data for part in parts for digest, data in part.items()}
    stream = PackStream(file := BytesIO())
    offsets = [stream.add(contents[digest]) for digest in payloads["hash"].to_pylist()]
    name = stream.finish()
    return Pack(pack_file(name, file.tell()), file.getvalue(), placed(payloads, name, offsets))


def placed(payloads: pa.Table, pack: str, offsets: Sequence[int]) -> pa.Table:
    """The `PAYLOADS` of these, at their offsets in a new pack."""
    return pa.table([[pack] * len(offsets), offsets, payloads["size"], payloads["hash"]], schema=PAYLOADS)


def each_pack(label: str, action: Callable[[pa.Table], T], groups: Sequence[pa.Table], show: Progress) -> list[T]:
    """Work on several packs at once, but on fewer where single payloads are large."""
    threads = max(1, min(THREADS, _HELD_BYTES // max([1, *map(total_bytes, groups)])))
    with show(label, len(groups)) as advance, closing(concurrently(action, groups, threads)) as results:
        finished = []
        for result in results:
            finished.append(result)
            advance(1)
        return finished
