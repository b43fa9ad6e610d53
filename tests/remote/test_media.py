"""What is checked of media on disk is checked in a bucket too."""

import json

import numpy as np
import pytest
from corpora import build, rejected, write_clips
from video.footage import numbered, write_folder

import prep
from prep.bin_estimation.durations import header_seconds


def test_a_gap_in_frame_numbers(bucket, tmp_path):
    for name in ("whole", "gap"):
        write_folder(tmp_path / name, numbered(12))
    (tmp_path / "gap/5.jpg").unlink()
    bucket.upload(tmp_path)
    rows = [{"id": name, "video": f"{bucket.url}/{name}"} for name in ("whole", "gap")]
    dropped = rejected(build(tmp_path / "run", rows, [{"load_video": {"size": 8}}], max_unreadable=1))
    assert {name: row["reason"] for name, row in dropped.items()} == {"gap": "missing_frames"}


def test_files_of_boxes(bucket, tmp_path):
    corpus = tmp_path / "corpus"
    corpus.mkdir()
    write_folder(corpus / "frames", numbered(4))
    np.save(corpus / "lips.npy", [[8 * number, 0, 16, 16] for number in range(4)])
    rows = [{"id": name, "video": "frames", "lips": f"{name}.npy"} for name in ("lips", "gone")]
    (corpus / "train.jsonl").write_text("\n".join(map(json.dumps, rows)))
    bucket.upload(corpus)
    videos = []
    for number, folder in enumerate((corpus, bucket.url)):
        stages = [{"load_video": {"size": 8, "mouth": {"boxes": "lips"}}}]
        pipeline = {"output": f"store{number}", "splits": {"train": f"{folder}/train.jsonl"}, "max_unreadable": 1}
        (tmp_path / "a.yaml").write_text(json.dumps({**pipeline, "stages": stages}))
        result = prep.run(tmp_path / "a.yaml", workers=0)
        assert {name: row["reason"] for name, row in rejected(result).items()} == {"gone": "bad_marks"}
        videos.append(prep.load(result)["train"][0]["video"])
    np.testing.assert_array_equal(*videos)


def test_durations_from_headers(bucket, tmp_path):
    write_clips(tmp_path, 1, seconds=0.75)
    bucket.upload(tmp_path)
    assert header_seconds(f"{bucket.url}/0.wav") == pytest.approx(header_seconds(str(tmp_path / "0.wav")))
    assert header_seconds(f"{bucket.url}/1.wav").reason == "missing"
