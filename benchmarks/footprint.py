"""The memory and disk space that a cold `prep run` takes, beside the memory of baselines.py.

    python benchmarks/footprint.py CORPUS [CORPUS ...] [--workers 2]

Each CORPUS is a folder made by make_corpus.py.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pyarrow.compute as pc
from jobs.inputs import SCRIPTS, write_pipeline
from jobs.timing import PREP

from prep.store.references import reference_columns
from prep.store.versions import Version

# Reports the largest process, and being small itself lends none of them its own memory.
MEASURE = """
import resource, subprocess, sys, time
started = time.perf_counter()
subprocess.run(sys.argv[1:], check=True)
print(time.perf_counter() - started, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024)
"""


def timed(*command: object) -> tuple[float, float, str]:
    """Seconds, the peak MB of any one process, and the output."""
    # Otherwise this run would pay for writing out what the last one left in the page cache.
    os.sync()
    ran = subprocess.run([sys.executable, "-c", MEASURE, *map(str, command)], capture_output=True, text=True)
    if ran.returncode:
        sys.exit(ran.stderr)
    output, _, last = ran.stdout.rstrip().rpartition("\n")
    seconds, megabytes = map(float, last.split())
    return seconds, megabytes, output


def store_overhead(store: Path, version: Version) -> float:
    rows = version.rows("train")
    payload = sum(pc.sum(pc.struct_field(rows[name], "size")).as_py() for name in reference_columns(rows.schema))
    return sum({path.stat().st_ino: path.stat().st_size for path in store.rglob("*")}.values()) / payload


def compare(corpus: Path, options: argparse.Namespace, folder: Path) -> None:
    out, workers = folder / "out", ["--workers", options.workers]
    _, theirs, _ = timed(sys.executable, SCRIPTS / "baselines.py", "tuned", corpus, out, *workers)
    shutil.rmtree(out)
    _, ours, built = timed(PREP, "run", write_pipeline(corpus, folder), "--output", out, "--json", *workers)
    overhead = store_overhead(out, Version.open(Path(json.loads(built)["path"])))
    print(f"{corpus.name}: largest process {ours:.0f} MB, tuned's {theirs:.0f} MB; store {overhead:.3f}x the payload")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("corpora", type=Path, nargs="+")
    parser.add_argument("--workers", type=int, default=os.cpu_count())
    options = parser.parse_args()
    for corpus in options.corpora:
        with tempfile.TemporaryDirectory() as folder:
            compare(corpus, options, Path(folder))


if __name__ == "__main__":
    main()
