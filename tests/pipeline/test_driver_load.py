"""What keeps the driver's memory and CPU time small beside its workers'."""

import os
import sys
import threading
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pytest

from prep.core import columns, distinct, spill
from prep.io.files import StatSignature
from prep.runner.extraction import jobs, writeback
from prep.runner.extraction.commits import Committer
from prep.runner.extraction.fitting import Fits
from prep.runner.extraction.tasks import Layout, Reply, TaskResult, signature_array
from prep.store.cache import KEY, Cache, entry_schema
from prep.store.keys import KEY_DTYPE
from prep.store.locking import working_in

MB = 1 << 20


def divided(pace, by_length=False):
    """2,000 files that weigh a megabyte each."""
    paths = [f"{number}.flac" for number in range(2000)]
    size = MB - jobs._ROW_WEIGHT
    signatures = signature_array([(path, StatSignature(path.encode().ljust(16), size, True)) for path in paths])
    rows = pa.table({columns.AUDIO_FILE: paths})
    return jobs.divide(Layout("audio", [], []), rows, np.arange(len(paths)), signatures, 2, by_length, pace=pace)


def test_tasks_follow_the_pace_within_bounds_and_cover_each_row_once():
    works = divided(pace := jobs.Pace())
    taken = [next(works)]
    for rate in (40 * MB, 10_000 * MB, MB, 10_000 * MB):
        pace.note(rate)
        taken.append(next(works))
    taken += works
    assert [len(work.rows) for work in taken[:5]] == [16, 40, 64, 16, 64]
    assert len(taken[-1].rows) == 1
    assert [path for work in taken for path in work.rows[0].to_pylist()] == [f"{n}.flac" for n in range(2000)]


def test_the_rows_of_a_batch_do_not_depend_on_the_clock():
    (quick := jobs.Pace()).note(10_000 * MB)
    first, second = ([work.positions.tolist() for work in divided(pace, True)] for pace in (jobs.Pace(), quick))
    assert first == second


@pytest.mark.parametrize(("frugal", "is_spilled"), [(True, True), (False, False)])
def test_only_a_frugal_job_spills_a_table_of_some_megabytes(tmp_path, frugal, is_spilled):
    table = pa.table({"number": np.arange(2 * MB)})
    with spill.spilling_to(tmp_path, frugal):
        collected = spill.collect(spill.slices(table))
    assert collected == table
    assert spill._is_mapped(collected["number"]) == is_spilled
    assert not spill.is_frugal()


@pytest.mark.parametrize(("count", "step"), [(20_000, 8192), (640_000, 20_000), (10_000_000, 65_536)])
def test_frugal_slices_grow_with_the_rows(tmp_path, count, step):
    with spill.spilling_to(tmp_path, frugal=True):
        spans = list(spill.spans(count))
    assert [span.start for span in spans] == list(range(0, count, step))
    assert [span.stop for span in spans] == [*range(step, count, step), count]


def test_a_frugal_job_numbers_values_as_any_other_does(tmp_path):
    column = pa.chunked_array([[f"{number * number % 20_011:0200}" for number in range(60_000)]])
    expected = column.combine_chunks().dictionary_encode()
    with spill.spilling_to(tmp_path, frugal=True):
        assert distinct._count_parts(column) > 1
        codes, values = distinct.numbered(column)
    assert codes.tolist() == expected.indices.to_pylist()
    assert values.to_pylist() == expected.dictionary.to_pylist()


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux starts a file's writeback")
@pytest.mark.filterwarnings("error::pytest.PytestUnhandledThreadExceptionWarning")
def test_writeback_survives_the_drivers_rename_and_leaves_no_descriptor(tmp_path):
    (pack := tmp_path / "pack").write_bytes(data := os.urandom(2 * MB))
    threads, descriptors = set(threading.enumerate()), set(os.listdir("/proc/self/fd"))
    writeback.start_writeback(pack)
    pack = pack.rename(tmp_path / "committed")
    for thread in set(threading.enumerate()) - threads:
        thread.join()
    assert set(os.listdir("/proc/self/fd")) <= descriptors
    assert pack.read_bytes() == data


def test_hashes_that_wait_for_their_commit_are_kept_when_the_run_is_interrupted(tmp_path):
    with working_in(tmp_path) as scratch:
        cache, extractor = Cache(tmp_path, scratch), Fits()
        key = bytes(range(16))
        entries = pa.Table.from_pylist([{KEY: key}], entry_schema(extractor))
        committer = Committer(extractor, cache.index(extractor), cache)
        committer._hashes_due = float("inf")
        with suppress(KeyboardInterrupt), committer:
            committer.add(Reply.of(TaskResult({0: key}, {key: key}, entries)))
            raise KeyboardInterrupt
        for index in (cache.contents(), cache.index(extractor)):
            assert index.snapshot().holds(np.frombuffer(key, KEY_DTYPE)).tolist() == [True]
