"""Padding, speed and memory of `prep buckets` and its sampler, beside NeMo's bins and Lhotse's sampler.

    python benchmarks/buckets.py DATA padding sampler speed memory

recordings.py says what DATA holds. NeMo's bins come from `method: nemo`, which the tests hold to NeMo's own algorithm.
"""

import argparse
import math
import os
import sys
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
from footprint import timed
from jobs.nemo_way import measure_cuts
from recordings import DEV_CLEAN, common_voice, librispeech, pieces_model, texts_and_durations

from prep.bin_estimation.inputs import Input
from prep.bin_estimation.options import LengthOptions
from prep.buckets.estimate import BucketOptions, Lengths, estimate
from prep.train import BucketBatchSampler

# Those of the published figures, and whether their labels are SentencePiece's or characters.
MANIFESTS = {
    "manifests/librispeech-speechbrain/train_10h.json": True,
    DEV_CLEAN: True,
    "manifests/commonvoice-hy-nemo.json": False,
    "manifests/primock57-nemo.jsonl": False,
}
SHAPE = {"buckets": 30, "sub_buckets": 2}
POOL_BATCHES = 50
ROW = '{{"audio_filepath": "audio/{}.flac", "duration": {:.3f}, "text": "{}"}}\n'


def real_manifests(data: Path):
    """The name, lengths and durations of each of `MANIFESTS` that DATA has, or else of each corpus there."""
    sources = {data / name: has_pieces for name, has_pieces in MANIFESTS.items() if (data / name).exists()}
    corpora = {librispeech(data): True, common_voice(data): False}
    with tempfile.TemporaryDirectory() as scratch:
        for source, has_pieces in (sources or corpora).items():
            if source:
                tokenizer = str(pieces_model(data, Path(scratch))) if has_pieces else "char"
                rows = Input.open(str(source)).collect(LengthOptions(tokenizer=(tokenizer,)), BucketOptions(**SHAPE))
                yield source.stem, rows.lengths, rows.seconds


def padding(data: Path, _: argparse.Namespace) -> None:
    def both_axes(found) -> float:
        return found.padding.input + found.padding.output

    def fitted(lengths: Lengths, method: str):
        return estimate(lengths, BucketOptions(**SHAPE, method=method))

    print("Input plus output padding at 30 x 2, NeMo / optimal (rows without a bin)")
    gains = []
    for name, lengths, _ in real_manifests(data):
        ours, nemo_bins = fitted(lengths, "optimal"), fitted(lengths, "nemo").bins
        fit, held_out = (
            lengths[rows] for rows in np.array_split(np.random.default_rng(0).permutation(len(lengths)), 2)
        )
        unseen = [fitted(held_out, "optimal").with_bins(fitted(fit, method).bins) for method in ("nemo", "optimal")]
        gains.append(
            [both_axes(theirs) / both_axes(mine) for theirs, mine in ((ours.with_bins(nemo_bins), ours), unseen)]
        )
        cells = [f"{both_axes(found):.4f} ({found.unassigned})" for found in (ours.with_bins(nemo_bins), ours, *unseen)]
        print(f"{name:22}all: {cells[0]} / {cells[1]} = {gains[-1][0]:.2f}x", end="   ")
        print(f"other half: {cells[2]} / {cells[3]} = {gains[-1][1]:.2f}x")
    print("Geometric mean: {:.3f}x, and {:.3f}x on the other half\n".format(*np.exp(np.log(gains).mean(0))))


def pool_batches(seconds: np.ndarray, budget: float, epoch: int) -> list[list[int]]:
    """Shuffle, sort within pools of about 50 batches, and fill each batch up to the budget."""
    rows, batches = np.random.default_rng(epoch).permutation(len(seconds)), []
    for pool in np.array_split(rows, math.ceil(seconds.sum() / budget / POOL_BATCHES)):
        batches.append([])
        for row in pool[np.argsort(seconds[pool], kind="stable")].tolist():
            if (len(batches[-1]) + 1) * seconds[row] > budget:
                batches.append([])
            batches[-1].append(row)
    return batches


def lhotse_batches(seconds: np.ndarray, budget: float, epoch: int) -> list[list[int]]:
    from lhotse import CutSet, MonoCut
    from lhotse.dataset import DynamicBucketingSampler

    cuts = CutSet([MonoCut(str(row), 0, duration, 0) for row, duration in enumerate(seconds.tolist())])
    with warnings.catch_warnings(action="ignore"):
        sampler = DynamicBucketingSampler(cuts, max_duration=budget, num_buckets=30, shuffle=True)
    sampler.set_epoch(epoch)
    return [[int(cut.id) for cut in batch] for batch in sampler]


