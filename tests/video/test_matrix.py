"""Whatever FFmpeg writes and reads back, prep reads to the same frames."""

import io

import matrix
import pytest
from video.footage import cut

from prep.core.errors import Unreadable

CONTAINERS = ["3gp", "asf", "avi", "flv", "ismv", "ivf", "matroska", "mov", "mp4", "mpeg", "mpegts", "nut", "ogg"]
CONTAINERS += ["rm", "vob", "webm", "wtv", "h264", "hevc", "m4v", "mpeg2video", "mxf"]


def frames_of(path, span):
    try:
        [result] = cut(path, [span], size=8, color="rgb")
    except Unreadable as error:
        result = error
    return result.detail if isinstance(result, Unreadable) else matrix.levels(result.payload)


def test_every_codec_in_every_container(tmp_path):
    found = {}
    for container in CONTAINERS:
        for name, data in matrix.video_files(container):
            (tmp_path / name).write_bytes(data)
            found[name] = frames_of(tmp_path / name, ()), frames_of(tmp_path / name, (0.4, 0.2))
    expected = list(range(matrix.FRAMES)), [10, 11, 12, 13, 14]
    assert {"libx264.mp4", "libx264-piped.flv", "mpeg4.avi", "wmv2.asf", "libvpx-piped.webm"} <= set(found)
    # FFmpeg takes MPEG-1 in ASF for 50 frames a second, so the last frame lasts only half of a stored one.
    short = {f"mpeg1video{piped}.asf": (expected[0][:-1], expected[1]) for piped in ("", "-piped")}
    assert {name: frames for name, frames in found.items() if frames not in (expected, short.get(name))} == {}
    assert len(found) > 300


@pytest.mark.parametrize("codec", ["libx264", "libvpx", "libvpx-vp9", "libsvtav1", "mpeg4", "mpeg2video"])
def test_video_that_was_cut_between_key_frames(tmp_path, codec):
    whole = matrix.encoded_video(codec)
    (tmp_path / "a").write_bytes(matrix.remux(whole, "matroska", io.BytesIO(), lambda number, _: number > 1))
    [result] = cut(tmp_path / "a", [()], size=8, color="rgb")
    shown = matrix.levels(result.payload)
    first, held = shown[0], shown.count(shown[0]) - 1
    assert 2 < first <= 9
    assert shown[held:] == list(range(first, matrix.FRAMES))
    assert held > 0
    assert result.measurements["video.picture_delay"] == pytest.approx(held / 25)
