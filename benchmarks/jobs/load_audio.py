"""`load_audio` on the formats that the five corpora lack, from the files to 16 kHz samples on disk.

Our side is a whole `prep.run` into an empty store, so it also hashes, checks and draws the report.
"""

import json
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import prep
from jobs.inputs import Inputs
from jobs.timing import Sides, benchmark
from prep.runner.build import Result

RATE = 16000
# The suffix, encoder, rate and channels.
FORMATS = {
    "stereo WAV": ("wav", "pcm_s16le", 44100, 2),
    "Opus": ("opus", "libopus", 48000, 1),
    "AAC": ("m4a", "aac", 44100, 1),
}


def _files(inputs: Inputs, name: str) -> list[Path]:
    """The start of the flac corpus, encoded again."""
    import av
    import soundfile
    import soxr

    suffix, codec, rate, channels = FORMATS[name]
    layout = "mono" if channels == 1 else "stereo"
    folder = inputs.kept / f"{inputs.corpus('flac').name}-{suffix}"
    folder.mkdir(exist_ok=True)
    paths = []
    for source in sorted(inputs.corpus("flac").glob("*.flac"))[: inputs.pick(30, 300)]:
        paths.append(folder / f"{source.stem}.{suffix}")
        if not paths[-1].exists():
            samples = soxr.resample(*soundfile.read(source, dtype="float32"), rate)
            frame = av.AudioFrame.from_ndarray(np.stack([samples, samples / 2][:channels]), "fltp", layout)
            frame.sample_rate, frame.pts = rate, 0
            with av.open(unfinished := folder / f"unfinished.{suffix}", "w") as file:
                quickly = {"compression_level": "0", "aac_coder": "fast"}
                track = file.add_stream(codec, rate=rate, layout=layout, options=quickly)
                file.mux(track.encode(frame) + track.encode())
            unfinished.rename(paths[-1])
        paths[-1].read_bytes()
    return paths


def _with_soundfile(path: str) -> tuple[np.ndarray, int]:
    import soundfile

    samples, rate = soundfile.read(path, dtype="float32", always_2d=True)
    return samples @ np.full(samples.shape[1], 1 / samples.shape[1], np.float32), rate


def _with_pyav(path: str) -> tuple[np.ndarray, int]:
    import av

    with av.open(path) as file:
        samples = np.concatenate([frame.to_ndarray()[0] for frame in file.decode(audio=0)])
        return samples, file.streams.audio[0].rate


def load_audio(name: str, inputs: Inputs) -> Sides:
    import datasets
    import soxr

    datasets.disable_progress_bars()
    rows = [{"audio": str(path)} for path in _files(inputs, name)]
    manifest, pipeline = inputs.scratch / "rows.jsonl", inputs.scratch / "audio.yaml"
    manifest.write_text("".join(json.dumps(row) + "\n" for row in rows))
    pipeline.write_text(json.dumps({"splits": {"train": str(manifest)}, "stages": ["load_audio"]}))
    peer, decode = ("soundfile", _with_soundfile) if name == "stereo WAV" else ("PyAV", _with_pyav)

    def ours(out: Path, limit: int | None = None) -> Result:
        return prep.run(pipeline, output=out, workers=inputs.workers, limit=limit)

    def load(row: dict) -> dict:
        samples = soxr.resample(*decode(row["audio"]), RATE) * 32768
        return {"audio": samples.clip(-32768, 32767).astype(np.int16).tobytes()}

    def theirs(out: Path, limit: int | None = None) -> Any:
        out.mkdir()
        files = {"cache_file_name": str(out / "audio.arrow"), "new_fingerprint": "audio"}
        return datasets.Dataset.from_list(rows[:limit]).map(load, num_proc=None if limit else inputs.workers, **files)

    def agree(result: Result, dataset: Any) -> bool:
        """But for the encoder's padding at the end, which the peer keeps."""
        pairs = zip(prep.load(result)["train"]["audio"], dataset["audio"], strict=True)
        gaps = (a[:-RATE] - np.frombuffer(b, np.int16)[: len(a) - RATE] / 32768 for a, b in pairs)
        return all(np.abs(gap).max(initial=0) < 1e-3 for gap in gaps)

    ours(inputs.scratch / "warm store", 1)
    theirs(inputs.scratch / "warm peer", 1)
    return Sides(f"{len(rows):,} rows", ours, {f"datasets, {peer}": theirs}, agree=agree)


for name in FORMATS:
    benchmark(f"stage load_audio from {name}")(partial(load_audio, name))
