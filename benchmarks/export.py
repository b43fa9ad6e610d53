"""`prep export` in every format, and its Shar beside Lhotse's `to_shar`: whole processes with equal workers.

    python benchmarks/export.py CORPUS [--repeats 3] [--workers 2] [--audio-format wav] [--formats]

CORPUS is a folder with a manifest.jsonl of 16 kHz files. Lhotse starts from those files. `prep` is timed twice: the
export of a version that exists, and one `prep run` that goes from the same files and an empty store to the export.
"""

import argparse
import json
import os
import shutil
import statistics
import sys
import tempfile
from pathlib import Path

from run import PREP, timed

LAYOUTS = ["hf", "hf --raw", "parquet", "lhotse", "lhotse --shar", "nemo", "nemo --tarred", "fairseq", "webdataset"]
TO_SHAR = """
import json, sys
from pathlib import Path
from lhotse import CutSet, MonoCut, Recording, SupervisionSegment

corpus, out, audio_format, workers = Path(sys.argv[1]), Path(sys.argv[2]), sys.argv[3], int(sys.argv[4])
rows = [json.loads(line) for line in (corpus / "manifest.jsonl").read_text().splitlines()]
recordings = {path: Recording.from_file(corpus / path) for path in {row["audio_filepath"] for row in rows}}
cuts = []
for number, row in enumerate(rows):
    recording = recordings[row["audio_filepath"]]
    duration = row["duration"] if "offset" in row else recording.duration
    spoken = SupervisionSegment(str(number), recording.id, 0, duration, text=row["text"])
    cuts.append(MonoCut(str(number), row.get("offset", 0), duration, 0, [spoken], recording=recording))
out.mkdir()
CutSet(cuts).to_shar(out, {"recording": audio_format}, shard_size=250, num_jobs=workers)
"""


def write_pipeline(options: argparse.Namespace, folder: Path) -> Path:
    pipeline = {
        "splits": {"train": str(options.corpus.resolve() / "manifest.jsonl")},
        "stages": ["load_audio"],
        "exports": [{"format": "lhotse", "shar": True, "audio_format": options.audio_format, "path": "out"}],
    }
    (folder / "pipeline.yaml").write_text(json.dumps(pipeline))
    return folder / "pipeline.yaml"


def compare(options: argparse.Namespace, folder: Path) -> None:
    pipeline, out, workers = write_pipeline(options, folder), folder / "out", ["--workers", options.workers]
    export = [*PREP, "export", pipeline, out, *workers, "--format"]
    commands = {
        "Lhotse to_shar": [sys.executable, "-c", TO_SHAR, options.corpus, out, options.audio_format, options.workers],
        "run and export": [*PREP, "run", pipeline, *workers],
        "export alone": [*export, "lhotse", "--shar", "--audio-format", options.audio_format],
    }
    if options.formats:
        commands |= {layout: [*export, *layout.split()] for layout in LAYOUTS}
    results: dict[str, list[tuple[float, float, str]]] = {name: [] for name in commands}
    for _ in range(options.repeats):
        for name, command in commands.items():
            results[name].append(timed(*command))
            shutil.rmtree(out)
        shutil.rmtree(folder / "build")

    seconds = {name: statistics.median(result[0] for result in runs) for name, runs in results.items()}
    for name, runs in results.items():
        ratio = "" if name in LAYOUTS else f"{seconds['Lhotse to_shar'] / seconds[name]:5.2f}x Lhotse"
        each = " ".join(f"{result[0]:.2f}" for result in runs)
        print(f"{name:16}{seconds[name]:7.2f} s {max(result[1] for result in runs):6.0f} MB  {ratio:13} ({each})")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--workers", type=int, default=os.cpu_count())
    parser.add_argument("--audio-format", choices=["wav", "flac"], default="wav")
    parser.add_argument("--formats", action="store_true", help="Also time every other export.")
    with tempfile.TemporaryDirectory() as folder:
        compare(parser.parse_args(), Path(folder))


if __name__ == "__main__":
    main()
