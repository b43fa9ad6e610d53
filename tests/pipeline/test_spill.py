import resource
import signal

import numpy as np
import pyarrow as pa
import pytest

from prep.core import spill
from prep.core.errors import PrepError


def part(start, count=1000):
    numbers = range(start, start + count)
    kinds = pa.array([f"kind {start}"] * count).dictionary_encode()
    return pa.table({"n": numbers, "text": [f"row {n}" for n in numbers], "kind": kinds, "ids": [[n] for n in numbers]})


@pytest.mark.parametrize("limit", [0, 10_000, 1 << 30])
def test_a_table_is_the_same_wherever_it_is_held_and_leaves_no_file(tmp_path, monkeypatch, limit):
    monkeypatch.setattr(spill, "IN_MEMORY_BYTES", limit)
    before = pa.total_allocated_bytes()
    with spill.spilling_to(tmp_path):
        table = spill.collect(part(start) for start in range(0, 10_000, 1000))
    assert (pa.total_allocated_bytes() - before < 10_000) == (limit < table.nbytes)
    assert table.equals(pa.concat_tables(part(start) for start in range(0, 10_000, 1000)))
    assert not list(tmp_path.iterdir())


def test_parts_may_be_empty_sliced_or_untyped(monkeypatch):
    monkeypatch.setattr(spill, "IN_MEMORY_BYTES", 0)
    monkeypatch.setattr(spill, "SLICE_ROWS", 2)
    parts = [pa.array([None]), *spill.slices(pa.array(list("abc"))), *spill.slices(pa.array([], pa.string()))]
    assert spill.collect_column(parts).to_pylist() == [None, "a", "b", "c"]


def test_a_disk_that_takes_no_more_is_named(tmp_path, monkeypatch):
    monkeypatch.setattr(spill, "IN_MEMORY_BYTES", 0)
    limits, handler = resource.getrlimit(resource.RLIMIT_FSIZE), signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (10_000, limits[1]))
    try:
        with spill.spilling_to(tmp_path), pytest.raises(PrepError, match=f"cannot be kept in {tmp_path}.*Make room"):
            spill.collect([part(0)])
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)


def test_a_spilled_column_is_not_written_again(monkeypatch):
    monkeypatch.setattr(spill, "IN_MEMORY_BYTES", 0)
    first = spill.collect([part(0)])
    fresh = first.append_column("more", pa.array(range(1000)))
    second = spill.collect([fresh])

    def address(table, name):
        return table[name].chunk(0).buffers()[-1].address

    assert second.equals(fresh)
    assert address(second, "text") == address(first, "text")
    assert address(second, "more") != address(fresh, "more")


@pytest.mark.parametrize("kept", [[], [4, 5, 6], [0, 1, 17, 500, 999], range(1000)])
def test_filtering_by_slices_gives_what_arrow_does(monkeypatch, kept):
    monkeypatch.setattr(spill, "IN_MEMORY_BYTES", 0)
    monkeypatch.setattr(spill, "SLICE_ROWS", 7)
    rows, kept = part(0), np.array(kept, int)
    assert spill.taken(rows, kept).to_pylist() == rows.take(kept).to_pylist()
    assert spill.taken(rows["ids"], kept).equals(rows["ids"].take(kept))
