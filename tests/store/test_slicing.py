"""Extraction works a slice at a time, and no result shows it."""

import pickle
from typing import ClassVar

import numpy as np
import pyarrow as pa
import pytest
import soundfile
from corpora import build, rejected, voice, write_clips

import prep
from prep.core import columns, spill
from prep.io import files
from prep.runner.extraction import jobs, keys, tasks
from prep.runner.extraction.slicing import pieces
from prep.runner.extraction.tasks import Layout, signature_array
from prep.store.cache import runs

AUDIO = Layout("audio", [], [])


class Peak(prep.RowExtractor):
    version: ClassVar = 1
    measurements: ClassVar = {"peak": pa.float64()}

    def inputs(self):
        return ["audio"]

    def extract(self, values):
        return prep.Extracted(None, {"peak": float(np.abs(values["audio"]).max())})


STAGES = ["load_audio", f"{__name__}:Peak"]


def mixed_corpus(folder):
    """Whole files, shuffled segments, a row twice, and each kind of failure."""
    rows = write_clips(folder, 7)
    for talk in range(3):
        soundfile.write(folder / f"talk{talk}.flac", voice(20 + talk, 3), 16000)
        parts = ({"id": f"talk{talk}-{at}", "offset": at / 2, "duration": 0.5} for at in range(5))
        rows += [{**part, "audio": f"talk{talk}.flac", "text": "a"} for part in parts]
    (folder / "junk.wav").write_text("junk")
    rows += [{"id": name, "audio": f"{name}.wav", "text": "a"} for name in ("junk", "gone")]
    rows += [{**rows[0], "id": "twice"}, {"id": "late", "audio": "talk0.flac", "offset": 9, "text": "a"}]
    return [rows[at] for at in np.random.default_rng(0).permutation(len(rows))]


def use_tiny_slices(monkeypatch, size):
    monkeypatch.setattr(files, "SETTLING_NS", -1)
    for module, name in ((spill, "SLICE_ROWS"), (keys, "ROWS_PER_TASK"), (runs, "BLOCK_ROWS")):
        monkeypatch.setattr(module, name, size)
    for module, name in ((spill, "IN_MEMORY_BYTES"), (jobs, "SMALLEST_TASK")):
        monkeypatch.setattr(module, name, 1)


@pytest.mark.parametrize(("size", "workers"), [(1, 0), (3, 2)])
def test_tiny_slices_give_the_same_version(tmp_path, monkeypatch, size, workers):
    rows = mixed_corpus(tmp_path)
    whole = build(tmp_path, rows, STAGES, max_unreadable=1, output="whole")
    assert {row["id"]: row["reason"] for row in rejected(whole).values()} == {
        "junk": "undecodable",
        "gone": "missing",
        "late": "past_end",
    }
    use_tiny_slices(monkeypatch, size)
    build(tmp_path, rows[::3], STAGES, workers, max_unreadable=1)
    sliced = build(tmp_path, rows, STAGES, workers, max_unreadable=1)
    assert (sliced.version, rejected(sliced)) == (whole.version, rejected(whole))
    assert 0 < sliced.decoded["audio"] < whole.decoded["audio"]
    assert set(build(tmp_path, rows[::-1], STAGES, workers, max_unreadable=1).computed.values()) == {0}

    by_id = {row["id"]: row for row in rows}
    for row in prep.load(sliced)["train"]:
        given = by_id[row["id"]]
        start, frames = round(given.get("offset", 0) * 16000), 8000 if "offset" in given else -1
        expected = soundfile.read(tmp_path / given["audio"], frames, start)[0]
        np.testing.assert_array_equal(row["audio"], expected)
        assert row["peak"] == np.abs(expected).max()


def test_the_driver_makes_no_object_of_a_row(tmp_path, monkeypatch):
    rows, made, requests = mixed_corpus(tmp_path), [], Layout.requests
    use_tiny_slices(monkeypatch, 3)
    monkeypatch.setattr(tasks.Layout, "requests", lambda *arguments: made.append(1) or requests(*arguments))
    for _ in ("cold", "cached"):
        build(tmp_path, rows, STAGES, 2, max_unreadable=1)
    assert made == []
    build(tmp_path, rows, STAGES, 0, max_unreadable=1)
    assert made


def divided(paths, sizes, workers, offsets=None):
    """The positions of each job of each task."""
    rows = pa.table({columns.AUDIO_FILE: paths, columns.OFFSET: offsets or [0.0] * len(paths)})
    signatures = signature_array(
        [(path, files.StatSignature(path.encode().ljust(16), sizes[path], True)) for path in paths]
    )
    works = list(jobs.divide(AUDIO, rows, np.arange(len(paths)), signatures, workers))
    assert sorted(np.concatenate([work.positions for work in works])) == list(range(len(paths)))
    found = []
    for work in works:
        assert work.rows == rows.take(work.positions)
        found.append(np.split(work.positions, np.cumsum(work.counts)[:-1]))
    return found


def test_a_recordings_segments_stay_together_across_slices(monkeypatch):
    monkeypatch.setattr(spill, "SLICE_ROWS", 2)
    paths = [f"talk{number % 9}" for number in range(90)]
    found = divided(paths, {path: 8 << 20 if path == "talk5" else 1 << 20 for path in paths}, workers=2)
    assert len(found) > 3
    order = [5, 0, 1, 2, 3, 4, 6, 7, 8]
    assert [job.tolist() for task in found for job in task] == [list(range(talk, 90, 9)) for talk in order]


def test_one_long_recording_is_shared_out_by_time():
    offsets = np.random.default_rng(0).permutation(12).astype(float)
    found = divided(["talk"] * 12, {"talk": 1 << 30}, 3, offsets.tolist())
    assert [sorted(offsets[job]) for (job,) in found] == [[0, 1, 2, 3], [4, 5, 6, 7], [8, 9, 10, 11]]


def test_a_piece_travels_without_the_rest_of_its_table():
    rows = pa.concat_tables(pa.table({"text": [f"row {at + step}" for step in range(1000)]}) for at in (0, 1000))
    (_, first), (_, second) = pieces(rows, np.array([1500, 3, 999, 1000]), [3, 4])
    assert first["text"].to_pylist() + second["text"].to_pylist() == ["row 1500", "row 3", "row 999", "row 1000"]
    assert len(pickle.dumps(first)) < 1000
