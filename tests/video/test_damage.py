"""Damage that FFmpeg, left to itself, decodes to a wrong picture or sound with no error."""

import base64
import random

import av
import numpy as np
import pytest
from video.footage import FORMATS, Built, beeps, cut, numbered, numbers_in, video, write_video

from prep.core.errors import Unreadable

X265 = "log-level=none:pools=none:frame-threads=1:scenecut=0"
CODECS = {
    "baseline": ("libx264", {"profile": "baseline"}),
    "hevc": ("libx265", {"preset": "ultrafast", "x265-params": X265}),
    "summed": ("libx265", {"preset": "ultrafast", "x265-params": f"{X265}:hash=1"}),
    "vp9": ("libvpx-vp9", FORMATS["webm"][3]),
    "vp8": ("libvpx", {"g": "20", "b": "400k"}),
    "mjpeg": ("mjpeg", {}),
}
DEEP_VP9 = """
GkXfo59ChoEBQveBAULygQRC84EIQoKEd2VibUKHgQJChYECGFOAZwH/////////EU2bdKtNu4tTq4QVSalmU6yBoU27i1OrhBZUrmtTrIG7TbuMU6uEElTD
Z1OsggEI7AEAAAAAAABoAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA
AAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAVSalmlSrXsYMPQkBNgIRMYXZmV0GETGF2ZhZUrmvIrgEAAAAAAAA/14EBc8WIAAAAAAAAAAGcgQAitZyD
dW5kiIEAhoVWX1ZQOYOBASPjg4QCYloA4JCwgRC6gRCagQJVsIRVuYEBElTDZ7Bzc61jwItjxYgAAAAAAAAAAWfInEWjh0VOQ09ERVJEh49MYXZjIGxpYnZw
eC12cDkfQ7Z1QWjngQCjo4EAAICSSYNCAAB4AHsAHBIODAAAABAAABC////2/XnQAAAAo5uBACgAlgBAkvABAAAACAAAAMn///9t6doAAACjmoEAUACWAECS
8AEAAAAIAAAAyf///2lEQAAAo5uBAHgAlgBAkvABAAAACAAAAMn///8v1/oAAACjmoEAoACWAECS8AEAAAAIAAAAyf///yc7QAAAo6KBAMiAkkmDQgAAeAB7
ABwSDgwAAAAQAAAQv///66/0AAAAo5qBAPAAlgBAkvABAAAACAAAAMn///2lNgAAAKOTgQEYAJYAQJLwAQAAAAgAAEEAAKOagQFAAJYAQJLwAQAAAAgAAADJ
///9pDwAAACjmoEBaACWAECS8AEAAAAIAAAAyf///rryAAAAo6KBAZCAkkmDQgAAeAB7ABwSDgwAAAAQAAAQv///8nM8AAAAo5uBAbgAlgBAkvABAAAACAAA
AMn///8v15AAAAA=
"""


@pytest.fixture
def write(tmp_path, monkeypatch):
    """Gives a file of numbered frames, and its packets."""

    def write(codec, count, suffix="mkv", **more):
        encoder, options = CODECS[codec]
        monkeypatch.setitem(FORMATS, suffix, (FORMATS[suffix][0], encoder, None, options))
        pix_fmt = "yuvj420p" if codec == "mjpeg" else "yuv420p"
        path = write_video(tmp_path / f"a.{suffix}", numbered(count), pix_fmt=pix_fmt, **more)
        with av.open(path) as container:
            return path, [bytes(packet) for packet in container.demux() if packet.size]

    return write


def overwrite(path, packet, at, new):
    data = path.read_bytes()
    start = data.index(packet) + at
    path.write_bytes(data[:start] + new + data[start + len(new) :])


def plainly_decoded(path):
    """The frames as FFmpeg's defaults give them, or None if it reports damage."""
    with av.open(path) as container:
        container.streams.video[0].thread_count = 1
        try:
            frames = list(container.decode(video=0))
        except av.FFmpegError:
            return None
    return None if any(frame.is_corrupt for frame in frames) else [frame.to_ndarray().tobytes() for frame in frames]


@pytest.mark.parametrize(("codec", "least"), [("baseline", 0.5), ("hevc", 0.1), ("summed", 0.9), ("vp9", 0.8)])
def test_random_bytes_in_a_frame(write, codec, least):
    path, packets = write(codec, 4)
    data, clean, chance, is_rejected = path.read_bytes(), plainly_decoded(path), random.Random(0), []
    assert numbers_in(cut(path, [()])[0].payload) == [0, 1, 2, 3]
    for _ in range(25):
        path.write_bytes(data)
        packet = packets[0] if codec != "hevc" else chance.choice(packets[1:])
        overwrite(path, packet, chance.randrange(max(6, len(packet) - 600), len(packet) - 2), chance.randbytes(2))
        if plainly_decoded(path) not in (None, clean):
            is_rejected.append(isinstance(cut(path, [()])[0], Unreadable))
    assert len(is_rejected) >= 3
    assert np.mean(is_rejected) >= least


@pytest.mark.parametrize("lost", [14, 23])
def test_an_hevc_frame_that_the_decoder_skips(write, lost):
    path, packets = write("hevc", 24, options={"x265-params": f"{X265}:keyint=12:bframes=0"})
    # The unit's type becomes a reserved one.
    overwrite(path, packets[lost], 4, bytes([41 << 1]))
    whole, before = cut(path, [(), (0, 0.4)])
    assert (whole.reason, f"{lost / 25:.2f} s" in whole.detail) == ("corrupt_frame", True)
    assert numbers_in(before.payload) == list(range(10))


