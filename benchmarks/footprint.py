"""`prep run` beside the baselines: whole processes, in turn, with equal workers and an empty output folder.

    python benchmarks/run.py BENCH CORPUS [CORPUS ...] [--against tuned,decode] [--repeats 3] [--workers 2]

BENCH is the folder that holds baselines.py. Each CORPUS is a folder made by its make_corpus.py.
"""

import argparse
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pyarrow.compute as pc

from prep.store.references import reference_columns
from prep.store.versions import Version

PREP = [str(Path(sys.executable).with_name("prep"))]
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


def write_pipeline(corpus: Path, folder: Path) -> Path:
    with open(corpus / "manifest.jsonl") as manifest:
        video = json.loads(manifest.readline()).get("video_filepath")
    stages: list[object] = ["clean_text", "load_audio"]
    if video:
        stages.append({"load_video": {"size": [96, 96] if video.endswith(".mp4") else [32, 32]}})
    stages += ["tokenize", {"filter_length": {"min_seconds": 0.5}}, "estimate_buckets"]
    pipeline = {"splits": {"train": str(corpus.resolve() / "manifest.jsonl")}, "stages": stages}
    (folder / "pipeline.yaml").write_text(json.dumps(pipeline))
    return folder / "pipeline.yaml"


def store_overhead(store: Path, version: Version) -> float:
    rows = version.rows("train")
    payload = sum(pc.sum(pc.struct_field(rows[name], "size")).as_py() for name in reference_columns(rows.schema))
    return sum({path.stat().st_ino: path.stat().st_size for path in store.rglob("*")}.values()) / payload


def compare(corpus: Path, options: argparse.Namespace, folder: Path) -> None:
    out, workers = folder / "out", ["--workers", options.workers]
    run = [*PREP, "run", write_pipeline(corpus, folder), "--output", out, "--json", *workers]
    results: dict[str, list[tuple[float, float, str]]] = {}
    for _ in range(options.repeats):
        for baseline in filter(None, options.against.split(",")):
            command = [sys.executable, options.bench / "baselines.py", baseline, corpus, out, *workers]
            results.setdefault(baseline, []).append(timed(*command))
            shutil.rmtree(out)
        results.setdefault("prep", []).append(timed(*run))
        built = json.loads(results["prep"][-1][2])
        overhead = store_overhead(out, Version.open(Path(built["path"])))
        results.setdefault("prep, text edit", []).append(timed(*run, "--set", "clean_text.case=upper"))
        shutil.rmtree(out)

    seconds = {name: statistics.median(result[0] for result in runs) for name, runs in results.items()}
    print(f"{corpus.name}: {built['splits']['train']['kept']} rows kept; the store is {overhead:.3f}x the payload")
    for name, runs in results.items():
        ratio = f"{seconds['tuned'] / seconds[name]:5.2f}x tuned" if "tuned" in seconds else ""
        each = " ".join(f"{result[0]:.2f}" for result in runs)
        print(f"  {name:16}{seconds[name]:7.2f} s {max(result[1] for result in runs):6.0f} MB  {ratio}  ({each})")


def compare_start_up() -> None:
    commands = {"prep --help": [*PREP, "--help"], "imports": [sys.executable, "-c", "import typer, rich, pydantic"]}
    times: dict[str, list[float]] = {name: [] for name in commands}
    for _ in range(9):
        for name, command in commands.items():
            started = time.perf_counter()
            subprocess.run(command, check=True, capture_output=True)
            times[name].append(time.perf_counter() - started)
    ours, floor = map(statistics.median, times.values())
    print(f"prep --help: {ours:.3f} s, {ours / floor:.2f}x the {floor:.3f} s of importing typer, rich and pydantic")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("bench", type=Path)
    parser.add_argument("corpora", type=Path, nargs="*")
    parser.add_argument("--against", default="tuned")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--workers", type=int, default=os.cpu_count())
    options = parser.parse_args()
    for corpus in options.corpora:
        with tempfile.TemporaryDirectory() as folder:
            compare(corpus, options, Path(folder))
    compare_start_up()


if __name__ == "__main__":
    main()
