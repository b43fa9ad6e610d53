"""Fuzz the manifest and pipeline parsers, and print one example of each kind of fault.

python benchmarks/fuzz.py [--examples 5000] [--seed 0] [--only damaged_manifests]
"""

import argparse
import sys
import time
import traceback
from collections import Counter
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))

from fuzzing import PROPERTIES, check

faults = Counter()


def show(error, folder):
    ours = [frame for frame in traceback.extract_tb(error.__traceback__) if "site-packages" not in frame.filename]
    kind = " < ".join(f"{Path(frame.filename).name}:{frame.lineno}" for frame in ours[:-4:-1])
    faults[kind] += 1
    if faults[kind] == 1:
        print(f"{kind}\n  {type(error).__name__}: {str(error)!a:.400}", flush=True)
        for path in sorted(filter(Path.is_file, folder.iterdir())):
            print(f"  {path.name}: {path.read_bytes().replace(bytes(2), b'')!r:.900}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--examples", type=int, default=5000, help="for each property")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--only", action="append", choices=[holds.__name__ for holds in PROPERTIES])
    options = parser.parse_args()
    for holds in PROPERTIES:
        if holds.__name__ in (options.only or [holds.__name__]):
            started, before = time.process_time(), faults.total()
            check(holds, options.examples, options.seed, show)
            spent = time.process_time() - started
            print(f"{holds.__name__}: {faults.total() - before} of {options.examples:,} failed ({spent:.0f} s of CPU)")
    sys.exit(bool(faults))
