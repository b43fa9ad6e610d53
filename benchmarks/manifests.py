"""Time and memory of reading a million rows, beside Lhotse loading the same rows as cuts.

    python benchmarks/manifests.py FOLDER [--rows 1000000] [--only jsonl csv kaldi lhotse]

Each reader runs in a fresh process, and its imports are not timed. Rows are segments in random order with
no id in JSON Lines and CSV, so prep also makes ids and proves them distinct. Lhotse reads uncompressed cuts:
`lhotse` keeps them, as prep keeps its rows, and `lazy` only goes through them.
"""

import argparse
import json
import resource
import subprocess
import sys
import time
from multiprocessing import Pool
from pathlib import Path

from jobs.utterances import lhotse_cut, long_recording, nemo_record, save_csv, save_kaldi, save_records, utterances

PATHS = {"jsonl": "train.jsonl", "csv": "train.csv", "kaldi": "kaldi", "lhotse": "cuts.jsonl", "lazy": "cuts.jsonl"}


def write_manifests(folder: Path, count: int) -> None:
    rows = utterances(count, seed=0)
    save_records(folder / PATHS["jsonl"], map(nemo_record, rows))
    save_csv(folder / PATHS["csv"], rows)
    save_records(folder / PATHS["lhotse"], (lhotse_cut(row, long_recording(row.recording)) for row in rows))
    save_kaldi(folder / PATHS["kaldi"], rows, "audio/{}.flac", with_segments=True)
    (folder / "done").touch()


def measure(reader: str, path: Path) -> dict[str, float]:
    if reader in ("lhotse", "lazy"):
        from lhotse import CutSet

        start = time.perf_counter()
        cuts = CutSet.from_file(path)
        durations = [cut.duration for cut in (cuts if reader == "lazy" else cuts.to_eager())]
        seconds = time.perf_counter() - start
        rows, total = len(durations), sum(durations)
    else:
        import pyarrow.compute as pc

        from prep.core.arrow_start import start_arrow_without_pandas
        from prep.sources.splits import Split, read_splits

        start_arrow_without_pandas()
        start = time.perf_counter()
        table = read_splits({"train": Split.model_validate(path)}).rows
        seconds = time.perf_counter() - start
        rows, total = len(table), pc.sum(table["duration"]).as_py()
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    return {"seconds": seconds, "rows": rows, "hours": total / 3600, "megabytes": peak}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--only", nargs="*", choices=PATHS, default=list(PATHS))
    parser.add_argument("--child", choices=PATHS, help=argparse.SUPPRESS)
    options = parser.parse_args()
    folder = options.folder / str(options.rows)
    if options.child:
        print(json.dumps(measure(options.child, folder / PATHS[options.child])))
        return
    if not (folder / "done").exists():
        # Elsewhere, because a child's peak of memory starts from its parent's.
        with Pool(1) as pool:
            pool.apply(write_manifests, [folder, options.rows])
    command = [sys.executable, __file__, str(options.folder), "--rows", str(options.rows), "--child"]
    results = {reader: json.loads(subprocess.check_output([*command, reader])) for reader in options.only}
    for reader, result in results.items():
        ratio = f"{results['lhotse']['seconds'] / result['seconds']:5.1f}x" if "lhotse" in results else ""
        print(f"{reader:7}{result['seconds']:7.2f} s {result['megabytes']:6.0f} MB {result['hours']:9.2f} h {ratio}")
        if result["rows"] != options.rows:
            sys.exit(f"{reader} read {result['rows']} rows")


if __name__ == "__main__":
    main()
