"""Files with several video tracks, and with timestamps in the wrong order."""

import io

import av
import matrix
import numpy as np
import pytest
from av.stream import Disposition
from video.footage import cut, numbered, numbers_in, write_video


@pytest.mark.parametrize("container", ["mp4", "matroska"])
@pytest.mark.parametrize(
    ("counts", "default", "expected"), [((10, 10), 1, 1), ((10, 10), 0, 0), ((1, 10), 0, 1)], ids=str
)
def test_the_default_track_but_never_a_thumbnail(tmp_path, container, counts, default, expected):
    with av.open(tmp_path / "a", "w", format=container) as file:
        tracks = [file.add_stream("mpeg4", rate=25, width=32, height=32) for _ in counts]
        tracks[default].disposition = Disposition.default
        for number, (track, count) in enumerate(zip(tracks, counts, strict=True)):
            for place in range(count):
                frame = av.VideoFrame.from_ndarray(np.full((32, 32, 3), 30 + 10 * number, np.uint8))
                frame.pts = place
                file.mux(track.encode(frame))
            file.mux(track.encode())
    assert matrix.levels(cut(tmp_path / "a", [()])[0].payload) == [expected] * 10


@pytest.mark.parametrize("container", ["matroska", "mp4"])
@pytest.mark.parametrize("suffix", ["avi", "mp4"])
def test_b_frames_with_timestamps_in_the_order_of_decoding(tmp_path, suffix, container):
    def in_decoding_order(number, packet):
        packet.pts = packet.dts = round(number / 25 / packet.time_base)
        return True

    data = write_video(tmp_path / f"a.{suffix}", numbered(80), options={"x264-params": "b-adapt=0"}).read_bytes()
    (tmp_path / "copy").write_bytes(matrix.remux(data, container, io.BytesIO(), in_decoding_order))
    assert numbers_in(cut(tmp_path / "copy", [()])[0].payload) == list(range(80))
    for first in range(30, 60, 5):
        assert numbers_in(cut(tmp_path / "copy", [(first / 25, 0.2)])[0].payload) == list(range(first, first + 5))
