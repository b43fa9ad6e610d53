"""`transcribe` with Whisper, beside batched faster-whisper and Transformers' pipeline.

    python benchmarks/whisper_speed.py LIBRISPEECH [--rows 32] [--model NAME] [--device cuda] [--sides prep,...]

Each side is a new process that goes from FLAC files to texts, greedily, in English, with as many cores as `--workers`
and the same batch size. Models are converted beforehand. On a GPU, `busy` is the mean of nvidia-smi's utilisation from
its first work to its last. The peer needs `pip install faster-whisper`.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from itertools import pairwise
from pathlib import Path

import numpy as np
import soundfile

SIDES = ("prep", "faster-whisper", "prep:int8", "faster-whisper:int8", "prep:transformers", "pipeline")
RATE = 16000


def ours(files: list[str], variant: str, args: argparse.Namespace) -> list[str]:
    import prep
    from prep.store.versions import Version

    options = {"model": args.model, "language": "en", "device": args.device, "batch_size": args.batch_size}
    options |= {"int8": {"precision": "int8"}, "transformers": {"engine": "transformers"}}.get(variant, {})
    with tempfile.TemporaryDirectory() as folder:
        manifest = Path(folder, "train.jsonl")
        manifest.write_text("".join(json.dumps({"audio": file}) + "\n" for file in files))
        stages = ["load_audio", {"transcribe": {"fill_text": True, **options}}]
        pipeline = {"name": "labelled", "splits": {"train": str(manifest)}, "stages": stages}
        result = prep.run(pipeline, output=Path(folder, "store"), workers=args.workers)
        return Version.open(result.path).rows("train")["text"].to_pylist()


def faster_whisper(files: list[str], variant: str, args: argparse.Namespace) -> list[str]:
    """It batches the clips of one recording, so the files are joined, longest first."""
    from faster_whisper import BatchedInferencePipeline, WhisperModel

    precision = variant or ("float16" if args.device == "cuda" else "float32")
    model = WhisperModel(args.converted, args.device, compute_type=precision, cpu_threads=args.workers)
    audio = [soundfile.read(file, dtype="float32")[0] for file in files]
    order = np.argsort([-len(samples) for samples in audio])
    edges = np.cumsum([0, *(len(audio[at]) for at in order)]) / RATE
    segments, _ = BatchedInferencePipeline(model).transcribe(
        np.concatenate([audio[at] for at in order]),
        language="en",
        beam_size=1,
        batch_size=args.batch_size,
        clip_timestamps=[{"start": start, "end": end} for start, end in pairwise(edges)],
    )
    texts = [""] * len(files)
    for segment in segments:
        texts[order[edges.searchsorted(segment.start + 0.01) - 1]] += segment.text
    return texts


def pipeline(files: list[str], variant: str, args: argparse.Namespace) -> list[str]:
    import torch
    import transformers

    torch.set_num_threads(args.workers)
    dtype = torch.float16 if args.device == "cuda" else torch.float32
    listen = transformers.pipeline("automatic-speech-recognition", args.model, device=args.device, dtype=dtype)
    audio = (soundfile.read(file, dtype="float32")[0] for file in files)
    options = {"language": "en", "num_beams": 1}
    return [found["text"] for found in listen(audio, batch_size=args.batch_size, generate_kwargs=options)]


def converted(model: str) -> str:
    """The folder of the converted model, which both prep and faster-whisper then load."""
    from prep.models.asr import tokenizer_digest
    from prep.models.asr_ctranslate2 import converted_model
    from prep.models.languages import ModelLanguages
    from prep.models.pretrained import model_digest, model_folder

    folder = model_folder(model)
    assert ModelLanguages(model, folder).codes, "The model must be a multilingual Whisper."
    target = converted_model(folder, f"{model_digest(folder)}-{tokenizer_digest(folder)}")
    (target / "preprocessor_config.json").write_bytes((folder / "preprocessor_config.json").read_bytes())
    return str(target)


def measure(command: list[str], on_gpu: bool) -> tuple[list[str], float, float, str]:
    """A side's texts, wall seconds and CPU seconds, and how busy it kept the first GPU."""
    query = ["nvidia-smi", "--id=0", "--query-gpu=utilization.gpu", "--format=csv,noheader,nounits", "--loop-ms=200"]
    watcher = subprocess.Popen(query, stdout=subprocess.PIPE) if on_gpu else None
    before, start = os.times(), time.perf_counter()
    try:
        output = subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout
    finally:
        if watcher:
            watcher.terminate()
    wall, cpu = time.perf_counter() - start, sum(os.times()[2:4]) - sum(before[2:4])
    busy = f"{np.trim_zeros(np.array(watcher.communicate()[0].split(), float)).mean():.0f}%" if watcher else "-"
    return json.loads(output.splitlines()[-1]), wall, cpu, busy


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("librispeech", type=Path)
    parser.add_argument("--rows", type=int, default=32)
    parser.add_argument("--model", default="openai/whisper-tiny")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--batch-size", type=int)
    parser.add_argument("--sides", default=",".join(SIDES))
    parser.add_argument("--side", help=argparse.SUPPRESS)
    parser.add_argument("--converted", help=argparse.SUPPRESS)
    args = parser.parse_args()
    args.batch_size = args.batch_size or (32 if args.device == "cuda" else 8)
    said = {
        str(path.resolve().with_name(f"{line.partition(' ')[0]}.flac")): line.partition(" ")[2]
        for path in sorted(args.librispeech.rglob("*.trans.txt"))
        for line in path.read_text().splitlines()
    }
    files = [file for file in said if os.path.exists(file) and soundfile.info(file).duration <= 30]
    files = files[:: max(len(files) // args.rows, 1)][: args.rows]
    if args.side:
        name, _, variant = args.side.partition(":")
        side = {"prep": ours, "faster-whisper": faster_whisper, "pipeline": pipeline}[name]
        print(json.dumps(side(files, variant, args)))
        return

    from prep.text.error_rates import Errors, normalize, word_errors

    seconds, references = sum(soundfile.info(file).duration for file in files), normalize([said[f] for f in files])
    command = [sys.executable, *sys.argv, "--converted", converted(args.model), "--side"]
    print(f"{len(files)} rows, {seconds:.0f} s\n\n| Side | Wall s | CPU s | Audio s a wall s | WER | GPU busy |")
    print("|---|--:|--:|--:|--:|--:|")
    for side in args.sides.split(","):
        texts, wall, cpu, busy = measure([*command, side], args.device == "cuda")
        errors = sum((word_errors(*pair) for pair in zip(references, normalize(texts), strict=True)), Errors())
        print(f"| {side} | {wall:.1f} | {cpu:.1f} | {seconds / wall:.1f} | {errors.rate:.2%} | {busy} |", flush=True)


if __name__ == "__main__":
    main()
