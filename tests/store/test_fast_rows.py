"""Rows of `prep.load` that go round `datasets`' formatter are those that go through it."""

import gc
import os
import pickle

import datasets
import numpy as np
import pyarrow as pa
import pytest
import soundfile
from corpora import build, write_clips

import prep
from prep.media.payloads import to_float32
from prep.store.loading import fast_rows
from prep.store.loading.cells import row_reader
from prep.store.loading.features import Waveform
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
    "interleaved": lambda split: datasets.interleave_datasets([split.shuffle(2), split]),
    "all columns, in another order": lambda split: split.with_format(columns=split.column_names[::-1]),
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
def test_rows_are_those_of_datasets(split, change):
    rows = CHANGES[change](split)
    expected = [datasets.Dataset.__getitem__.__wrapped__(rows, at) for at in range(len(rows))]
    found = [[rows[at] for at in range(len(rows))], list(rows), [rows[at] for at in range(-len(rows), 0)]]
    found.append(rows.__getitems__(list(range(len(rows)))))
    for each in found:
        np.testing.assert_equal(each, expected)
        assert repr(each) == repr(expected)
    with pytest.raises(IndexError, match="out of bounds"):
        rows[len(rows)]
    with pytest.raises(TypeError):
        rows[True]


@pytest.mark.parametrize("join", [datasets.concatenate_datasets, datasets.interleave_datasets])
def test_joined_versions_need_no_formatter(split, join, monkeypatch):
    rows = join([split, split])
    monkeypatch.delattr(datasets.arrow_dataset, "get_formatter")
    np.testing.assert_equal([rows[0], next(iter(rows)), *rows.__getitems__([0])], [split[0]] * 3)


@pytest.mark.parametrize("gaps", [[], [None]])
def test_cells_are_those_of_arrow(gaps):
    kinds = {
        pa.uint64(): [2**64 - 1, 0, 7],
        pa.int8(): [-128, 1, 2],
        pa.float32(): [0.1, float("nan"), -0.0],
        pa.bool_(): [True, False, True],
        pa.string(): ["नमस्ते", "", "a\0b"],
        pa.binary(): [b"", b"", b""],
        pa.large_string(): ["a", "bc", ""],
        pa.date32(): [1, 2, 3],
        pa.list_(pa.int32()): [[1, 2], [], [3, *gaps]],
        pa.list_(pa.float64()): [[], [], []],
        pa.list_(pa.string()): [["a"], [], ["b", "c"]],
        pa.struct({"a": pa.int64(), "b": pa.binary()}): [{"a": 1, "b": b"\xff"}, {"a": 2}, {"a": 3, "b": b"z"}],
    }
    whole = pa.table({str(kind): pa.array([*values, *gaps] * 2, kind) for kind, values in kinds.items()})
    table = pa.concat_tables([whole[1:], whole[:0], whole[2:3], whole])
    assert repr([*map(row_reader(table), range(len(table)))]) == repr(table.to_pylist())


@pytest.mark.parametrize("count", [0, 1, 65_535, 65_536])
def test_every_sample_is_scaled_exactly(count):
    samples = np.arange(-32768, 32768).astype("<i2")[:count]
    stored = {"pack": None, "data": samples.tobytes(), "encoding": "pcm16", "shape": [count]}
    np.testing.assert_array_equal(Waveform().decode_example(stored), (samples / 32768).astype("f4"), strict=True)
    columns = np.stack([samples, ~samples]).T[::-1]
    np.testing.assert_array_equal(to_float32(columns), (columns / 32768).astype("f4"), strict=True)


def test_nothing_is_kept_of_a_dataset_that_is_gone(split):
    rows = split.shuffle(4, keep_in_memory=True)
    assert rows[0]["audio"].size
    assert (key := id(rows._indices)) in fast_rows._readers
    del rows
    gc.collect()
    assert key not in fast_rows._readers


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
