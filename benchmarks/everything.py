"""Time every command, source, stage and export, and the data path, each beside its peer or its floor.

    python benchmarks/everything.py DATA FOLDER [--only PATTERN] [--size small|large] [--seed 1] [--repeats 3]

DATA holds real recordings, as recordings.py describes. Corpora are made in FOLDER, and kept there for the next run. It
prints a Markdown table, with the small input first in each cell, then whatever is slower than its peer, and the jobs
that failed or that DATA lacks the input for. Each result also goes to standard error as it comes. A side that has taken
`--patience` seconds is not repeated, so raise that for a median of the slow ones, such as whole runs.
"""

import argparse
import gc
import os
import pkgutil
import re
import sys
import tempfile
import time
import traceback
from importlib import import_module
from pathlib import Path

# As in baselines.py, and before NumPy is imported.
os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"

import jobs
from jobs.inputs import Inputs
from jobs.timing import JOBS, Sides, median_seconds
from recordings import MissingData

HEADER = "| Job | Input | `prep` | Peer | Faster by | Floor | Over the floor |\n|---|--:|--:|---|--:|---|--:|"


def job_names() -> list[str]:
    for module in pkgutil.iter_modules(jobs.__path__):
        import_module(f"jobs.{module.name}")
    return sorted(JOBS)


def duration(seconds: float) -> str:
    return f"{seconds:.3g} s" if seconds >= 0.1 else f"{seconds * 1000:.3g} ms"


def result_cells(sides: Sides, seconds: dict[str, float]) -> list[str]:
    ours = seconds["prep"]
    cells = [sides.amount, duration(ours)]
    for rivals, power in ((sides.peers, 1), (sides.floors, -1)):
        best = min(rivals or [""], key=lambda rival: seconds.get(rival, 0))
        cells += [best, f"{(seconds[best] / ours) ** power:.2f}x" if best else ""]
    return cells


def table_row(name: str, by_size: list[list[str]]) -> str:
    cells = (" / ".join(dict.fromkeys(sizes)) for sizes in zip(*by_size, strict=True))
    return f"| {' | '.join([name, *cells])} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    for folder in ("data", "folder"):
        parser.add_argument(folder, type=lambda text: Path(text).resolve())
    parser.add_argument("--only", default="", help="a regular expression for the names of the jobs")
    parser.add_argument("--size", choices=["small", "large"], help="the default is both")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--patience", type=float, default=3, help="seconds after which a side is not repeated")
    parser.add_argument("--workers", type=int, default=os.cpu_count())
    options = parser.parse_args()
    names = [name for name in job_names() if re.search(options.only, name)]
    options.folder.mkdir(exist_ok=True, parents=True)

    results: dict[str, list[list[str]]] = {name: [] for name in names}
    slower, failed, skipped, started = [], [], {}, time.monotonic()
    for size in [options.size] if options.size else ["small", "large"]:
        with tempfile.TemporaryDirectory(dir=options.folder) as shared:
            for name in names:
                with tempfile.TemporaryDirectory(dir=shared) as scratch:
                    folders = options.data, options.folder, Path(shared), Path(scratch)
                    try:
                        sides = JOBS[name](Inputs(*folders, size == "large", options.seed, options.workers))
                        # Or one side would pay for a collection over all that earlier jobs imported.
                        gc.freeze()
                        seconds = median_seconds(sides, Path(scratch), options.repeats, options.patience)
                    except MissingData as error:
                        skipped[name] = error
                        continue
                    except Exception:
                        traceback.print_exc()
                        failed.append(f"{name} ({size})")
                        continue
                    finally:
                        gc.unfreeze()
                results[name].append(result_cells(sides, seconds))
                print(f"{time.monotonic() - started:4.0f} s", table_row(name, results[name][-1:]), file=sys.stderr)
                if any(seconds[peer] < seconds["prep"] for peer in sides.peers or {}):
                    slower.append(f"{name} ({size})")
    print(HEADER, *(table_row(*result) for result in results.items() if result[1]), sep="\n")
    print(f"\nSlower than its peer: {', '.join(slower) or 'nothing'}.")
    for name, error in skipped.items():
        print(f"Skipped {name}: {error}.")
    if failed:
        sys.exit(f"Failed: {', '.join(failed)}.")


if __name__ == "__main__":
    main()
