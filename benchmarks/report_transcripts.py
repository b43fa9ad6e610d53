"""How well `transcribe` tells swapped transcripts from right ones.

    python benchmarks/report_transcripts.py DATA [--corpus en] [--model NAME] [--store DIR] [--rounds 10]

DATA is as for report_faults.py. The model transcribes each row once. Each round then swaps a fifth of the transcripts
in pairs, half of them with the next row and half with the row nearest in length.
"""

import argparse
import json
import random
import sys
import tempfile
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))

from report.planting import read_corpus

import prep
from prep.report.findings import examine_version
from prep.store.versions import Version


def swapped(rows: list[dict], rng: random.Random) -> tuple[list[dict], set[str]]:
    rows, free = [dict(row) for row in rows], set(range(len(rows)))
    for turn in range(len(rows) // 10):
        one = rng.choice(sorted(free))
        free.remove(one)
        distance = {at: abs(at - one if turn % 2 else len(rows[at]["text"]) - len(rows[one]["text"])) for at in free}
        other = min(sorted(free), key=distance.get)
        free.remove(other)
        rows[one]["text"], rows[other]["text"] = rows[other]["text"], rows[one]["text"]
    return rows, {row["id"] for at, row in enumerate(rows) if at not in free}


def score(rows: list[dict], model: str, folder: Path, store: Path, workers: int) -> tuple[dict, set[str], int]:
    """Each row's CER, the flagged rows, and how many the model had to transcribe."""
    (folder / "train.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    pipeline = {"splits": {"train": "train.jsonl"}, "stages": ["load_audio", {"transcribe": {"model": model}}]}
    (folder / "transcribed.yaml").write_text(json.dumps(pipeline))
    result = prep.run(folder / "transcribed.yaml", output=store, workers=workers)
    report = examine_version(Version.open(result.path))
    findings = {finding["check"]: finding["ids"] for finding in report.as_json()["findings"]}
    rates = dict(zip(*(report.corpus.rows[name].to_pylist() for name in ("id", "cer")), strict=True))
    return rates, set(findings.get("transcript_mismatch", ())), result.computed["transcribe"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--corpus", default="LibriSpeech")
    parser.add_argument("--model", default="facebook/wav2vec2-base-960h")
    parser.add_argument("--store", type=Path, help="Keeps what the model transcribed for the next time.")
    parser.add_argument("--rounds", type=int, default=10)
    parser.add_argument("--workers", type=int, default=0)
    options = parser.parse_args()
    rows = read_corpus(options.data.resolve(), options.corpus)
    with tempfile.TemporaryDirectory() as folder:
        place = options.model, Path(folder), options.store or Path(folder, "store"), options.workers
        right, flagged, _ = score(rows, *place)
        print(
            f"right:   {len(right)} rows, {len(flagged)} flagged, CER median {np.median([*right.values()]):.3f}", end=""
        )
        print(f", highest {max(right.values()):.3f}")
        wrong, found, redone = [], 0, 0
        for seed in range(options.rounds):
            edited, planted = swapped(rows, random.Random(seed))
            rates, flagged, computed = score(edited, *place)
            wrong += [rates[name] for name in planted]
            found, redone = found + len(flagged & planted), redone + computed
        print(
            f"swapped: {len(wrong)} rows, {found} flagged, CER median {np.median(wrong):.3f}, lowest {min(wrong):.3f}"
        )
        print(f"After the edits the model transcribed {redone} rows again.")


if __name__ == "__main__":
    main()
