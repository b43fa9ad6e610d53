"""Transcripts and durations for the text benchmarks, from real words in a random order."""

import json
import re
from functools import cache
from pathlib import Path

import numpy as np
import pyarrow as pa
from recordings import needed, texts_and_durations

from jobs.inputs import Inputs
from prep.core import columns
from prep.sources.reading import read_source

SOURCES = {
    "English": ["manifests/primock57-nemo.jsonl", "manifests/commonvoice-en-native.tsv"],
    "Armenian and Hindi": ["manifests/commonvoice-hy-nemo.json", "*/hi/validated.tsv"],
    "Cantonese": ["*/zh-HK/validated.tsv"],
}
_COINED = 0.02  # of the words, so that the vocabulary goes on growing as a large corpus's does


@cache
def _words(data: Path, language: str) -> list[str]:
    if language == "upper case":
        texts = texts_and_durations(data)[0]
    else:
        paths = [needed(data, pattern) for pattern in SOURCES[language]]
        texts = [text for path in paths for text in read_source(path)["text"].drop_null().to_pylist()]
    return re.findall(r"\S{1,2}" if language == "Cantonese" else r"<[^>]*>|\S+", " ".join(texts))


def sentences(data: Path, language: str, count: int, seed: int) -> list[str]:
    """Of 5 to 30 words."""
    words, random = _words(data, language), np.random.default_rng(seed)
    ends = np.cumsum(random.integers(5, 31, count))
    drawn = [words[at] for at in random.integers(len(words), size=ends[-1]).tolist()]
    for at in random.integers(len(drawn), size=int(_COINED * len(drawn))).tolist():
        drawn[at] += drawn[at - 1]
    space = "" if language == "Cantonese" else " "
    return [space.join(drawn[start:end]) for start, end in zip([0, *ends.tolist()], ends.tolist(), strict=False)]


def durations(texts: list[str], seed: int) -> np.ndarray:
    """At about 15 characters a second."""
    rates = np.maximum(np.random.default_rng(seed).normal(15, 2, len(texts)), 5)
    return (np.fromiter(map(len, texts), int) / rates).round(3)


def table(inputs: Inputs, texts: list[str], held_out: int = 0) -> pa.Table:
    """The rows as a stage gets them. The last `held_out` are for testing."""
    training = np.arange(len(texts)) < len(texts) - held_out
    return pa.table(
        {
            columns.ID: pa.array(np.arange(len(texts))).cast(pa.string()),
            columns.TEXT: texts,
            columns.DURATION: durations(texts, inputs.seed),
            columns.SPLIT: np.where(training, "train", "test").tolist(),
            columns.TRAINING: training,
            columns.SOURCE_FILE: pa.repeat("manifest.jsonl", len(texts)),
            columns.SOURCE_LINE: np.arange(len(texts)) + 1,
        }
    )


def write_manifest(path: Path, texts: list[str], seed: int) -> Path:
    rows = enumerate(zip(durations(texts, seed).tolist(), texts, strict=True))
    with open(path, "w") as file:
        for number, (seconds, text) in rows:
            print(json.dumps({"audio_filepath": f"audio/{number}.flac", "duration": seconds, "text": text}), file=file)
    return path
