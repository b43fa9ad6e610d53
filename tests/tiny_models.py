"""Models and pipelines small enough to train in a moment."""

import json
import logging
from contextlib import contextmanager, nullcontext
from pathlib import Path

from corpora import ROOT, write_clips, write_pipeline

from prep.train import train

TINY = {
    "conv_dim": [16, 32],
    "conv_kernel": [160, 8],
    "conv_stride": [80, 4],
    "hidden_size": 32,
    "intermediate_size": 32,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "num_conv_pos_embeddings": 8,
    "num_conv_pos_embedding_groups": 2,
    "initializer_range": 0.1,
}
LEARNER = {
    **TINY,
    "conv_dim": [32, 64],
    "hidden_size": 64,
    "intermediate_size": 128,
    "num_hidden_layers": 1,
    "num_conv_pos_embeddings": 16,
    "feat_extract_norm": "layer",
    "do_stable_layer_norm": True,
    "layerdrop": 0.0,
    **{f"{name}_dropout": 0.0 for name in ("hidden", "activation", "attention", "final")},
}
ENCODER = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
VIDEO = {"blocks": [1, 1, 1, 1], "width": 4, "hidden": 16}
TEXT = ("clean_text", "load_audio", "tokenize")
SAMPLE = ROOT / "manifests" / "sample"


def clips_pipeline(folder, stages=TEXT, count=12, **settings):
    """`count` training rows and four for testing."""
    rows = write_clips(folder, count + 4)
    settings = {"config": TINY, "steps": 2, "batch_seconds": 2, **settings}
    return write_pipeline(folder, {"train": rows[:count], "test": rows[count:]}, stages, train=settings)


def sample_rows(count):
    return [
        {
            "audio": SAMPLE / f"audio/train_{number:02}.wav",
            "video": SAMPLE / f"lips/train_{number:02}",
            "text": (SAMPLE / f"text/train_{number:02}.txt").read_text(),
        }
        for number in range(1, count + 1)
    ]


@contextmanager
def logged_to(notes):
    """Collect what a run says of itself, without the lines of its steps."""
    logger, handler = logging.getLogger("prep.train"), logging.Handler()
    handler.emit = lambda record: notes.append(record.getMessage())
    handler.addFilter(lambda record: record.name in ("prep.train.training", "prep.train.ipu.job"))
    level = logger.level
    logger.setLevel(logging.INFO)
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)


def run(pipeline, stop_at=None, restart=False, notes=None, **settings):
    overrides = {f"train.{name}": value for name, value in settings.items()}
    with nullcontext() if notes is None else logged_to(notes):
        return train(pipeline, workers=1, overrides=overrides, stop_at=stop_at, restart=restart)


def batches(trained, rank=0):
    return [json.loads(line) for line in (Path(trained) / f"batches-{rank}.jsonl").read_text().splitlines()]
