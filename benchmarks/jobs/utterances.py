"""Made-up rows for the benchmarks of sources, and the files that several layouts share."""

import csv
import gzip
import io
import json
import random
import tarfile
import wave
from collections.abc import Iterable, Sequence
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

SEGMENTS_PER_RECORDING = 10


class Utterance(NamedTuple):
    id: str
    speaker: str
    recording: str
    start: float
    duration: float
    text: str


@cache
def utterances(count: int, seed: int) -> list[Utterance]:
    """Named as in LibriSpeech, and in no sorted order."""
    rng = random.Random(seed)
    words = ["".join(rng.choices("etaoinshrdlcum", k=rng.randint(2, 9))) for _ in range(5000)]
    rows = []
    for number in range(count):
        if (place := number % SEGMENTS_PER_RECORDING) == 0:
            speaker = str(rng.randrange(max(2, count // 100)))
            recording = f"{speaker}-{rng.getrandbits(40)}"
        text = " ".join(rng.choices(words, k=rng.randint(4, 24))) + rng.choice([".", ", then."])
        span = place * 20 + rng.randrange(100) / 100, rng.randrange(100, 1900) / 100
        rows.append(Utterance(f"{recording}-{place:04}", speaker, recording, *span, text))
    return rows


@cache
def clip() -> bytes:
    """A WAV file of a quarter of a second. Reading a source decodes nothing, so one serves for every row."""
    file = io.BytesIO()
    with wave.open(file, "wb") as writer:
        writer.setparams((1, 2, 16000, 4000, "NONE", ""))
        writer.writeframes(random.Random(0).randbytes(8000))
    return file.getvalue()


def save(path: Path, data: bytes) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(gzip.compress(data, 1) if path.suffix == ".gz" else data)
    return path


def save_lines(path: Path, lines: Iterable[str]) -> Path:
    return save(path, "".join(f"{line}\n" for line in lines).encode())


def save_records(path: Path, records: Iterable[Any]) -> Path:
    return save_lines(path, map(json.dumps, records))


def save_tar(path: Path, members: Iterable[tuple[str, bytes]]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with tarfile.open(path, "w") as tar:
        for name, data in members:
            info = tarfile.TarInfo(name)
            info.size = len(data)
            tar.addfile(info, io.BytesIO(data))


def nemo_record(row: Utterance) -> dict[str, Any]:
    span = {"offset": row.start, "duration": row.duration}
    return {"audio_filepath": f"audio/{row.recording}.flac", **span, "speaker": row.speaker, "text": row.text}


def save_csv(path: Path, rows: Sequence[Utterance]) -> Path:
    writer = csv.DictWriter(text := io.StringIO(), list(nemo_record(rows[0])), lineterminator="\n")
    writer.writeheader()
    writer.writerows(map(nemo_record, rows))
    return save(path, text.getvalue().encode())


def save_kaldi(folder: Path, rows: Sequence[Utterance], entry: str, with_segments: bool) -> None:
    """`entry` gives a line of wav.scp from a recording's name."""
    recordings = dict.fromkeys(row.recording if with_segments else row.id for row in rows)
    save_lines(folder / "wav.scp", (f"{name} {entry.format(name)}" for name in recordings))
    save_lines(folder / "reco2dur", (f"{name} 200" for name in recordings))
    save_lines(folder / "text", (f"{row.id} {row.text}" for row in rows))
    save_lines(folder / "utt2spk", (f"{row.id} {row.speaker}" for row in rows))
    if with_segments:
        lines = (f"{row.id} {row.recording} {row.start} {row.start + row.duration:.2f}" for row in rows)
        save_lines(folder / "segments", lines)


def lhotse_recording(name: str, source: dict[str, Any], seconds: float) -> dict[str, Any]:
    length = {"sampling_rate": 16000, "num_samples": round(seconds * 16000), "duration": seconds}
    return {"id": name, "sources": [source | {"channels": [0]}], **length, "channel_ids": [0]}


def long_recording(name: str) -> dict[str, Any]:
    return lhotse_recording(name, {"type": "file", "source": f"audio/{name}.flac"}, 200.0)


def lhotse_supervision(row: Utterance) -> dict[str, Any]:
    span = {"start": row.start, "duration": row.duration, "channel": 0}
    return {"id": row.id, "recording_id": row.recording, **span, "text": row.text, "speaker": row.speaker}


def lhotse_cut(row: Utterance, recording: dict[str, Any]) -> dict[str, Any]:
    span = {"start": row.start, "duration": row.duration, "channel": 0}
    spoken = lhotse_supervision(row._replace(start=0))
    return {"id": row.id, **span, "supervisions": [spoken], "recording": recording, "type": "MonoCut"}
