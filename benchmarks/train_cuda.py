"""Everything about the trainer that takes a GPU to check. It needs no corpus and no download.

    python benchmarks/train_cuda.py [--steps 100] [--batch-seconds 200]
    python benchmarks/train_cuda.py --rehearse      the same with tiny models on a CPU, to try this file

Each objective trains a base-size model from random weights: with and without buckets, in bf16 and fp16, and on two
GPUs if there are two. It prints throughput and data wait, and exits with 1 if a check fails.
"""

import argparse
import csv
import json
import math
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import soundfile
import torch
from train import TEXT, TINY, write_pipeline

import prep
from prep.train import Rows, evaluate, train
from prep.train.training import Trained

SAMPLE = Path(__file__).resolve().parent.parent / "manifests" / "sample"
RATE, FPS = 16000, 25
FITS = [{"filter_length": {"ctc_frame_rate": 50}}, {"estimate_buckets": {"buckets": 8, "sub_buckets": 1}}]
STAGES = {
    "ctc": [*TEXT, *FITS],
    "audio_visual": [*TEXT, {"load_video": {"size": 32}}, *FITS],
    "hubert": ["load_audio", {"kmeans_units": {"fit_rows": 200}}],
}
failures: list[str] = []


def check(claim: str, holds: bool) -> None:
    print(f"  {'ok    ' if holds else 'FAILED'} {claim}", flush=True)
    failures.extend([] if holds else [claim])


