"""Versions to export, built once. Each comes with the samples and text that its rows were made from."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
import soundfile
from corpora import ROOT, build, voice

import prep

HARD_IDS = [
    *("a/b/c.wav", "a_b_c_wav", "../../escaped", "/absolute", "..", ".", "a//b", "back\\slash", "Case", "case"),
    *(
        "x.y",
        "x.z",
        "long" * 200,
        "long" * 200 + "er",
        "開始",
        "two words",
        "-rf",
        "NUL",
        "x-sub1",
        "x",
        "a\nb",
        "0012",
    ),
]
HARD_TEXTS = ["tab\there", "two\nlines", "carriage\rreturn", 'a "quote', "line\u2028mark", "नमस्ते 開", "NA", "007"]


@dataclass
class Corpus:
    version: Path
    splits: dict
    """For each split, a list of (id, text, int16 samples)."""


def make_corpus(folder, splits, stages=("load_audio",), extra=lambda number: {}):
    expected, rows, number = {}, {}, 0
    for split, pairs in splits.items():
        for row_id, text in pairs:
            number += 1
            samples = (voice(number, 0.2 + number / 301) * 32767).astype(np.int16)
            soundfile.write(folder / f"{number}.wav", samples, 16000)
            rows.setdefault(split, []).append({"id": row_id, "audio": f"{number}.wav", "text": text, **extra(number)})
            expected.setdefault(split, []).append((row_id, text, samples))
    rows["train"].insert(1, {"id": "lost", "audio": "missing.wav", "text": "never exported"})
    return Corpus(build(folder, rows, stages, max_unreadable=0.5).path, expected)


@pytest.fixture(scope="session")
def corpus_maker():
    return make_corpus


@pytest.fixture(scope="session")
def plain(tmp_path_factory):
    splits = {
        "train": [(f"utt-{number}", f"hello there {'o' * number}x") for number in range(7)],
        "test-clean": [("utt-0", "the end"), ("last", "zed")],
    }
    stages = ["load_audio", "tokenize", {"estimate_buckets": {"buckets": 2}}]
    return make_corpus(
        tmp_path_factory.mktemp("plain"),
        splits,
        stages,
        lambda number: {"speaker": f"s{number % 2}", "lang": "en", "score": number / 2},
    )


@pytest.fixture(scope="session")
def hard(tmp_path_factory):
    """Ids that make bad file names and texts that break lines, stored as FLAC."""
    pairs = [(row_id, HARD_TEXTS[number % len(HARD_TEXTS)]) for number, row_id in enumerate(HARD_IDS)]
    return make_corpus(tmp_path_factory.mktemp("hard"), {"train": pairs}, [{"load_audio": {"dtype": "flac"}}])


@pytest.fixture(scope="session")
def audio_visual(tmp_path_factory):
    """Six rows with video at 20 frames a second, and features."""
    folder = tmp_path_factory.mktemp("audio-visual")
    stages = "[load_audio, {load_video: {size: [8, 6], fps: 20}}, mfcc, tokenize]"
    (folder / "av.yaml").write_text(f"splits: {{train: {ROOT / 'manifests/sample/test.csv'}}}\nstages: {stages}\n")
    return prep.run(folder / "av.yaml", workers=1).path
