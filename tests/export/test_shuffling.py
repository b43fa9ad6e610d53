"""Shuffled shards and their number, as the formats' own readers see them."""

import json
import tarfile
from collections import Counter

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from corpora import command

import prep
from prep.core.errors import PrepError
from prep.core.spill import take_rows
from prep.export.shuffling import deal_rows

SHARDED = {
    "hf": ("hf", {"raw": True}),
    "parquet": ("parquet", {}),
    "shar": ("lhotse", {"shar": True}),
    "tarred": ("nemo", {"tarred": True}),
    "webdataset": ("webdataset", {}),
}
LANGS = ["en"] * 21 + ["hi"] * 9 + ["tr"] * 4


@pytest.fixture(scope="module")
def mixed(tmp_path_factory, corpus_maker):
    splits = {
        "train": [(f"{lang}-{number}", f"row {number}") for number, lang in enumerate(LANGS)],
        "test": [(f"test-{number}", "held out") for number in range(6)],
    }
    langs = [*LANGS, *["hi", "en"] * 3]
    return corpus_maker(tmp_path_factory.mktemp("mixed"), splits, extra=lambda number: {"lang": langs[number - 1]})


def shard_ids(layout, out, split):
    if layout == "hf":
        return [pa.ipc.open_stream(path).read_all()["id"].to_pylist() for path in sorted(out.glob(f"{split}/*.arrow"))]
    if layout == "parquet":
        return [pq.read_table(path)["id"].to_pylist() for path in sorted(out.glob(f"data/{split}-*"))]
    shards = []
    for path in sorted(out.glob(f"{split}/*.tar")):
        with tarfile.open(path) as tar:
            shards.append([name.removesuffix(".wav") for name in tar.getnames() if name.endswith(".wav")])
    return shards


def export(corpus, out, layout, **options):
    name, own = SHARDED[layout]
    return prep.export_version(corpus.version, out, name, **{"workers": 0, "shards": 4} | own | options)


@pytest.mark.parametrize("layout", SHARDED)
def test_each_training_shard_holds_the_mix_and_evaluation_keeps_its_order(mixed, tmp_path, layout):
    out = export(mixed, tmp_path / "out", layout).path
    shards, ids = shard_ids(layout, out, "train"), [row[0] for row in mixed.splits["train"]]
    assert sorted(map(len, shards)) == [8, 8, 9, 9]
    assert sorted(row for shard in shards for row in shard) == sorted(ids)
    for shard in shards:
        counts = Counter(row[:2] for row in shard)
        assert (counts["en"] in (5, 6), counts["hi"] in (2, 3), counts["tr"]) == (True, True, 1)
        assert shard != sorted(shard, key=ids.index)
    assert [row for shard in shard_ids(layout, out, "test") for row in shard] == [f"test-{n}" for n in range(6)]


def test_a_dataset_that_is_read_by_index_keeps_its_order(mixed, tmp_path):
    out = export(mixed, tmp_path / "out", "hf", shards=None).path
    assert [row for shard in shard_ids("hf", out, "train") for row in shard] == [
        row[0] for row in mixed.splits["train"]
    ]


def test_shuffled_rows_keep_their_own_audio_and_names(hard, tmp_path):
    from lhotse import CutSet

    cuts = CutSet.from_shar(in_dir=export(hard, tmp_path / "out", "shar").path / "train")
    expected = {row_id: (text, samples.tolist()) for row_id, text, samples in hard.splits["train"]}
    found = {cut.supervisions[0].id: (cut.supervisions[0].text, (cut.load_audio()[0] * 32768).tolist()) for cut in cuts}
    assert found == expected
    assert len({cut.id.lower() for cut in cuts}) == len(expected)


def test_the_seed_alone_decides(mixed, tmp_path, monkeypatch):
    def tars(name, **options):
        return [
            path.read_bytes()
            for path in sorted(export(mixed, tmp_path / name, "tarred", **options).path.rglob("*.tar"))
        ]

    first = tars("first")
    monkeypatch.setattr("prep.export.shards._QUICK_VALUES", 0)
    monkeypatch.setattr("prep.export.shards._TAKEN_ROWS", 3)
    assert tars("again", seed=0, workers=2) == first
    tars("other", seed=1)
    first, other = (shard_ids("tarred", tmp_path / name, "train") for name in ("first", "other"))
    assert {frozenset(shard) for shard in first} != {frozenset(shard) for shard in other}


def test_the_command_and_lists_that_have_no_shards(mixed, tmp_path):
    ids = [row[0] for row in mixed.splits["train"]]
    command("export", mixed.version, "out", "--tarred", "--shards", "8", "--no-shuffle", cwd=tmp_path)
    shards = shard_ids("tarred", tmp_path / "out", "train")
    assert (len(shards), [row for shard in shards for row in shard]) == (8, ids)
    for options, is_in_order in [({}, True), ({"seed": 0}, False), ({"shuffle": True}, False)]:
        out = prep.export_version(mixed.version, tmp_path / "list", "nemo", **options).path
        listed = [json.loads(line)["id"] for line in (out / "train_manifest.json").read_text().splitlines()]
        assert (sorted(listed), listed == ids) == (sorted(ids), is_in_order)


def test_counts_that_cannot_be_met(mixed, tmp_path):
    with pytest.raises(PrepError, match=r"'train' has 34 row.*too few for 35 shards"):
        export(mixed, tmp_path / "out", "tarred", shards=35)
    with pytest.raises(PrepError, match="Give one of them"):
        export(mixed, tmp_path / "out", "tarred", shard_rows=3)
    assert not list(tmp_path.iterdir())
    assert "'test' has 6 row(s)" in export(mixed, tmp_path / "out", "tarred", shards=8).notes[0]
    assert "no shards" in prep.export_version(mixed.version, tmp_path / "out", "nemo", shards=2).notes[0]


@pytest.mark.parametrize(("by_size", "count"), [(3, 4), (6, 8), (9, 16)])
def test_the_default_count_divides_among_gpus(mixed, tmp_path, monkeypatch, by_size, count):
    values = sum(len(samples) + 1024 for *_, samples in mixed.splits["train"])
    monkeypatch.setattr("prep.export.shards._SHARD_VALUES", values // by_size + 1)
    assert len(shard_ids("tarred", export(mixed, tmp_path / "out", "tarred", shards=None).path, "train")) == count


def test_sources_without_a_language_are_dealt_evenly():
    rows = pa.table({"row.file": ["a"] * 90 + ["b"] * 10, "lang": pa.nulls(100, pa.string())})
    assert [(shard >= 90).sum() for shard in deal_rows(rows, 10, 3)] == [1] * 10


def test_taking_from_chunks():
    rows = pa.concat_tables(pa.table({"n": np.arange(*ends)}) for ends in [(0, 5), (5, 5), (5, 6), (6, 20)])
    for positions in ([19, 0, 5, 6, 4], [7], [3, 2]):
        assert take_rows(rows, np.array(positions))["n"].to_pylist() == positions