def write_manifest(folder: Path, split: str, count: int, most_clips: int, random: np.random.Generator) -> Path:
    """Rows of very different lengths, each made of some clips of the sample corpus, one after another."""
    clips, lines = list(csv.DictReader((SAMPLE / "train.csv").read_text().splitlines())), []
    clips = [clip for clip in clips if soundfile.info(SAMPLE / clip["audio_path"]).samplerate == RATE]
    for number in range(count):
        lips, sound, words = folder / f"{split}{number}", [], []
        lips.mkdir()
        frames: list[Path] = []
        for clip in random.choice(clips, random.integers(2, most_clips + 1)):
            own = sorted((SAMPLE / clip["lip_image_path"]).iterdir(), key=lambda path: int(path.stem))
            sound.append(np.resize(soundfile.read(SAMPLE / clip["audio_path"])[0], len(own) * RATE // FPS))
            words.append((SAMPLE / clip["text_path"]).read_text().strip())
            frames += own
        for place, frame in enumerate(frames):
            (lips / f"{place}.jpg").symlink_to(frame)
        soundfile.write(lips.with_suffix(".wav"), np.concatenate(sound), RATE)
        lines.append(json.dumps({"audio": f"{lips.name}.wav", "video": lips.name, "text": " ".join(words)}))
    (folder / f"{split}.jsonl").write_text("\n".join(lines))
    return folder / f"{split}.jsonl"


def batches(folder: Path, rank: int = 0) -> list[dict]:
    return list(map(json.loads, (folder / f"batches-{rank}.jsonl").read_text().splitlines()))


def run(pipeline: Path, name: str, stop_at: int | None = None, **settings: object) -> Trained:
    overrides = {f"train.{key}": value for key, value in {"output": f"runs/{name}", **settings}.items()}
    return train(pipeline, overrides=overrides, stop_at=stop_at, say=lambda note: None)


def check_objective(pipeline: Path, precisions: list[str], options: argparse.Namespace) -> Trained:
    """Returns the unbroken run."""
    whole = run(pipeline, "whole", precision=precisions[0])
    variants = [(precisions[0], 0), *((precision, None) for precision in precisions)]
    for precision, buckets in variants:
        name, settings = f"{precision}, {'no ' * (buckets == 0)}buckets", {"precision": precision, "buckets": buckets}
        # The figures are those of the resumed part, so they leave out the choosing of kernels.
        run(pipeline, name, options.steps // 5, **settings)
        done = run(pipeline, name, **settings)
        print(f"  {name:18}{done.audio_per_second:8,.0f} s of audio/s, data wait {done.data_wait:.1%}", flush=True)
        log = batches(done.path)
        first = np.nanmean([batch["loss"] for batch in log[:2]])
        check(f"the loss falls: {first:.2f} to {done.loss:.2f}", math.isfinite(done.loss) and done.loss < first)
        if (precision, buckets) == (precisions[0], None):
            unbroken = batches(whole.path)
            check("resuming gives the same batches", [b["ids"] for b in log] == [b["ids"] for b in unbroken])
            # CTC's backward pass is not deterministic on a GPU, so two runs drift apart.
            ours, theirs = (entries[options.steps // 5]["loss"] for entries in (log, unbroken))
            check(f"and the same next loss: {ours:.4f} and {theirs:.4f}", math.isclose(ours, theirs, rel_tol=0.02))
        shutil.rmtree(done.path)
    return whole


def check_scores(pipeline: Path, device: str) -> None:
    """On a model that is still random, because one that has trained briefly says nothing but blanks."""
    model = run(pipeline, "random", steps=1, eval_split=None)
    rates = [
        evaluate(pipeline, model, device=device, batch_seconds=seconds).summary["cer"]
        for device, seconds in ((device, 1000), (device, 0.1), ("cpu", 0.1))
    ]
    claim = "CER in one batch, row by row and on the CPU: " + ", ".join(f"{rate:.2%}" for rate in rates)
    check(claim, max(rates) < 1.01 * min(rates) and rates[0] != 1)


def check_units(folder: Path, manifest: Path, model: Path, device: str) -> None:
    def units(**options: object) -> tuple[Path, np.ndarray]:
        stages = ["load_audio", {"kmeans_units": {"model": model, "layer": 1, **options}}]
        version = prep.run(write_pipeline(folder, manifest, stages, "units"), workers=1)
        return version.path, np.concatenate([row["units"] for row in Rows(version, "train", ["units"])])

    version, ours = units(device=device, clusters=10)
    agreeing = np.mean(ours == units(centroids=version / "units/units.npy")[1])
    check(f"a layer's units are the CPU's: {agreeing:.2%}", agreeing > 0.99)


def check_two_processes(pipeline: Path) -> None:
    launch = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1"]
    settings = [f"--set=train.{setting}" for setting in ("output=runs/two", "steps=null", "epochs=1")]
    subprocess.run([*launch, "-m", "prep", "train", pipeline, *settings], stdout=sys.stderr, check=True)
    seen = [name for rank in (0, 1) for batch in batches(pipeline.parent / "runs/two", rank) for name in batch["ids"]]
    check(
        "two processes see every row once", sorted(seen) == sorted(row["id"] for row in Rows(pipeline, "train", ["id"]))
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--steps", type=int, default=100)
    parser.add_argument("--batch-seconds", type=float, default=200)
    parser.add_argument("--rehearse", action="store_true")
    options = parser.parse_args()
    if options.rehearse:
        device, precisions, gpus, rows, clips = "cpu", ["fp32"], 2, 16, 3
        options.steps, options.batch_seconds = 10, 6
        sizes = {"config": TINY, "learning_rate": 3e-3}
    elif torch.cuda.is_available():
        device, gpus, rows, clips = "cuda", torch.cuda.device_count(), 1000, 20
        precisions = ["bf16", "fp16"] if torch.cuda.is_bf16_supported(including_emulation=False) else ["fp16"]
        sizes = {"config": {}}
        print(f"{gpus} x {torch.cuda.get_device_name()}, torch {torch.__version__}")
    else:
        sys.exit("PyTorch finds no CUDA device. To try this file with none, pass --rehearse.")

    with tempfile.TemporaryDirectory() as name:
        folder, random = Path(name), np.random.default_rng(0)
        splits = {s: write_manifest(folder, s, count, clips, random) for s, count in (("train", rows), ("test", 6))}
        common = {"device": device, "steps": options.steps, "batch_seconds": options.batch_seconds}
        common |= {"log_batches": True, "log_every": options.steps // 5, "keep_checkpoints": 1, **sizes}
        for objective, stages in STAGES.items():
            print(objective, flush=True)
            is_hubert = objective == "hubert"
            config = common["config"] | {"model_type": "hubert" if is_hubert else "wav2vec2"}
            own = {"objective": objective, "config": config, **({"hubert": {"pad": True}} if is_hubert else {})}
            pipeline = write_pipeline(folder, splits, stages, objective, **common | own)
            whole = check_objective(pipeline, precisions, options)
            if is_hubert:
                check_units(folder, splits["test"], whole.path, device)
            else:
                check_scores(pipeline, device)
            if gpus > 1:
                check_two_processes(pipeline)
            shutil.rmtree(folder / "runs")
    sys.exit(f"{len(failures)} checks failed." if failures else 0)


if __name__ == "__main__":
    main()
