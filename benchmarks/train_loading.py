"""The data path beside its peers, for `train.py loading`. All make padded batches of audio and labels.

Lhotse decodes the source FLAC, and is spared normalising and tokenizing. The recipe reads the float32 dataset
that baselines.py saves, in the batches that our sampler chooses, and pads with Transformers' processor.
Their workers are processes, and prep's are threads unless it is told otherwise.
"""

import argparse
import gc
import json
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterable
from pathlib import Path

import datasets
import torch
from lhotse import CutSet, Recording, SupervisionSegment
from lhotse.dataset import AudioSamples, DynamicBucketingSampler, K2SpeechRecognitionDataset
from torch.utils.data import DataLoader
from transformers import Wav2Vec2CTCTokenizer, Wav2Vec2FeatureExtractor

from prep.runner.build import Result
from prep.train import BucketBatchSampler, CtcCollator, Loader, Rows

Epoch = Callable[[int], Iterable[torch.Tensor]]
"""From a number of workers to each batch's audio."""


def ours(version: Result, sampler: BucketBatchSampler, processes: bool = False) -> Epoch:
    def epoch(workers: int) -> Iterable[torch.Tensor]:
        rows = Rows(version, "train", ["audio", "labels"], stored=True)
        for batch in Loader(rows, sampler, CtcCollator(Wav2Vec2FeatureExtractor()), workers, processes=processes):
            yield batch["input_values"]

    return epoch


def lhotse(corpus: Path, batch_seconds: float) -> Epoch:
    cuts = []
    for number, row in enumerate(map(json.loads, (corpus / "manifest.jsonl").read_text().splitlines())):
        cut = Recording.from_file(corpus / row["audio_filepath"], recording_id=str(number)).to_cut()
        cut.supervisions = [SupervisionSegment(cut.id, cut.id, 0, cut.duration, text=row["text"])]
        cuts.append(cut)

    def epoch(workers: int) -> Iterable[torch.Tensor]:
        sampler = DynamicBucketingSampler(CutSet(cuts), max_duration=batch_seconds, shuffle=True)
        dataset = K2SpeechRecognitionDataset(input_strategy=AudioSamples())
        for batch in DataLoader(dataset, sampler=sampler, batch_size=None, num_workers=workers):
            yield batch["inputs"]

    return epoch


def recipe(saved: Path, batches: list[list[int]], as_numpy: bool) -> Epoch:
    dataset = datasets.load_from_disk(saved / "dataset").select_columns(["input_values", "labels"])
    dataset = dataset.with_format("numpy") if as_numpy else dataset
    extractor, tokenizer = Wav2Vec2FeatureExtractor(), Wav2Vec2CTCTokenizer(saved / "vocab.json")

    def collate(rows: list[dict]) -> dict:
        batch = extractor.pad([{"input_values": row["input_values"]} for row in rows], return_tensors="pt")
        labels = tokenizer.pad([{"input_ids": row["labels"]} for row in rows], return_tensors="pt")
        return {**batch, "labels": labels.input_ids.masked_fill(labels.attention_mask.ne(1), -100)}

    def epoch(workers: int) -> Iterable[torch.Tensor]:
        for batch in DataLoader(dataset, batch_sampler=batches, collate_fn=collate, num_workers=workers):
            yield batch["input_values"]

    return epoch


def evict(folder: Path) -> None:
    os.sync()
    for path in filter(Path.is_file, folder.rglob("*")):
        with open(path, "rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def timed(epoch: Epoch, workers: int) -> float:
    started = time.perf_counter()
    for audio in epoch(workers):
        # Touch every page, as a copy to a GPU would.
        audio.view(-1)[::1024].sum()
    return time.perf_counter() - started


def compare(version: Result, options: argparse.Namespace, folder: Path) -> None:
    torch.set_num_threads(1)
    saved = folder / "recipe"
    command = [sys.executable, options.bench / "baselines.py", "recipe", options.corpus, saved]
    if not (saved / "dataset").exists():
        subprocess.run(command, check=True, capture_output=True)
    sampler = BucketBatchSampler.from_version(version, "train", batch_seconds=options.batch_seconds)
    seconds, batches = Rows(version, "train").seconds, list(sampler)
    assert len(datasets.load_from_disk(saved / "dataset")) == len(seconds), "the recipe has other rows"
    # With lists for rows it is too slow to wait for, so it gets a random share of the batches.
    few = batches[: max(len(batches) // 20, 4)]
    few_seconds = sum(seconds[batch].sum() for batch in few)
    from_source = lhotse(options.corpus, options.batch_seconds)
    # Each is opened anew, because pages that are still mapped cannot be evicted.
    contenders = {
        "prep": (lambda: ours(version, sampler), seconds.sum(), version.path),
        "prep in processes": (lambda: ours(version, sampler, True), seconds.sum(), version.path),
        "lhotse": (lambda: from_source, seconds.sum(), options.corpus),
        "recipe": (lambda: recipe(saved, few, False), few_seconds, saved),
        "recipe as numpy": (lambda: recipe(saved, batches, True), seconds.sum(), saved),
    }
    print(f"{len(seconds):,} rows, {seconds.sum() / 3600:.1f} hours, {len(batches)} batches; seconds of audio a second")
    for workers in map(int, options.workers.split(",")):
        speeds: dict[str, list[float]] = {name: [] for name in contenders}
        # The first round reads from a cold page cache, and warms it for the others.
        for repeat in range(1 + options.repeats):
            for name, (make, audio, files) in contenders.items():
                if repeat == 0:
                    gc.collect()
                    evict(files)
                speeds[name].append(audio / timed(make(), workers))
        cold = {name: values[0] for name, values in speeds.items()}
        warm = {name: statistics.median(values[1:]) for name, values in speeds.items()}
        for name in contenders:
            print(
                f"  {workers} workers  {name:17} warm {warm[name]:7,.0f} (prep is {warm['prep'] / warm[name]:5.1f}x)"
                f"  cold {cold[name]:7,.0f} (prep is {cold['prep'] / cold[name]:5.1f}x)"
            )
