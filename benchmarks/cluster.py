"""`prep run` on two Ray nodes of one CPU each, already up on loopback, beside a local pool of two.

python benchmarks/cluster.py speed CORPUS              a folder with a manifest.jsonl
python benchmarks/cluster.py driver ROWS [ROWS ...]    the driver's own time and memory for each row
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
from typing import Any

import numpy as np
import soundfile
from jobs.inputs import write_pipeline
from jobs.timing import PREP

sys.path.append(str(Path(__file__).parent.parent / "tests" / "cluster"))
from loopback import ADDRESS, Cluster, Network, isolated

ON_RAY = ["--executor", "ray", "--address", ADDRESS]
DRIVER = """
import gc, json, resource, sys, time, prep
gc.set_threshold(100_000)
prep.run(sys.argv[1], executor="ray", address=sys.argv[2])
print(json.dumps([time.process_time(), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024]))
"""


def answer(network: Network, *command: object) -> Any:
    ran = network.run(*command)
    if ran.returncode:
        sys.exit(ran.stderr)
    return json.loads(ran.stdout)


def speed(network: Network, folder: Path, options: argparse.Namespace) -> None:
    pipeline, out = write_pipeline(options.corpus, folder), folder / "out"
    times: tuple[list[float], list[float]] = [], []
    versions = set()
    for _ in range(options.repeats):
        for runs, where in zip(times, (["--workers", 2], ON_RAY), strict=True):
            os.sync()
            started = time.perf_counter()
            built = answer(network, PREP, "run", pipeline, "--output", out, "--json", *where)
            runs.append(time.perf_counter() - started)
            versions.add(built["version"])
            shutil.rmtree(out)
    train = built["splits"]["train"]
    print(f"{train['kept']:,} rows, {train['seconds'] / 3600:.1f} hours; version ids: {', '.join(versions)}")
    local, on_ray = map(statistics.median, times)
    each = " against ".join(" ".join(f"{seconds:.2f}" for seconds in runs) for runs in reversed(times))
    print(f"Ray takes {on_ray / local:.2f}x the local pool's time ({each} s)")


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
