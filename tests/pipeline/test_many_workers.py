"""What keeps 16 to 128 workers busy. Tasks are dealt out on paper, by their weights."""

import heapq
import json
import os
import subprocess
import sys
import time
from contextlib import closing

import numpy as np
import pyarrow as pa
import pytest
from corpora import ROOT, write_clips

from prep.core import columns
from prep.executors.local import LocalPool
from prep.io.files import StatSignature
from prep.runner.extraction import jobs
from prep.runner.extraction.tasks import Layout, signature_array

MB = 1 << 20


def divided(sizes, workers, segments=1, **options):
    files = [
        (str(number), StatSignature(str(number).encode().ljust(16), size, True)) for number, size in enumerate(sizes)
    ]
    order = np.random.default_rng(0).permutation(len(sizes) * segments)
    rows = pa.table({columns.AUDIO_FILE: (order // segments).astype(str), columns.OFFSET: order % segments * 1.0})
    signatures = signature_array(files)[order // segments]
    works = list(jobs.divide(Layout("audio", [], []), rows, np.arange(len(rows)), signatures, workers, **options))
    assert sorted(np.concatenate([work.positions for work in works])) == list(range(len(rows)))
    return works


def busy_share(works, workers):
    loads = [0.0] * workers
    for work in works:
        heapq.heapreplace(loads, loads[0] + work.weights.sum())
    return sum(loads) / workers / max(loads)


@pytest.mark.parametrize(("files", "workers"), [(3, 2), (17, 16), (24, 16), (24, 64), (70, 64), (150, 128)])
def test_a_few_long_recordings_keep_the_workers_busy(files, workers):
    works = divided([600 * MB] * files, workers, segments=60)
    assert busy_share(works, workers) > 0.8
    for work in works:
        for job in np.split(np.arange(len(work.rows)), np.cumsum(work.counts)[:-1]):
            paths, offsets = work.rows.take(job).to_pydict().values()
            assert len(set(paths)) == 1
            assert max(offsets) - min(offsets) == len(job) - 1


@pytest.mark.parametrize(("files", "workers"), [(2, 2), (32, 16), (500, 64)])
def test_recordings_that_end_together_stay_whole(files, workers):
    assert sum(len(work.counts) for work in divided([600 * MB] * files, workers, segments=10)) == files


def test_only_the_recordings_that_can_be_shared_are_cut():
    def shareable(locations):
        return {location for location in locations if location.path == "1"}

    works = divided([600 * MB] * 2, 8, segments=16, shareable=shareable)
    assert sorted(work.rows[0][0].as_py() for work in works) == ["0", *["1"] * 8]


def test_many_quick_workers_get_fewer_tasks_and_still_end_together():
    (pace := jobs.Pace()).note(70 * MB)
    paced, plain = (divided([MB] * 10_000, 64, pace=each) for each in (pace, jobs.Pace()))
    assert len(paced) < len(plain) * 0.7
    assert busy_share(paced, 64) > 0.9


def test_quick_rows_do_not_hand_the_rest_to_a_few_workers():
    (pace := jobs.Pace()).note(100_000 * MB)
    assert max(len(work.rows) for work in divided([MB] * 192, 32, pace=pace)) == 2


def pid(_):
    return os.getpid()


def test_a_worker_that_is_done_goes_before_a_new_one(monkeypatch):
    def slowly():
        for number in range(3):
            yield number
            deadline = time.monotonic() + 30
            while not any(worker.poll() for worker in pool._processes) and time.monotonic() < deadline:
                time.sleep(0.01)

    with closing(LocalPool(8)) as pool:
        pids = list(pool.map(pid, slowly()))
    assert pids == pids[:1] * 3


def test_drawing_the_first_task_may_use_the_pool_and_lose_a_worker():
    def tasks():
        assert not list(pool.map(os._exit, [1], on_loss=lambda task: ()))
        yield from pool.map(pid, [0])

    with closing(LocalPool(1)) as pool:
        (first,) = pool.map(pid, [0])
        (last,) = pool.map(pid, tasks())
        assert [process.pid for process in pool._processes.values()] == [last] != [first]


def test_the_benchmark_makes_distinct_rows_and_replays_their_tasks(tmp_path):
    rows = [
        {"audio_filepath": row["audio"], "duration": 1, "text": "a"}
        for row in write_clips(tmp_path / "corpus", 2, "flac", seconds=1)
    ]
    (tmp_path / "corpus/manifest.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    command = [sys.executable, ROOT / "benchmarks/many_cores.py", tmp_path / "corpus", tmp_path, "--workers=4"]
    *_, last = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout.splitlines()
    assert last.startswith("| 20 | 4 | ")
