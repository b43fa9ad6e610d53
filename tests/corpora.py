"""Small corpora and pipelines, made on the spot."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import soundfile

import prep

ROOT = Path(__file__).parent.parent
PREP = [sys.executable, "-m", "prep"]


def voice(seed, seconds=1.0, rate=16000, level=0.4):
    """A gliding tone with harmonics. Each seed gives another, and no two moments of one are alike."""
    rng = np.random.default_rng(seed)
    time = np.arange(round(seconds * rate)) / rate
    phase = 2 * np.pi * (rng.uniform(110, 220) * time + 6 * np.sin(rng.uniform(2, 5) * time))
    wave = sum(np.sin(harmonic * phase) / harmonic for harmonic in range(1, 6)) * (1.2 + np.sin(7 * time))
    return (level * wave / np.abs(wave).max()).astype(np.float32)


def write_clips(folder, count, suffix="wav", seconds=0.5, first=0):
    """Write distinct clips, and return their manifest rows."""
    folder.mkdir(parents=True, exist_ok=True)
    numbers = range(first, first + count)
    for number in numbers:
        soundfile.write(folder / f"{number}.{suffix}", voice(number, seconds + number % 7 / 50), 16000)
    return [{"id": f"clip{number}", "audio": f"{number}.{suffix}", "text": f"Clip, {number}!"} for number in numbers]


def write_pipeline(folder, rows, stages=("load_audio",), **settings):
    """`rows` is a list for one training split, or a mapping from split names to lists."""
    folder.mkdir(parents=True, exist_ok=True)
    splits = rows if isinstance(rows, dict) else {"train": rows}
    for split, records in splits.items():
        (folder / f"{split}.jsonl").write_text("".join(json.dumps(record, default=str) + "\n" for record in records))
    pipeline = {"name": "corpus", "splits": {split: f"{split}.jsonl" for split in splits}, "stages": list(stages)}
    (folder / "pipeline.yaml").write_text(json.dumps(pipeline | settings, indent=1, default=str))
    return folder / "pipeline.yaml"


def build(folder, rows, stages=("load_audio",), workers=0, **settings):
    return prep.run(write_pipeline(folder, rows, stages, **settings), workers=workers)


def rejected(version):
    """The lines of rejected.jsonl, by id."""
    lines = (Path(version) / "rejected.jsonl").read_bytes().splitlines()
    return {row["id"]: row for row in map(json.loads, lines)}


def command(*arguments, **options):
    return subprocess.run([*PREP, *map(str, arguments)], capture_output=True, text=True, check=False, **options)