def prep_batches(seconds: np.ndarray, budget: float, epoch: int) -> list[list[int]]:
    sampler = BucketBatchSampler(seconds, budget=budget, bins=30)
    sampler.set_epoch(epoch)
    return list(sampler)


def sampler(data: Path, _: argparse.Namespace) -> None:
    print("Audio padding in real batches at 30 buckets (batches; share of them that recur in the next epoch)")
    for name, _, seconds in real_manifests(data):
        for budget in (100, 300, 600):
            cells, wasted = [], []
            for make in (lhotse_batches, pool_batches, prep_batches):
                first, second = make(seconds, budget, 0), make(seconds, budget, 1)
                wasted.append(1 - seconds.sum() / sum(len(batch) * seconds[batch].max() for batch in first))
                recurring = len(set(map(frozenset, first)) & set(map(frozenset, second))) / len(first)
                cells.append(f"{make.__name__.split('_')[0]} {wasted[-1]:.2%} ({len(first)}; {recurring:.0%})")
            print(f"{name:22}{budget} s  {''.join(f'{cell:26}' for cell in cells)}{wasted[0] / wasted[2]:.1f}x")
    print()


def write_manifest(data: Path, path: Path, rows: int) -> None:
    """LibriSpeech's durations and word counts, with words drawn at random so that no two rows are alike."""
    texts, durations = texts_and_durations(data)
    sentences = [text.split() for text in texts]
    words, random = [word for sentence in sentences for word in sentence], np.random.default_rng(0)
    with open(path, "w") as file:
        for start in range(0, rows, 100_000):
            chosen = random.integers(len(texts), size=min(100_000, rows - start))
            ends = np.cumsum([len(sentences[row]) for row in chosen.tolist()]).tolist()
            drawn = [words[word] for word in random.integers(len(words), size=ends[-1]).tolist()]
            seconds = (durations[chosen] * random.uniform(0.9, 1.1, len(chosen))).tolist()
            file.writelines(
                ROW.format(row, duration, " ".join(drawn[a:b]))
                for row, (duration, a, b) in enumerate(zip(seconds, [0, *ends], ends, strict=False), start)
            )


def time_prep(model: Path, manifest: Path) -> tuple[float, float]:
    """Seconds and peak MB of the whole process, with the full report."""
    return timed(sys.executable, "-m", "prep", "buckets", manifest, "-s", 2, "-t", model, "--batch-duration", 600)[:2]


def time_lhotse(model: Path, manifest: Path) -> float:
    """Seconds to make a cut of each row and tokenise it, as NeMo's script does, without imports or binning."""
    import lhotse  # noqa: F401

    started = time.perf_counter()
    measure_cuts(str(manifest), str(model))
    return time.perf_counter() - started


def speed(data: Path, arguments: argparse.Namespace) -> None:
    with tempfile.TemporaryDirectory() as folder:
        write_manifest(data, manifest := Path(folder, "manifest.jsonl"), arguments.rows)
        model = pieces_model(data, Path(folder))
        ours, peak = min(time_prep(model, manifest) for _ in range(3))
        theirs = time_lhotse(model, manifest)
    print(
        f"{arguments.rows:,} rows: prep {ours:.2f} s and {peak:.0f} MB, Lhotse {theirs:.1f} s: {theirs / ours:.1f}x\n"
    )


def memory(data: Path, arguments: argparse.Namespace) -> None:
    with tempfile.TemporaryDirectory() as folder:
        write_manifest(data, manifest := Path(folder, "manifest.jsonl"), arguments.rows)
        # Ten copies cost the same to read and to hold as ten times as many distinct rows.
        for copy in range(10):
            os.link(manifest, Path(folder, f"part{copy}.jsonl"))
        seconds, peak = time_prep(pieces_model(data, Path(folder)), Path(folder, "part*.jsonl"))
    print(f"{10 * arguments.rows:,} rows: {seconds:.1f} s and {peak:.0f} MB\n")


def main() -> None:
    parts = {part.__name__: part for part in (padding, sampler, speed, memory)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("parts", nargs="+", choices=parts)
    parser.add_argument("--rows", type=int, default=1_000_000)
    arguments = parser.parse_args()
    for name in arguments.parts:
        parts[name](arguments.data, arguments)


if __name__ == "__main__":
    main()