@pytest.mark.parametrize("suffix", ["mp4", "ts"])
def test_whole_hevc_with_open_groups_and_malformed_metadata(write, suffix):
    params = f"{X265}:keyint=12:open-gop=1:bframes=3:b-adapt=0:repeat-headers=1"
    path, _ = write("hevc", 40, suffix, options={"x265-params": params})
    # The encoder's note about itself now claims to be longer than it is.
    data = path.read_bytes()
    note = data.rindex(b"\x4e\x01\x05\xff")
    length_end = note + 3 + len(data[note + 3 :]) - len(data[note + 3 :].lstrip(b"\xff"))
    path.write_bytes(data[:length_end] + b"\xff" + data[length_end + 1 :])
    assert numbers_in(cut(path, [()])[0].payload) == list(range(40))
    for first in range(8, 30, 3):
        assert numbers_in(cut(path, [(first / 25, 0.2)])[0].payload) == list(range(first, first + 5))


@pytest.mark.parametrize("suffix", ["mkv", "ts"])
def test_hevc_that_was_cut_between_key_frames(write, suffix):
    params = f"{X265}:keyint=12:open-gop=1:bframes=3:b-adapt=0:repeat-headers=1"
    path, _ = write("hevc", 30, suffix, options={"x265-params": params})
    with av.open(path) as source, av.open(path.with_stem("rest"), "w") as rest:
        stream = rest.add_stream_from_template(source.streams.video[0])
        for packet in list(source.demux())[5:-1]:
            packet.stream = stream
            rest.mux(packet)
    assert sorted(set(numbers_in(cut(path.with_stem("rest"), [()])[0].payload))) == list(range(12, 30))


def test_a_segment_of_h264_with_intra_refresh_is_the_same_alone(write):
    path, _ = write("baseline", 40, "mp4", options={"x264-params": "intra-refresh=1:keyint=10:scenecut=0"})
    whole = cut(path, [()])[0].payload
    for first in (11, 22, 33):
        assert np.array_equal(cut(path, [(first / 25, 0.2)])[0].payload, whole[first : first + 5])


def test_vp9_of_10_bits(tmp_path):
    """Twelve frames of 16 x 16, ever brighter, with a key frame every five. PyAV cannot encode these."""
    (tmp_path / "deep.webm").write_bytes(base64.b64decode(DEEP_VP9))
    [whole], [segment] = cut(tmp_path / "deep.webm", [()]), cut(tmp_path / "deep.webm", [(0.24, 0.2)])
    assert whole.payload.mean(axis=(1, 2, 3)) == pytest.approx(np.arange(12) * 16 * 255 / 219, abs=2)
    assert np.array_equal(segment.payload, whole.payload[6:11])


def test_motion_jpeg_that_ends_early_but_not_a_webcams_spare_bytes(write):
    path, packets = write("mjpeg", 3)
    overwrite(path, packets[1], len(packets[1]) - 4, b"\xff\xd9\0\0")
    assert cut(path, [()])[0].reason == "corrupt_frame"

    with av.open(path) as source, av.open(path.with_name("webcam.mkv"), "w") as webcam:
        stream = webcam.add_stream_from_template(source.streams.video[0])
        for original, data in zip(source.demux(), packets, strict=False):
            padded = av.Packet(data[:-2] + b"\x55" * 20 + data[-2:])
            padded.pts, padded.time_base, padded.stream = original.pts, original.time_base, stream
            webcam.mux(padded)
    assert numbers_in(cut(path.with_name("webcam.mkv"), [()])[0].payload) == [0, 1, 2]


@pytest.mark.parametrize("codec", ["vp8", "vp9"])
def test_libvpx_keeps_the_containers_rotation(write, codec):
    upright = cut(write(codec, 2)[0], [()])[0].payload
    path, _ = write(codec, 2, prepare=lambda stream: stream.set_display_rotation(90))
    assert np.array_equal(cut(path, [()])[0].payload, np.rot90(upright, axes=(2, 3)))


def test_hidden_vp8_frames_do_not_shift_a_segments_marks(tmp_path, write):
    path, packets = write("vp8", 30)
    # Two frames before the second key frame become hidden references.
    for packet in packets[3:5]:
        overwrite(path, packet, 0, bytes([packet[0] & ~0x10]))
    boxes = [[0, 0, 80, 32]] * 22 + [[0, 16, 80, 16]] * 6
    row = {"video": path.name, "offset": 0.88, "duration": 0.2, "lips": boxes}
    [kept] = Built(tmp_path, [row], video(size=[32, 80], mouth={"boxes": "lips"})).kept.values()
    assert numbers_in(kept["video"][:2]) == [22, 23]
    assert kept["video"][2, 0, 6].std() < 60 < kept["video"][1, 0, 6].std()


@pytest.mark.parametrize("suffix", ["avi", "h264.avi"])
def test_an_avi_that_lost_one_chunk_of_sound(tmp_path, suffix):
    sound = [beeps(step / 25, (step + 1) / 25, [0.6]) for step in range(25)]
    data = write_video(tmp_path / f"whole.{suffix}", numbered(25), sound=sound).read_bytes()
    with av.open(tmp_path / f"whole.{suffix}") as container:
        start = container.streams.audio[0].index_entries[5].pos
    (tmp_path / "lost.avi").write_bytes(data[:start] + bytes(8) + data[start + 8 :])
    assert Built(tmp_path, [f"whole.{suffix}", "lost.avi"], "load_audio").reasons == {"lost.avi": "corrupt"}
