"""Publishing, naming and finding versions."""

import errno
import json
import os
import shutil

import datasets
import numpy as np
import pyarrow as pa
import pytest
import soundfile
from corpora import build, command, rejected, write_clips

import prep
from prep.store import drafts
from prep.store.identity import version_id

NO_REJECTED = pa.table({name: pa.array([], pa.string()) for name in ("id", "split", "stage", "reason")})


def identity(**columns):
    return version_id(pa.table(columns), NO_REJECTED, {})


def snapshot(folder):
    return {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in folder.rglob("*") if path.is_file()}


COLUMNS = [
    ["ab", "c", ""],
    ["a", "bc", ""],
    ["ab", "c", None],
    ["ab", None, "c"],
    [1, 2, 3],
    [1, 2, None],
    [1.0, 2.0, 3.0],
    [True, False, True],
    [True, True, False],
    [[1], [2, 3], []],
    [[1, 2], [3], []],
    [[1, 2], [3], None],
    [{"a": 1, "b": ["x"]}, {"a": 2, "b": []}, None],
    [{"a": 1, "b": []}, {"a": 2, "b": ["x"]}, None],
    [None, None, None],
]


def test_the_id_tells_any_two_contents_apart():
    ids = [identity(column=values) for values in COLUMNS] + [identity(other=COLUMNS[0])]
    assert len(set(ids)) == len(ids)


@pytest.mark.parametrize("values", COLUMNS, ids=str)
def test_the_id_ignores_chunks_and_slices(values):
    padded = pa.array(values + values)
    assert identity(column=pa.chunked_array([padded[3:4], padded[:0], padded[1:3]])) == identity(column=values)


def test_what_a_version_records(tmp_path):
    rows = write_clips(tmp_path, 4)
    result = build(tmp_path, {"train": rows[:3], "dev": rows[3:]}, ["load_audio", "tokenize", "estimate_buckets"])
    info = json.loads((result.path / "version.json").read_text())
    assert (info["format"], info["id"], info["sample_rate"]) == (2, result.version, 16000)
    assert info["pipeline"]["stages"][0]["load_audio"]["dtype"] == "int16"
    assert [(source["split"], source["rows"]) for source in info["inputs"]] == [("train", 3), ("dev", 1)]
    assert [(split["training"], split["kept"]) for split in info["splits"].values()] == [(True, 3), (False, 1)]
    assert info["libraries"]["soundfile"] == soundfile.__version__
    assert {"tokenizer", "buckets.json", "rejected.jsonl"} < {path.name for path in result.path.iterdir()}


def test_its_parts_open_without_prep(tmp_path):
    result = build(tmp_path, write_clips(tmp_path, 3))
    index = datasets.load_from_disk(result.path / "splits")["train"]
    assert list(index["id"]) == ["clip0", "clip1", "clip2"]
    pack = pa.ipc.open_stream(tmp_path / "build/packs" / index[0]["audio"]["pack"]).read_all()
    pack.validate(full=True)
    assert pack["payload"][1].as_py() == soundfile.read(tmp_path / "1.wav", dtype="int16")[0].tobytes()


@pytest.mark.parametrize("hard_links", [True, False])
def test_a_version_in_a_moved_store_outlives_its_cache_and_its_corpus(tmp_path, monkeypatch, hard_links):
    def refuse(*_):
        raise OSError(errno.EPERM, "Operation not permitted")

    if not hard_links:
        monkeypatch.setattr(os, "link", refuse)
    result = build(tmp_path / "corpus", write_clips(tmp_path / "corpus", 2))
    expected = soundfile.read(tmp_path / "corpus/1.wav")[0]
    prep.load(result)["train"][1]
    (tmp_path / "corpus/build").rename(tmp_path / "moved")
    shutil.rmtree(tmp_path / "moved/cache")
    shutil.rmtree(tmp_path / "corpus")
    np.testing.assert_array_equal(prep.load("corpus", store=tmp_path / "moved")["train"][1]["audio"], expected)


def test_reruns_and_readers_leave_a_version_and_its_sources_alone(tmp_path):
    rows = write_clips(tmp_path / "clips", 4)
    rows = [{**row, "audio": f"clips/{row['audio']}"} for row in rows]
    sources = snapshot(tmp_path / "clips")
    result = build(tmp_path, rows)
    before = snapshot(result.path)
    build(tmp_path, rows[:2])
    assert not build(tmp_path, rows).new
    prep.load(result)["train"].shuffle(seed=1).filter(lambda row: row["duration"] > 0.51).map(lambda row: {"n": 1})
    assert snapshot(result.path) == before
    assert snapshot(tmp_path / "clips") == sources


def test_rejected_rows_point_at_their_present_lines(tmp_path):
    rows = [*write_clips(tmp_path, 2), {"id": "gone", "audio": "gone.wav", "text": "a"}]
    first = build(tmp_path, rows, max_unreadable=0.5)
    (tmp_path / "train.jsonl").write_text("\n\n" + (tmp_path / "train.jsonl").read_text())
    second = prep.run(tmp_path / "pipeline.yaml", workers=1)
    assert second.version == first.version
    assert rejected(second)["gone"]["source"].endswith("train.jsonl:5")


def test_a_failure_while_publishing_shows_no_version(tmp_path, monkeypatch):
    def no_space(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(drafts, "sync_all", no_space)
    with pytest.raises(OSError, match="No space"):
        build(tmp_path, write_clips(tmp_path, 2))
    assert list(tmp_path.glob("build/versions/*/*")) == []


def test_an_incomplete_version_refuses_to_open_and_a_rerun_mends_it(tmp_path):
    rows = write_clips(tmp_path, 2)
    result = build(tmp_path, rows)
    next((tmp_path / "build/packs").iterdir()).unlink()
    with pytest.raises(prep.PrepError, match="incomplete"):
        prep.load(result)
    assert build(tmp_path, rows).decoded["audio"] == 2
    assert len(prep.load(result)["train"][0]["audio"]) == 8000


def test_a_newer_format_asks_for_an_upgrade(tmp_path):
    result = build(tmp_path, write_clips(tmp_path, 1))
    (result.path / "version.json").write_text('{"format": 99}')
    with pytest.raises(prep.PrepError, match=r"format 99.*Upgrade"):
        prep.load(result)


def test_naming_a_version(tmp_path, monkeypatch):
    rows = write_clips(tmp_path, 4)
    old, new = build(tmp_path, rows[:2]), build(tmp_path, rows)
    preview = prep.run(tmp_path / "pipeline.yaml", limit=1, workers=1)
    monkeypatch.chdir(tmp_path)
    sizes = {
        "pipeline.yaml": 4,
        "corpus": 4,
        "corpus@latest": 4,
        f"corpus@{old.version[:6]}": 2,
        f"pipeline.yaml@{old.version}": 2,
        f"{tmp_path}/build/corpus@{preview.version}": 1,
        old.path: 2,
    }
    assert {name: len(prep.load(name)["train"]) for name in sizes} == sizes
    with pytest.raises(prep.PrepError, match="Did you mean 'corpus'"):
        prep.load("corpos@latest")
    with pytest.raises(prep.PrepError, match="no version xyz"):
        prep.load("corpus@xyz", store=tmp_path / "build")

    listed = json.loads(command("versions", "--json").stdout)["versions"]
    assert [(item["version"], item["latest"], item["preview"]) for item in listed] == [
        (old.version, False, False),
        (new.version, True, False),
        (preview.version, False, True),
    ]
    assert command("versions", "pipeline.yaml").stdout.splitlines()[2].split()[::6] == [
        f"corpus@{new.version}",
        "latest",
    ]
