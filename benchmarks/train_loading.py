"""An epoch of the loaders of jobs/feeding.py, with none of their files in the page cache.

    python benchmarks/train_loading.py DATA FOLDER [--seed 1] [--repeats 3]

The folders are those of everything.py, which times the same from a warm cache.
"""

import argparse
import gc
import os
import statistics
import tempfile
import time
from pathlib import Path

os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"

from jobs.feeding import loaders, rows_in_epoch
from jobs.inputs import Inputs


def evict(folder: Path) -> None:
    # Pages that are still mapped, or not yet written, would stay.
    gc.collect()
    os.sync()
    for path in filter(Path.is_file, folder.rglob("*")):
        with open(path, "rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    for folder in ("data", "folder"):
        parser.add_argument(folder, type=lambda text: Path(text).resolve())
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=options.folder) as name:
        inputs = Inputs(options.data, options.folder, Path(name), Path(name), True, options.seed, 2)
        for workers in (0, 2):
            made, seconds = loaders(inputs, workers), {}
            for name, (make, files) in [*made.items()] * options.repeats:
                evict(files)
                started = time.perf_counter()
                rows_in_epoch(make)
                seconds.setdefault(name, []).append(time.perf_counter() - started)
            for name, times in seconds.items():
                ours, theirs = statistics.median(seconds["prep"]), statistics.median(times)
                spread = f"{min(times):.2f} to {max(times):.2f}"
                print(f"{workers} workers  {name:24}{theirs:6.2f} s  ({spread})  {theirs / ours:.1f}x")


if __name__ == "__main__":
    main()
