"""From untranscribed recordings to a version of segments. Every side is a process, and pays for its start."""

import json
from importlib.metadata import distribution
from pathlib import Path

import numpy as np
import soundfile
from recordings import speech_clips

from jobs.inputs import Inputs
from jobs.timing import PREP, Sides, benchmark, process, python

# `lhotse workflows activity-detection`, then cuts saved as audio. Lhotse would fetch the same model from GitHub.
LHOTSE = """
import sys, pathlib, lhotse, silero_vad
from concurrent.futures import ProcessPoolExecutor
from lhotse.workflows.activity_detection import SileroVAD16k
SileroVAD16k._get_model = lambda *_, **__: (silero_vad.load_silero_vad(), [silero_vad.get_speech_timestamps])
folder, out, workers = pathlib.Path(sys.argv[1]), pathlib.Path(sys.argv[2]), int(sys.argv[3])
recordings, detector = lhotse.RecordingSet.from_dir(folder, "talk*"), SileroVAD16k()
def detect(recording):
    return detector(recording)
with ProcessPoolExecutor(workers) as pool:
    found = lhotse.SupervisionSet.from_segments(each for part in pool.map(detect, recordings) for each in part)
cuts = lhotse.CutSet.from_manifests(recordings, found).trim_to_supervisions(keep_overlapping=False).to_eager()
cuts = cuts.resample(16000).save_audios(out, num_jobs=workers, progress_bar=False)
cuts.to_file(out / "cuts.jsonl")
print(sum(cut.duration for cut in cuts))
"""
BARE = """
import os, sys, pathlib, numpy as np, soundfile, soxr
from concurrent.futures import ProcessPoolExecutor
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
import onnxruntime
def detect(path):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    session = onnxruntime.InferenceSession(sys.argv[2], options)
    samples, rate = soundfile.read(path, dtype="float32")
    samples = np.pad(samples if rate == 16000 else soxr.resample(samples, rate, 16000), (64, 511))
    frames, h = np.lib.stride_tricks.sliding_window_view(samples, 576)[::512], np.zeros((1, 1, 128), np.float32)
    c = h
    for at in range(0, len(frames), 512):
        found, h, c = session.run(None, {"input": frames[at : at + 512].copy(), "h": h, "c": c})
with ProcessPoolExecutor(int(sys.argv[3])) as pool:
    list(pool.map(detect, pathlib.Path(sys.argv[1]).glob("talk*")))
"""


def _talks(inputs: Inputs, suffix: str, count: int, minutes: int) -> Path:
    """Utterances with pauses between them."""
    folder = inputs.kept / f"talks-{suffix}-{count}-{minutes}-{inputs.seed}"
    if not (folder / "done").exists():
        folder.mkdir(exist_ok=True)
        clips = [soundfile.read(clip.path, dtype="float32") for clip in speech_clips(inputs.data)]
        rng, rate = np.random.default_rng(inputs.seed), clips[0][1]
        for number in range(count):
            with soundfile.SoundFile(folder / f"talk{number}.{suffix}", "w", rate, 1) as file:
                while file.frames < 60 * minutes * rate:
                    file.write(np.append(clips[rng.integers(len(clips))][0], np.zeros(rng.integers(2 * rate))))
        (folder / "done").touch()
    return folder


def _sides(inputs: Inputs, suffix: str) -> Sides:
    count, minutes = inputs.pick((2, 5), (2, 20))
    folder, workers = _talks(inputs, suffix, count, minutes), max(inputs.workers, 1)
    model = distribution("silero-vad").locate_file("silero_vad/data/silero_vad_16k_sequence.onnx")
    pipeline = inputs.scratch / "talks.yaml"
    pipeline.write_text(json.dumps({"splits": {"train": f"{folder}/talk*"}, "stages": ["segment", "load_audio"]}))

    def ours(out: Path) -> float:
        printed = process(PREP, "run", pipeline, f"--output={out}", f"--workers={inputs.workers}", "--json")
        return json.loads(printed)["splits"]["train"]["seconds"]

    return Sides(
        f"{count * minutes} minutes",
        ours,
        {"Lhotse": lambda out: float(python(LHOTSE, folder, out, workers))},
        {"decoding and batched Silero": lambda _: python(BARE, folder, model, workers)},
        # Our rows have padding and the short pauses.
        agree=lambda ours, theirs: theirs < ours < 1.5 * theirs,
    )


@benchmark("stage segment")
def segment(inputs: Inputs) -> Sides:
    return _sides(inputs, "flac")


@benchmark("stage segment of MP3")
def segment_mp3(inputs: Inputs) -> Sides:
    return _sides(inputs, "mp3")
