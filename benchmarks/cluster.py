"""`prep run` on two Ray nodes of one CPU each, already up on loopback, beside a local pool of two.

python benchmarks/cluster.py speed CORPUS [--copies N]    a folder with a manifest.jsonl, as for run.py
python benchmarks/cluster.py driver ROWS [ROWS ...]       the driver's own time and memory for each row
"""

import argparse
import json
import os
import shutil
import statistics
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import soundfile
from run import PREP, write_pipeline

sys.path.append(str(Path(__file__).parent.parent / "tests" / "cluster"))
from loopback import ADDRESS, Cluster, Network, isolated

ON_RAY = ["--executor", "ray", "--address", ADDRESS]
IN_SESSION = """
import json, os, shutil, sys, time, prep, ray
pipeline, out, address, repeats = sys.argv[1:]
def timed(**options):
    os.sync()
    started = time.perf_counter()
    prep.run(pipeline, output=out, **options)
    seconds = time.perf_counter() - started
    shutil.rmtree(out)
    return seconds
local = [timed(workers=2) for _ in range(int(repeats) + 1)]
ray.init(address)
print(json.dumps([local[1:], [timed(executor="ray") for _ in range(int(repeats) + 1)][1:]]))
"""
DRIVER = """
import gc, json, resource, sys, time, prep
gc.set_threshold(100_000)
prep.run(sys.argv[1], executor="ray", address=sys.argv[2])
print(json.dumps([time.process_time(), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024]))
"""


def answer(network: Network, *command: object) -> object:
    ran = network.run(*command)
    if ran.returncode:
        sys.exit(ran.stderr)
    return json.loads(ran.stdout)


def report(label: str, local: list[float], on_ray: list[float]) -> None:
    each = " against ".join(" ".join(f"{seconds:.2f}" for seconds in runs) for runs in (on_ray, local))
    print(f"{label}: Ray takes {statistics.median(on_ray) / statistics.median(local):.2f}x ({each} s)", flush=True)


def copy_corpus(corpus: Path, folder: Path, copies: int) -> Path:
    """Each copy of a row skips another number of samples, so the cache cannot answer one with another."""
    rows = [json.loads(line) for line in (corpus / "manifest.jsonl").read_text().splitlines()]
    with open(folder / "manifest.jsonl", "w") as manifest:
        for copy in range(copies):
            (folder / str(copy)).symlink_to(corpus.resolve())
            for row in rows:
                span = {"offset": copy / 1000, "duration": row["duration"] - copy / 1000}
                print(json.dumps(row | span | {"audio_filepath": f"{copy}/{row['audio_filepath']}"}), file=manifest)
    return folder


def speed(network: Network, folder: Path, options: argparse.Namespace) -> None:
    corpus = options.corpus if options.copies == 1 else copy_corpus(options.corpus, folder, options.copies)
    pipeline, out = write_pipeline(corpus, folder), folder / "out"
    times: tuple[list[float], list[float]] = [], []
    versions = set()
    for _ in range(options.repeats):
        for runs, where in zip(times, (["--workers", 2], ON_RAY), strict=True):
            os.sync()
            started = time.perf_counter()
            built = answer(network, *PREP, "run", pipeline, "--output", out, "--json", *where)
            runs.append(time.perf_counter() - started)
            versions.add(built["version"])
            shutil.rmtree(out)
    train = built["splits"]["train"]
    print(f"{train['kept']:,} rows, {train['seconds'] / 3600:.1f} hours; version ids: {', '.join(versions)}")
    report("the whole command", *times)
    if options.copies == 1:
        times = answer(network, sys.executable, "-c", IN_SESSION, pipeline, out, ADDRESS, options.repeats)
        report("prep.run in an open session", *times)


def driver(network: Network, folder: Path, options: argparse.Namespace) -> None:
    rng = np.random.default_rng(0)
    for count in options.rows:
        with open(folder / "manifest.jsonl", "w") as manifest:
            for number in range(count):
                if not (path := folder / f"{number}.wav").exists():
                    soundfile.write(path, rng.uniform(-0.1, 0.1, 160), 16000)
                text = f"{number} " + "a transcript of about the length of a sentence " * 3
                print(json.dumps({"audio_filepath": path.name, "text": text}), file=manifest)
        pipeline = folder / "pipeline.yaml"
        stages = ["clean_text", "load_audio", "tokenize"]
        pipeline.write_text(json.dumps({"splits": {"train": "manifest.jsonl"}, "stages": stages}))
        for state in ("cold", "warm"):
            seconds, megabytes = answer(network, sys.executable, "-c", DRIVER, pipeline, ADDRESS)
            print(f"{count:,} rows, {state}: the driver took {seconds:.2f} s of CPU and {megabytes:.0f} MB", flush=True)
        shutil.rmtree(folder / "build")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    kinds = parser.add_subparsers(required=True)
    compare, grow = kinds.add_parser("speed"), kinds.add_parser("driver")
    compare.add_argument("corpus", type=Path)
    compare.add_argument("--copies", type=int, default=1)
    compare.add_argument("--repeats", type=int, default=3)
    compare.set_defaults(measure=speed)
    grow.add_argument("rows", type=int, nargs="+")
    grow.set_defaults(measure=driver)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, isolated() as network:
        cluster = Cluster(network)
        cluster.add_node(cpus=1)
        cluster.add_node(cpus=1)
        options.measure(network, Path(folder), options)


if __name__ == "__main__":
    main()
