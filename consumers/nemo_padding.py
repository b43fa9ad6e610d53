"""Padding and rows dropped in the batches of NeMo's own sampler, with our bins and with those of its scripts.

    python consumers/nemo_padding.py DATA

DATA is that of benchmarks/buckets.py. The scripts' bins come from `--method nemo`, which the tests hold to their
algorithm. Both sides get 30 x 2 bins in seconds, and batch sizes for the same budget.
"""

import argparse
import json
import sys
import tempfile
from pathlib import Path

import numpy as np
from nemo_side import prep_buckets, run_nemo

from prep.core import columns
from prep.sources.reading import read_source

sys.path.append(str(Path(__file__).parents[1] / "benchmarks"))
from buckets import MANIFESTS
from recordings import pieces_model

SIDES = {
    "NeMo's script": ["--method", "nemo"],
    "prep": [],
    "prep --drop-outliers": ["--drop-outliers"],
}


def write_manifest(source: Path, path: Path) -> int:
    """Write the rows' lengths and texts as NeMo reads them, and return their number."""
    rows = read_source(source).select([columns.DURATION, columns.TEXT]).to_pylist()
    lines = (row | {"audio_filepath": f"/{at}.wav", "text": row["text"] or ""} for at, row in enumerate(rows))
    path.write_text("".join(json.dumps(line) + "\n" for line in lines))
    return len(rows)


def padding(batches: list) -> np.ndarray:
    """Of the audio and of the tokens, with each batch padded to its longest row."""
    lengths = [np.array([cut[1:] for cut in batch]) for batch in batches]
    return 1 - sum(batch.sum(0) for batch in lengths) / sum(len(batch) * batch.max(0) for batch in lengths)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--batch-duration", type=float, nargs="+", default=[600])
    arguments = parser.parse_args()
    cases, labels = [], []
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        for name, has_pieces in MANIFESTS.items():
            manifest = folder / f"{Path(name).stem}.json"
            rows = write_manifest(arguments.data / name, manifest)
            tokenizer = pieces_model(arguments.data, folder).resolve() if has_pieces else "char"
            for budget in arguments.batch_duration:
                for side, flags in SIDES.items():
                    shape = ["--unit", "seconds", "-s", 2, "-t", tokenizer, "--batch-duration", budget]
                    settings = prep_buckets(manifest, *shape, *flags)["nemo"]
                    settings |= {"manifest_filepath": str(manifest), "metadata_only": True, "shuffle": True}
                    (config := folder / f"{len(cases)}.yaml").write_text(json.dumps({"model": {"train_ds": settings}}))
                    cases.append(
                        {"job": "sample", "config": config, "overrides": [], "ranks": 1, "tokenizer": tokenizer}
                    )
                    labels.append((manifest.stem, budget, side, settings["num_buckets"], rows))
        results = run_nemo(cases, folder)

    gains: dict[tuple, list[float]] = {}
    for number, ((name, budget, side, bins, rows), batches) in enumerate(zip(labels, results, strict=True)):
        if isinstance(batches, dict):
            sys.exit(batches["error"])
        audio, tokens = padding(batches)
        gain = padding(results[number - number % len(SIDES)]).sum() / (audio + tokens)
        gains.setdefault((budget, side), []).append(gain)
        print(f"{name:22}{budget:g} s  {side:22}{bins} bins  audio {audio:5.1%}  tokens {tokens:5.1%}", end="  ")
        print(f"{rows - sum(map(len, batches)):3} of {rows} dropped  {len(batches):4} batches  {gain:.2f}x")
    for (budget, side), each in gains.items():
        print(f"Geometric mean at {budget:g} s, {side}: {np.exp(np.log(each).mean()):.2f}x")


if __name__ == "__main__":
    main()
