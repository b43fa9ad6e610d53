"""Bins as NeMo's estimate_token_bins.py finds them, row by row. As a script: MANIFEST SENTENCEPIECE_MODEL."""

import json
import math
import sys

import numpy as np

BUCKETS, SUB_BUCKETS, TOKEN_SECONDS, THRESHOLD = 30, 2, 0.08, 6


def _equal_mass(ascending: np.ndarray, parts: int) -> list[int]:
    starts, total, share = [], 0, ascending.sum() / parts
    for position, length in enumerate(ascending.tolist()):
        if total > share:
            starts.append(position)
            total = 0
        total += length
    return starts


def estimate_bins(lengths: list[tuple[float, int]]) -> list[list[int]]:
    """From each row's seconds and tokens."""
    inputs, outputs = np.array(sorted((math.ceil(seconds / TOKEN_SECONDS), count) for seconds, count in lengths)).T
    edges, bins = _equal_mass(inputs, BUCKETS), []
    for start, end in zip([0, *edges], [*edges, len(inputs)], strict=True):
        ratios = outputs[start:end] / inputs[start:end]
        kept = np.sort(outputs[start:end][ratios <= ratios.mean() + THRESHOLD * ratios.std()])
        bins += [
            [int(inputs[min(end, len(inputs) - 1)]), int(kept[at])] for at in [*_equal_mass(kept, SUB_BUCKETS), -1]
        ]
    return bins


def measure_cuts(manifest: str, model: str) -> list[tuple[float, int]]:
    from lhotse import AudioSource, Recording, SupervisionSegment
    from lhotse.serialization import load_jsonl
    from sentencepiece import SentencePieceProcessor

    tokenizer, lengths = SentencePieceProcessor(model_file=model), []
    for row in load_jsonl(manifest):
        path, seconds = row["audio_filepath"], row["duration"]
        cut = Recording(path, [AudioSource("file", [0], path)], 16000, round(seconds * 16000), seconds).to_cut()
        cut.supervisions.append(SupervisionSegment(cut.id, cut.recording_id, 0, seconds, text=row["text"]))
        cut.supervisions[0].tokens = np.asarray(tokenizer.encode(cut.supervisions[0].text))
        lengths.append((cut.duration, len(cut.supervisions[0].tokens)))
    return lengths


if __name__ == "__main__":
    print(json.dumps(estimate_bins(measure_cuts(*sys.argv[1:]))))
