"""A run gives the same rows, id, notes and findings however its rows are sliced and spilled."""

import json
import random

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import prep
from prep.core import distinct, spill
from prep.sources.reading import manifests, read_source
from prep.sources.rows.ids import SHORT_PATH, lengthen_short_paths, make_unique
from prep.sources.spec import Source

TEXT = "the quick brown fox jumps over a lazy dog while seven wizards box 12 (laughs) [maybe so] cafÃ© wоrd ça"


def tiny(monkeypatch, rows=7):
    monkeypatch.setattr(spill, "IN_MEMORY_BYTES", 1000)
    monkeypatch.setattr(spill, "SLICE_ROWS", rows)


def chunked(values):
    return pa.chunked_array([values[start : start + 11] for start in range(0, len(values), 11)], pa.string())


@pytest.mark.parametrize("kinds", [1, 5, 300, 10**9])
def test_distinct_values_are_numbered_as_a_dictionary_would(monkeypatch, kinds):
    tiny(monkeypatch)
    rng = random.Random(kinds)
    values = [None, "", *(f"é{rng.randrange(kinds)}" for _ in range(400))]
    rng.shuffle(values)
    expected = list(dict.fromkeys(values))
    codes, found = distinct.numbered(chunked(values))
    assert found.to_pylist() == expected
    assert codes.tolist() == list(map(expected.index, values))
    assert distinct.count_distinct(chunked(values)) == len(expected) - 1
    assert distinct.are_distinct(chunked(values)) == (len(expected) == len(values))


@pytest.mark.parametrize("length", [0, 1, 7, 8, 9, 255, 256, 257, 1000])
def test_a_repeat_is_found_whatever_stands_around_it(monkeypatch, length):
    monkeypatch.setattr(distinct, "_HASHED_ROWS", 3)
    value = "v" * length
    values = ["a", value, "b", "c" * 20, "d" + "e" * 300, "f" + "e" * 300, "g", "\0" + value, "h"]
    assert distinct.are_distinct(chunked(values))
    for place in range(len(values) + 1):
        assert not distinct.are_distinct(chunked(["cut", *values[:place], value, *values[place:]])[1:])


def test_repeated_ids_get_the_next_free_suffix_across_slices(monkeypatch):
    tiny(monkeypatch, 2)
    ids, renamed = make_unique(chunked(["a", "b", "a", "a~3", "a", "a~3", "b", "a"]))
    assert ids.to_pylist() == ["a", "b", "a~2", "a~3", "a~4", "a~3~2", "b~2", "a~5"]
    assert renamed.to_pylist() == ["a~2", "a~4", "a~3~2", "b~2", "a~5"]


def test_short_paths_grow_only_as_far_as_they_must(monkeypatch):
    tiny(monkeypatch, 2)
    paths = ["/x/p/w/a.wav", "/y/p/w/a.wav", "/q/w/a.wav", "/w/a.wav", "/x/p/w/b.wav", "/x/p/w/a.wav", "w/c.wav"]
    short = [*("/".join(path.split("/")[-2:]) for path in paths[:-1]), None]
    rows = pa.table({"id": [*short[:-2], "own", "w/c.wav"], "audio_path": paths, SHORT_PATH: short})
    expected = ["x/p/w/a.wav", "y/p/w/a.wav", "q/w/a.wav", "w/a.wav", "w/b.wav", "own", "w/c.wav"]
    assert lengthen_short_paths(rows)["id"].to_pylist() == expected


def test_a_parquet_file_is_read_in_batches_to_the_same_rows(tmp_path, monkeypatch):
    count = 100
    rows = {
        "audio": [f"clips/{number}.wav" for number in range(count)],
        "text": [f"this is sentence {number}" for number in range(count)],
        "offset": [-1.0 if number % 33 == 32 else 0.5 for number in range(count)],
        "duration": [2.0] * count,
        "mood": pa.array(["calm", "angry"] * (count // 2)).dictionary_encode(),
    }
    pq.write_table(pa.table(rows), path := tmp_path / "train.parquet", row_group_size=30)
    whole = read_source(path)
    tiny(monkeypatch, 2)
    assert len(list(next(manifests(Source(path=path))).tables())) == 4
    assert read_source(path).equals(whole)
    assert whole["row.problem"].null_count == count - 3


def write_corpus(folder):
    rng = random.Random(0)
    sentences = [" ".join(rng.choices(TEXT.split(), k=rng.randint(4, 12))) for _ in range(200)]
    for part in range(2):
        lines = []
        for number in range(150):
            text = rng.choice(sentences)
            row = {
                "audio_filepath": f"/corpus/{rng.choice('ab')}/clips/{rng.randrange(120)}.wav",
                "offset": rng.randrange(4) * 10,
                "duration": round(len(text) / rng.choice([14, 15, 16, 17, 200]), 2),
                "text": "" if number % 50 == 7 else text,
                "speaker": rng.choice([None, "1.0", *map(str, range(30))]),
                "lang": rng.choice(["en", "en", "fr", None]),
                "votes": "many" if number % 50 == 7 else str(number % 5),
            }
            lines.append("{broken" if number == 99 else json.dumps(row))
        (folder / f"part{part}.jsonl").write_text("\n".join(lines))
    splits = {
        "train": {"path": "part*.jsonl", "columns": {"duration": "duration"}},
        "dev": {"from": "train", "share": 0.2, "per": "lang"},
        "test": {"from": "train", "share": 0.1, "by": "id"},
    }
    stages = [
        "numbers_to_words",
        "clean_text",
        {"filter_length": {"max_seconds": 4.5}},
        "tokenize",
        {"drop_flagged": {"checks": ["ctc_infeasible", "duplicate_audio"]}},
        {"estimate_buckets": {"buckets": 3, "z_threshold": 2}},
    ]
    (folder / "corpus.yaml").write_text(json.dumps({"splits": splits, "stages": stages, "max_unreadable": 0.1}))
    return folder / "corpus.yaml"


def test_tiny_slices_give_the_same_version_notes_and_report(tmp_path, monkeypatch):
    pipeline = write_corpus(tmp_path)
    whole = prep.run(pipeline, output=tmp_path / "whole")
    tiny(monkeypatch)
    monkeypatch.setattr(spill, "_mappings", mappings := set())
    sliced = prep.run(pipeline, output=tmp_path / "sliced")

    assert len(mappings) > 10
    assert sum(map(bool, whole.findings.values())) >= 4
    for field in ("version", "notes", "findings"):
        assert getattr(sliced, field) == getattr(whole, field)
    for name in ("rejected.jsonl", "report.html"):
        assert (sliced.path / name).read_text() == (whole.path / name).read_text()
    for split, summary in whole.splits.items():
        assert sliced.splits[split] == {**summary, "seconds": pytest.approx(summary["seconds"], rel=1e-12)}
        tables = (pa.ipc.open_stream(next(run.path.glob(f"*/{split}/*.arrow"))).read_all() for run in (whole, sliced))
        assert pa.Table.equals(*tables)
