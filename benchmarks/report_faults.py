"""Plant faults of every kind in real recordings, and count how many the checks find.

    python benchmarks/report_faults.py DATA [--seeds 2000 2016] [--corpora LibriSpeech,en,hi,zh-HK,grid] [--misses]

DATA holds LibriSpeech/, commonvoice/{en,hi,zh-HK} and grid/. For each seed and corpus, some speakers become the test
split, a few rows get each fault at a random strength, and `prep run` builds the result with default settings.
Seeds under 2000 are for working on the checks. The published table uses others.
"""

import argparse
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))

from report.planting import CORPORA, flagged_rows, read_corpus, trial

from prep.checks import CHECKS


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--seeds", type=int, nargs=2, default=(2000, 2016), metavar=("FIRST", "STOP"))
    parser.add_argument("--corpora", default=",".join(CORPORA))
    parser.add_argument("--misses", action="store_true", help="List each fault that was not found.")
    options = parser.parse_args()
    found, alarms = defaultdict(list), {}
    for corpus in options.corpora.split(","):
        rows = read_corpus(options.data.resolve(), corpus)
        with tempfile.TemporaryDirectory() as folder:
            places = Path(folder), Path(folder, "store")
            alarms[f"{corpus} ({len(rows)})"] = flagged_rows(rows, *places)
            for seed in range(*options.seeds):
                for name, kind, is_found in trial(rows, seed, 2, *places):
                    found[name].append(is_found)
                    if options.misses and not is_found:
                        print(f"missed {name} in {corpus}, seed {seed}, {kind}", flush=True)
    print(f"| Check | Planted | Found | Recall | {' | '.join(alarms)} |\n|---{'|--:' * (3 + len(alarms))}|")
    for name in (name for name in CHECKS if name in found):
        counts = [len(found[name]), sum(found[name]), f"{np.mean(found[name]):.1%}"]
        print(f"| `{name}` | {' | '.join(map(str, [*counts, *(len(ids[name]) for ids in alarms.values())]))} |")


if __name__ == "__main__":
    main()
