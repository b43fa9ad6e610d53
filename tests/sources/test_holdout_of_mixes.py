"""Hold-outs of small sources. The speakers 1, 2 and 3 all draw under 0.1 for a split called `validation`."""

import pytest

from prep.core import columns
from prep.sources.splits import Split, read_splits


def held_out(save, speakers, weight=None, **holdout):
    big = save("big.csv", "audio,speaker,lang\n" + "".join(f"e{n}.wav,e{n},en\n" for n in range(50)))
    small = save("small.csv", "audio,speaker\n" + "".join(f"s{n}.wav,{n}\n" for n in speakers))
    splits = {
        "train": [{"path": str(path), "weight": weight} for path in (big, small)],
        "validation": {"from": "train", "share": 0.1, "by": "speaker", **holdout},
    }
    found = read_splits({name: Split.model_validate(split) for name, split in splits.items()})
    return [row for row in found.rows.to_pylist() if not row["lang"] and row[columns.TRAINING]], " ".join(found.notes)


def test_the_plain_hash_takes_all_three(save):
    assert held_out(save, [1, 2, 3]) == ([], "")


def test_a_weighted_source_keeps_a_speaker_and_its_share(save):
    (kept,), notes = held_out(save, [1, 2, 3], weight=1)
    assert (kept["speaker"], kept[columns.WEIGHT]) == ("3", pytest.approx(0.5))
    assert "small.csv" in notes


def test_rows_with_no_language_keep_a_speaker(save):
    (kept,), _ = held_out(save, [1, 2, 3], per="lang")
    assert kept["speaker"] == "3"


def test_a_weighted_source_of_one_held_out_speaker_is_named(save):
    kept, notes = held_out(save, [1], weight=1)
    assert not kept
    assert "small.csv, so the other sources take its weight" in notes
