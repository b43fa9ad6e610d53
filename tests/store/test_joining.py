"""Datasets whose numbers mean different things do not join."""

import json
import pickle
from pathlib import Path

import datasets
import numpy as np
import pytest
from corpora import ROOT, build, write_clips
from datasets import concatenate_datasets, interleave_datasets

import prep

FIRST_FORMAT = Path(__file__).parent / "formats/1"


def load(folder, text="abc", stages=("load_audio", "tokenize"), first=0):
    rows = [row | {"text": text} for row in write_clips(folder, 2, first=first)]
    return prep.load(build(folder, rows, stages))["train"]


@pytest.fixture(scope="module")
def pair(tmp_path_factory):
    return [load(tmp_path_factory.mktemp("corpus"), text) for text in ("abcab", "zzxy")]


def saved(rows, folder):
    rows.save_to_disk(folder)
    return prep.load(folder)


WAYS = {
    "as loaded": lambda rows, _: rows,
    "narrowed": lambda rows, _: rows.shuffle(seed=0).filter(lambda row: True).remove_columns("audio").flatten_indices(),
    "renamed": lambda rows, _: rows.rename_column("labels", "ids"),
    "mapped": lambda rows, _: rows.map(lambda row: {"n": 1}),
    "with an end token": lambda rows, _: rows.map(lambda row: {"labels": row["labels"] + [2]}),
    "pickled": lambda rows, _: pickle.loads(pickle.dumps(rows)),
    "saved": saved,
    "iterable": lambda rows, _: rows.to_iterable_dataset(),
    "joined": lambda rows, _: concatenate_datasets([rows, rows]),
}


@pytest.mark.parametrize("way", WAYS)
def test_two_vocabularies(pair, tmp_path, way):
    one, other = (WAYS[way](rows, tmp_path / str(number)) for number, rows in enumerate(pair))
    for join in (concatenate_datasets, interleave_datasets):
        with pytest.raises(prep.PrepError, match=r"vocabulary.*vocab: VERSION"):
            join([one, other])
        assert len(list(join([one, one]))) > len(list(one))


def test_what_still_joins(pair, tmp_path):
    one, other = pair
    assert len(concatenate_datasets([one, load(tmp_path / "same", "cab", first=5)])) == 4
    assert len(concatenate_datasets([rows.remove_columns("labels") for rows in pair])) == 4
    anew = [rows.map(lambda row: {"labels": list(row["text"].encode())}) for rows in pair]
    assert [bytes(labels) for labels in concatenate_datasets(anew)["labels"]][1:3] == [b"abcab", b"zzxy"]
    plain = datasets.Features({"labels": type(one.features["labels"])(datasets.Value("int32"))})
    own = datasets.Dataset.from_dict({"labels": [[1]]}, plain)
    for order in ([one, own], [own, one]):
        joined = concatenate_datasets(order)
        assert len(joined) == 3
        with pytest.raises(prep.PrepError, match="vocabulary"):
            concatenate_datasets([joined, other])


def test_a_version_of_the_first_release(pair, tmp_path):
    old = prep.load(FIRST_FORMAT)["train"]
    vocab = json.loads((FIRST_FORMAT / "tokenizer/vocab.json").read_text())
    (tmp_path / "vocab.json").write_text(json.dumps(vocab))
    new = load(tmp_path, "zoom", ["load_audio", {"tokenize": {"vocab": "vocab.json", "trailing_delimiter": True}}])
    assert len(concatenate_datasets([old, new])) == 5
    with pytest.raises(prep.PrepError, match="vocabulary"):
        concatenate_datasets([old, pair[0]])


@pytest.mark.parametrize(
    ("stage", "one", "other", "difference"),
    [
        ("log_mel", {}, {"n_mels": 40}, r"n_mels .*\(80 and 40\)"),
        ("log_mel", {}, {"hop_length": 320}, r"hop_length .*\(160 and 320\)"),
        ("log_mel", {}, {"hop_length": 160}, None),
        ("mfcc", {}, {"n_mfcc": 20}, "n_mfcc"),
        ("kmeans_units", {"clusters": 3}, {"clusters": 3}, "centroids"),
    ],
)
def test_features_and_units(tmp_path, stage, one, other, difference):
    both = [
        load(tmp_path / str(first), stages=["load_audio", {stage: options}], first=first)
        for first, options in ((0, one), (5, other))
    ]
    if difference is None:
        assert len(concatenate_datasets(both)) == 4
        return
    with pytest.raises(ValueError, match=difference):
        concatenate_datasets(both)


def test_frame_sizes_and_rates(tmp_path):
    rows = [{"video": ROOT / "manifests/sample/lips/train_01", "text": "a"}]
    options = ({"size": 8}, {"size": 16}, {"size": 8, "fps": 10})
    small, large, slow = (prep.load(build(tmp_path, rows, [{"load_video": given}]))["train"] for given in options)
    for other, difference in ((large, "size"), (slow, "fps")):
        with pytest.raises(prep.PrepError, match=f"{difference} of the column 'video'"):
            concatenate_datasets([small, other])
    halved = large.map(lambda row: {"video": np.asarray(row["video"])[..., ::2, ::2]})
    assert {row["video"].shape[2:] for row in concatenate_datasets([small, halved])} == {(8, 8)}
