"""Rows of `prep.load` that go round `datasets`' formatter are those that go through it."""

import gc
import os
import pickle

import datasets
import numpy as np
import pytest
import soundfile
from corpora import build, write_clips

import prep
from prep.store.loading import fast_rows
from prep.store.references import Damaged


@pytest.fixture(scope="module")
def split(tmp_path_factory):
    folder = tmp_path_factory.mktemp("corpus")
    rows = [row | {"votes": number or None} for number, row in enumerate(write_clips(folder, 12))]
    return prep.load(build(folder, rows, ["clean_text", "load_audio", "tokenize"]))["train"]


def with_matrix(split):
    features = datasets.Features(split.features | {"matrix": datasets.Array2D((None, 2), "int32")})
    return split.map(lambda row: {"matrix": [[1, 2], [3, 4]]}, features=features)


CHANGES = {
    "plain": lambda split: split,
    "selected": lambda split: split.select(range(3, 9)),
    "shuffled and filtered": lambda split: split.shuffle(1).filter(lambda name: "1" in name, input_columns="id"),
    "joined": lambda split: datasets.concatenate_datasets([split.shuffle(2), split.select([5, 5, 0])]),
    "with gaps": lambda split: datasets.concatenate_datasets([split, datasets.Dataset.from_dict({"id": ["mine"]})]),
    "mapped": lambda split: split.map(lambda row: {"audio": row["audio"][::2], "more": {"a": [1.5]}}),
    "renamed": lambda split: split.rename_column("audio", "speech").remove_columns("text"),
    "pickled": lambda split: pickle.loads(pickle.dumps(split.shuffle(3))),
    "with a matrix": with_matrix,
    "some columns": lambda split: split.with_format(columns=["audio"]),
    "transformed": lambda split: split.with_transform(lambda batch: {"n": [len(each) for each in batch["audio"]]}),
    "empty": lambda split: split.select([]),
}


@pytest.mark.parametrize("change", CHANGES)
def test_rows_are_those_of_datasets(split, change, monkeypatch):
    monkeypatch.setattr(fast_rows, "_BLOCK_BYTES", 1000)
    rows = CHANGES[change](split)
    expected = [datasets.Dataset.__getitem__.__wrapped__(rows, at) for at in range(len(rows))]
    found = [[rows[at] for at in range(len(rows))], list(rows), [rows[at] for at in np.arange(-len(rows), 0)]]
    found.append(rows.__getitems__(list(range(len(rows)))))
    for each in found:
        np.testing.assert_equal(each, expected)
        assert repr(each) == repr(expected)
    with pytest.raises(IndexError, match="out of bounds"):
        rows[len(rows)]
    with pytest.raises(TypeError):
        rows[True]


def test_nothing_is_kept_of_a_dataset_that_is_gone(split):
    rows = split.shuffle(4, keep_in_memory=True)
    assert rows[0]["audio"].size
    assert (key := id(rows._indices)) in fast_rows._columns
    del rows
    gc.collect()
    assert key not in fast_rows._columns


def test_a_row_is_the_readers_own_and_outlives_its_pack(tmp_path):
    (clip,) = write_clips(tmp_path, 1)
    # No other open version may have these samples.
    soundfile.write(tmp_path / clip["audio"], np.random.default_rng(71).uniform(-0.3, 0.3, 8000), 16000)
    rows = prep.load(build(tmp_path, [clip], ["load_audio"]))["train"]
    kept = rows[0]["audio"]
    rows[0]["audio"][:] = 0
    # The memory that the next read gets may still hold the missing bytes.
    for pack in tmp_path.rglob("packs/*.arrow"):
        os.truncate(pack, 1000)
    with pytest.raises(Damaged, match="is damaged"):
        rows[0]
    np.testing.assert_array_equal(kept, soundfile.read(tmp_path / clip["audio"], dtype="float32")[0])
