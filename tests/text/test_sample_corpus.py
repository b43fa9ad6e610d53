import csv
from pathlib import Path

import numpy as np
import soundfile
from PIL import Image

SAMPLE = Path(__file__).parents[2] / "manifests" / "sample"


def rows(split):
    return list(csv.DictReader((SAMPLE / f"{split}.csv").read_text().splitlines()))


def test_is_under_3_mb():
    assert 0 < sum(path.stat().st_size for path in SAMPLE.rglob("*") if path.is_file()) < 3_000_000


def test_training_text_covers_the_test_alphabet():
    train, test = (
        set("".join((SAMPLE / row["text_path"]).read_text("utf-8") for row in rows(split)))
        for split in ("train", "test")
    )
    assert test < train


def test_the_mouth_opens_with_the_sound():
    for row in rows("test"):
        samples, rate = soundfile.read(SAMPLE / row["audio_path"])
        loudness = samples.reshape(-1, rate // 25).std(axis=1)
        frames = sorted((SAMPLE / row["lip_image_path"]).iterdir(), key=lambda path: int(path.stem))
        dark_pixels = [(np.asarray(Image.open(path).convert("L")) < 55).sum() for path in frames]
        assert np.corrcoef(loudness, dark_pixels)[0, 1] > 0.8
