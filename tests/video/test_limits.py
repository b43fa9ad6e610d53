"""A video that would decode to too much is refused at once, and its segments can still be read."""

import struct
from contextlib import contextmanager

import numpy as np
import pytest
from video.footage import FORMATS, Built, cut, numbered, write_folder, write_video

from prep.core.errors import Unreadable
from prep.io.files import MediaFile
from prep.media.video import clips, decoders, stream
from prep.media.video.frame import Frame


@pytest.fixture
def rendered(monkeypatch):
    """The numbers of the frames that were turned into pixels."""
    numbers, render = [], Frame.render
    monkeypatch.setattr(Frame, "render", lambda frame, *how: numbers.append(frame.number) or render(frame, *how))
    return numbers


def slides(path, count, side):
    """One frame each 50 s, so that a few kilobytes last for hours."""
    return write_video(path, [np.zeros((side, side, 3), np.uint8)] * count, times=np.arange(count) * 50.0)


@pytest.mark.parametrize("suffix", ["mp4", "mkv"])
def test_a_row_of_over_a_gibibyte(tmp_path, rendered, suffix):
    # 750 s x 25 x 256 x 256 is 1.14 GiB.
    path = slides(tmp_path / f"a.{suffix}", 16, 256)
    (whole,) = cut(path, [()])
    assert (whole.reason, rendered) == ("too_large", [])
    assert "segments" in whole.detail
    assert cut(path, [(100, 0.2)])[0].payload.shape == (5, 1, 256, 256)
    assert cut(path, [()], size=4)[0].payload.shape[1:] == (1, 4, 4)


def test_a_row_just_within_the_limit_is_kept(tmp_path, monkeypatch):
    for path in write_video(tmp_path / "a.mp4", numbered(10)), write_folder(tmp_path / "frames", numbered(10)):
        monkeypatch.setattr(clips, "LARGEST_ROW_BYTES", 10 * 3 * 32 * 80)
        assert cut(path, [()], color="rgb")[0].payload.shape == (10, 3, 32, 80)
        monkeypatch.setattr(clips, "LARGEST_ROW_BYTES", 8 * 3 * 32 * 80)
        assert cut(path, [()], color="rgb")[0].reason == "too_large"


def test_a_row_of_over_six_hours(tmp_path, rendered, monkeypatch):
    path = slides(tmp_path / "a.mkv", 440, 16)
    (whole,) = cut(path, [()], size=1)
    assert (whole.reason, "6 hours" in whole.detail, rendered) == ("too_large", True, [])
    assert len(cut(path, [(0, 21600)], size=1, fps=0.1)[0].payload) == 2160

    # As in a live recording, which states no length.
    monkeypatch.setattr(stream.VideoFrames, "stated_seconds", property(lambda _: 0.0, lambda *_: None))
    assert cut(path, [()], size=1, fps=0.1)[0].reason == "too_large"


def test_a_small_file_that_declares_huge_frames(tmp_path):
    path = write_video(tmp_path / "a.mp4", numbered(3))
    data = path.read_bytes()
    at = data.index(struct.pack(">HH", 80, 32), data.index(b"stsd"))
    path.write_bytes(data[:at] + struct.pack(">HH", 16000, 16000) + data[at + 4 :])
    with pytest.raises(Unreadable, match="16000 x 16000") as raised:
        cut(path, [()], size=8)
    assert raised.value.reason == "too_large"


@pytest.mark.parametrize("suffix", FORMATS)
def test_a_late_start_does_not_count_as_length(tmp_path, suffix):
    path = write_video(tmp_path / f"a.{suffix}", numbered(10), times=30 + np.arange(10) / 25)
    with clips.open_frames(MediaFile(str(path)), 25) as source:
        while shown := source.read():
            end = shown[1]
        assert source.stated_seconds <= end + 0.001


def test_frames_that_grow_past_the_limit_in_mid_stream(tmp_path, monkeypatch):
    frames = {side: [np.zeros((side, side, 3), np.uint8)] * 25 for side in (32, 256)}
    small = write_video(tmp_path / "a.ts", frames[32], times=1 + np.arange(25) / 25)
    large = write_video(tmp_path / "b.ts", frames[256], times=2 + np.arange(25) / 25)
    small.write_bytes(small.read_bytes() + large.read_bytes())
    assert len(cut(small, [(1.6, 0.2)], size=8)[0].payload) == 5
    monkeypatch.setattr(decoders, "MOST_PIXELS", 200 * 200)
    assert cut(small, [(1.6, 0.2)], size=8)[0].reason == "corrupt_frame"


def test_a_worker_holds_one_video_decoder_at_a_time(tmp_path, monkeypatch):
    events, open_frames = [], clips.open_frames

    @contextmanager
    def watched(*arguments):
        events.append("open")
        with open_frames(*arguments) as source:
            yield source
        events.append("close")

    monkeypatch.setattr(clips, "open_frames", watched)
    rows = [write_video(tmp_path / f"{count}.mp4", numbered(count)).name for count in (3, 4, 5)]
    Built(tmp_path, rows, "load_video", workers=0)
    assert events == ["open", "close"] * 3
