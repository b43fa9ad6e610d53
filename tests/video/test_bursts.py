"""Frames that go in bursts give the rows that they give one by one."""

import av
import numpy as np
import pytest
from video.footage import cut, numbered, write_folder, write_video

from prep.core.errors import Unreadable
from prep.media.video.frame_folders import FolderFrames
from prep.media.video.pixels import WholeFrames
from prep.media.video.stream import VideoFrames

SPANS = [(), (0, 0.5), (0.3, 1.1), (0.33, 0.02), (1.5,), (1.9, 0.4), (2.2, 3)]
OPTIONS = [
    {"size": (12, 20)},
    {"size": (12, 20), "color": "rgb"},
    {"size": 8, "fps": 10},
    {"size": 8, "fps": 60},
    {"size": "source"},
    {"size": 8, "mouth": {"box": [10, 4, 20, 20]}},
    {"size": 8, "mouth": {"box": [200, 4, 20, 20]}},
]


def outcomes(path):
    results = [result for options in OPTIONS for spans in (SPANS, SPANS[2:5]) for result in cut(path, spans, **options)]
    return [
        (each.reason, each.detail) if isinstance(each, Unreadable) else (each.payload.tobytes(), each.measurements)
        for each in results
    ]


def folder(tmp_path, is_damaged):
    path = write_folder(tmp_path / "frames", numbered(60))
    if is_damaged:
        (path / "20.jpg").write_bytes((path / "20.jpg").read_bytes()[:-200])
    return path


def uneven_video(tmp_path, is_damaged):
    times = np.cumsum(np.random.default_rng(0).choice([0.02, 0.04, 0.07], 60))
    path = write_video(tmp_path / "a.mp4", numbered(60), times=times)
    if is_damaged:
        data = bytearray(path.read_bytes())
        at = data.index(b"mdat") + 4
        for _ in range(30):
            at += 4 + int.from_bytes(data[at : at + 4])
        data[at : at + 4] = b"\xff" * 4
        path.write_bytes(data)
    return path


@pytest.mark.parametrize("is_damaged", [False, True])
@pytest.mark.parametrize("make", [folder, uneven_video])
def test_bursts_change_no_row(tmp_path, monkeypatch, make, is_damaged):
    path, counts, add_all = make(tmp_path, is_damaged), [], WholeFrames.add_all
    monkeypatch.setattr(WholeFrames, "add_all", lambda *given: counts.append(len(given[1])) or add_all(*given))
    together = outcomes(path)
    assert max(counts) > 4
    assert any(reason == "corrupt_frame" for reason, _ in together) == is_damaged

    for source in (FolderFrames, VideoFrames):
        monkeypatch.setattr(source, "read_ready", lambda *_: ([], []))
    monkeypatch.setattr("prep.media.video.clips.WholeFrames", type(None))
    assert outcomes(path) == together


@pytest.mark.parametrize(("name", "codec"), [("a.nut", "rawvideo"), ("a.mkv", "ffv1")])
def test_grey_frames_that_need_no_scaling_keep_their_pixels(tmp_path, name, codec):
    frames = np.random.default_rng(0).integers(0, 256, (20, 12, 21), np.uint8)
    with av.open(tmp_path / name, "w") as container:
        track = container.add_stream(codec, rate=25, width=21, height=12, pix_fmt="gray")
        for pixels in frames:
            container.mux(track.encode(av.VideoFrame.from_ndarray(pixels, "gray")))
        container.mux(track.encode())
    (row,) = cut(tmp_path / name, [()], size=(12, 21))
    assert np.array_equal(row.payload[:, 0], frames)
