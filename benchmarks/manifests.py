"""Times reading a large manifest, beside Lhotse loading the same rows as cuts.

    python benchmarks/manifests.py FOLDER [--rows 1000000] [--only jsonl csv kaldi lhotse]

Each reader runs in a fresh process, and its imports are not timed. Rows are segments in random order with
no id in JSON Lines and CSV, so prep also makes ids and proves them distinct. Lhotse reads uncompressed cuts:
`lhotse` keeps them, as prep keeps its rows, and `lazy` only goes through them.
"""

import argparse
import json
import random
import resource
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path

PATHS = {"jsonl": "train.jsonl", "csv": "train.csv", "kaldi": "kaldi", "lhotse": "cuts.jsonl", "lazy": "cuts.jsonl"}
SEGMENTS_PER_RECORDING = 10


def write_manifests(folder: Path, rows: int) -> None:
    rng = random.Random(0)
    words = ["".join(rng.choices("etaoinshrdlcum", k=rng.randint(2, 9))) for _ in range(5000)]
    sentences = [
        " ".join(rng.choices(words, k=rng.randint(4, 24))) + rng.choice([".", ", then."]) for _ in range(50000)
    ]
    (folder / "kaldi").mkdir(parents=True, exist_ok=True)
    names = [
        "train.jsonl",
        "train.csv",
        "cuts.jsonl",
        *(f"kaldi/{n}" for n in ("wav.scp", "segments", "text", "utt2spk")),
    ]
    with ExitStack() as stack:
        jsonl, csv, cuts, scp, segments, texts, speakers = (stack.enter_context((folder / n).open("w")) for n in names)
        csv.write("audio_filepath,offset,duration,speaker,text\n")
        for row in range(rows):
            if row % SEGMENTS_PER_RECORDING == 0:
                speaker = f"s{rng.randrange(5000):04}"
                recording = f"{speaker}-{rng.getrandbits(40):010x}"
                path = f"audio/{speaker}/{recording}.flac"
                scp.write(f"{recording} {path}\n")
            name, text = f"{recording}-{row % SEGMENTS_PER_RECORDING}", rng.choice(sentences)
            start, length = row % SEGMENTS_PER_RECORDING * 20 + rng.randrange(100) / 100, rng.randrange(100, 1900) / 100
            jsonl.write(
                f'{{"audio_filepath": "{path}", "offset": {start}, "duration": {length}, '
                f'"speaker": "{speaker}", "text": "{text}"}}\n'
            )
            csv.write(f"{path},{start},{length},{speaker},{json.dumps(text) if ',' in text else text}\n")
            segments.write(f"{name} {recording} {start} {start + length:.2f}\n")
            texts.write(f"{name} {text}\n")
            speakers.write(f"{name} {speaker}\n")
            cuts.write(
                f'{{"id": "{name}", "start": {start}, "duration": {length}, "channel": 0, "supervisions": '
                f'[{{"id": "{name}", "recording_id": "{recording}", "start": 0, "duration": {length}, "channel": 0, '
                f'"text": "{text}", "speaker": "{speaker}"}}], "recording": {{"id": "{recording}", "sources": '
                f'[{{"type": "file", "channels": [0], "source": "{path}"}}], "sampling_rate": 16000, '
                f'"num_samples": 3200000, "duration": 200.0, "channel_ids": [0]}}, "type": "MonoCut"}}\n'
            )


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

        from prep.cli.common import start_arrow_without_pandas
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
        write_manifests(folder, options.rows)
        (folder / "done").touch()
    command = [sys.executable, __file__, str(options.folder), "--rows", str(options.rows), "--child"]
    results = {reader: json.loads(subprocess.check_output([*command, reader])) for reader in options.only}
    for reader, result in results.items():
        ratio = f"{results['lhotse']['seconds'] / result['seconds']:5.1f}x" if "lhotse" in results else ""
        print(f"{reader:7}{result['seconds']:7.2f} s {result['megabytes']:6.0f} MB {result['hours']:9.2f} h {ratio}")
        if result["rows"] != options.rows:
            sys.exit(f"{reader} read {result['rows']} rows")


if __name__ == "__main__":
    main()
