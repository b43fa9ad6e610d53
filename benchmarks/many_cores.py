"""The serial share of a cold run, and what it predicts for more workers than this machine has cores.

    python benchmarks/many_cores.py CORPUS FOLDER [--times 10] [--workers 16 64 128]

CORPUS is an audio corpus from make_corpus.py. It is run `--times` over, through symbolic links: each copy of a row
starts 10 ms later, so it has its own path, cache key and samples. FOLDER needs room for one store of that size.

For each count, `prep run` really starts that many workers and cuts its tasks for them, but only one task runs on each
core at a time. The CPU time of every task is noted, and the driver's when it handed the task out. The tasks are then
replayed as if each worker and the driver had a core. Time with no tasks out is serial, and counts as it was measured.

Efficiency is the time on one worker, over the count times the predicted time. The work in it comes from a run of one
copy on this machine's cores, so starting more workers counts as loss. The driver commits each second, so the longer
run here overstates its CPU time. The replay knows no limit of memory bandwidth or of the disk, so the last column says
what the disk must take.
"""

import argparse
import heapq
import json
import multiprocessing
import os
import shutil
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

HEADER = (
    "| Rows | Workers | Tasks | Serial | Driver's CPU beside the workers | Workers' CPU | Serial share "
    "| Predicted seconds | Efficiency | Disk, MB/s |\n|--:|--:|--:|--:|--:|--:|--:|--:|--:|--:|"
)
SHIFT_SECONDS = 0.01

_cores = multiprocessing.Semaphore(os.cpu_count() or 1)
_counted = 0.0


@dataclass
class Map:
    """One call of the executor. Times are CPU seconds, but for `wall`."""

    handed_out: list[float] = field(default_factory=list)
    costs: dict[int, float] = field(default_factory=dict)
    driver: float = 0
    wall: float = 0

    def replayed(self, workers: int) -> float:
        free = [0.0] * workers
        for number, earliest in enumerate(self.handed_out):
            heapq.heapreplace(free, max(free[0], earliest) + self.costs[number])
        return max(*free, self.driver)


@dataclass
class Run:
    seconds: float
    maps: list[Map]
    stored_bytes: int

    @property
    def serial(self) -> float:
        return self.seconds - sum(each.wall for each in self.maps)

    @property
    def work(self) -> float:
        return sum(sum(each.costs.values()) for each in self.maps)


def _on_a_core(function: Callable, numbered: tuple[int, Any]) -> tuple[int, float, Any]:
    """A task's cost is all that its worker did since the last one, so the first bears the worker's start."""
    global _counted
    with _cores:
        result = function(numbered[1])
    before, _counted = _counted, time.process_time()
    return numbered[0], _counted - before, result


def traced_prep(report: Path) -> None:
    """The `prep` command, noting each `Map`."""
    import prep.cli
    from prep.executors.local import LocalPool

    maps, plain = [], LocalPool.map

    def traced(pool: LocalPool, function: Callable, tasks: Iterable, *_: object, **__: object) -> Iterator:
        maps.append(noted := Map())
        wall, cpu = time.perf_counter(), time.process_time()

        def numbered() -> Iterator[tuple[int, Any]]:
            for pair in enumerate(tasks):
                noted.handed_out.append(time.process_time() - cpu)
                yield pair

        for number, cost, result in plain(pool, partial(_on_a_core, function), numbered()):
            noted.costs[number] = cost
            yield result
        noted.wall, noted.driver = time.perf_counter() - wall, time.process_time() - cpu

    LocalPool.map = traced
    try:
        prep.cli.main()
    finally:
        report.write_text(json.dumps([vars(each) | {"costs": list(each.costs.items())} for each in maps]))


def repeated(corpus: Path, times: int, folder: Path) -> int:
    """Write a manifest of the corpus so many times over, and count its rows."""
    rows = [json.loads(line) for line in (corpus / "manifest.jsonl").read_text().splitlines()]
    folder.mkdir()
    with open(folder / "manifest.jsonl", "w") as manifest:
        for copy in range(times):
            (folder / str(copy)).symlink_to(corpus)
            shift = copy * SHIFT_SECONDS
            for row in rows:
                span = {"offset": row.get("offset", 0) + shift, "duration": row["duration"] - shift}
                print(json.dumps(row | span | {"audio_filepath": f"{copy}/{row['audio_filepath']}"}), file=manifest)
    return times * len(rows)


def measure(folder: Path, rows: int, workers: int) -> Run:
    from jobs.inputs import write_pipeline
    from jobs.timing import process

    pipeline, report = write_pipeline(folder, folder), folder / "maps.json"
    # Otherwise this run would pay for freeing the last one's store.
    os.sync()
    started = time.perf_counter()
    built = process(sys.executable, __file__, "--trace", report, "run", pipeline, "--json", "--workers", workers)
    seconds = time.perf_counter() - started
    if (kept := json.loads(built)["splits"]["train"]["kept"]) < 0.99 * rows:
        raise RuntimeError(f"Only {kept} of {rows} rows were kept.")
    stored = sum(pack.stat().st_size for pack in (folder / "store/packs").iterdir())
    shutil.rmtree(folder / "store")
    maps = [Map(**each | {"costs": dict(each["costs"])}) for each in json.loads(report.read_text())]
    return Run(seconds, maps, stored)


def table_row(rows: int, workers: int, run: Run, work: float) -> str:
    parallel = sum(each.replayed(workers) for each in run.maps)
    predicted, alone = run.serial + parallel, run.serial + work
    cells = [f"{count:,}" for count in (rows, workers, sum(len(each.costs) for each in run.maps))]
    cells += [f"{seconds:.2f} s" for seconds in (run.serial, sum(each.driver for each in run.maps), run.work)]
    cells += [f"{run.serial / alone:.1%}", f"{predicted:.2f}", f"{alone / (workers * predicted):.0%}"]
    return f"| {' | '.join(cells)} | {run.stored_bytes / parallel / 1e6:,.0f} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    for folder in ("corpus", "folder"):
        parser.add_argument(folder, type=lambda text: Path(text).resolve())
    parser.add_argument("--times", type=int, default=10)
    parser.add_argument("--workers", type=int, nargs="+", default=[16, 64, 128])
    options = parser.parse_args()
    for path in options.corpus.rglob("*.*"):
        path.read_bytes()

    options.folder.mkdir(parents=True, exist_ok=True)
    print(HEADER)
    with tempfile.TemporaryDirectory(dir=options.folder) as scratch:
        once, many, cores = Path(scratch, "once"), Path(scratch, "many"), os.cpu_count() or 1
        rows = repeated(options.corpus, 1, once)
        usual = measure(once, rows, cores)
        print(table_row(rows, cores, usual, usual.work), flush=True)
        rows = repeated(options.corpus, options.times, many)
        for workers in options.workers:
            print(table_row(rows, workers, measure(many, rows, workers), usual.work * options.times), flush=True)


if __name__ == "__main__":
    if sys.argv[1:2] == ["--trace"]:
        del sys.argv[1]
        traced_prep(Path(sys.argv.pop(1)))
    else:
        main()
