"""A bad file costs its own row, with its name and a reason."""

import av
import numpy as np
import pytest
import soundfile
from video.footage import FORMATS, Built, beeps, cut, flashes, numbered, numbers_in, video, write_folder, write_video


def check_rejected(folder, reasons):
    """Returns each rejection's detail, by file."""
    write_video(folder / "good.mp4", numbered(5))
    built = Built(folder, ["good.mp4", *reasons], video(size=8))
    assert built.reasons == reasons
    details = {name: row["detail"] for name, row in built.rejected.items()}
    assert all(str(folder / name) in detail for name, detail in details.items())
    return details


def spoil_frame(path, number, most=64):
    with av.open(path) as container:
        packet = [bytes(packet) for packet in container.demux(video=0)][number]
    data = bytearray(path.read_bytes())
    size = min(len(packet) // 2, most)
    start = data.index(packet[len(packet) // 3 :][:size])
    data[start : start + size] = bytes(size)
    path.write_bytes(data)


def test_truncated_video(tmp_path):
    write_video(tmp_path / "whole.mp4", numbered(5), sound=[beeps(0, 0.2, [0])])
    for suffix in FORMATS:
        path = write_video(tmp_path / f"a.{suffix}", numbered(100), sound=[beeps(0, 4, [1])])
        path.write_bytes(path.read_bytes()[: path.stat().st_size * 2 // 3 - 7])
    check_rejected(tmp_path, {f"a.{suffix}": "truncated" for suffix in FORMATS})
    names = [f"a.{suffix}" for suffix in FORMATS]
    assert Built(tmp_path, [*names, "whole.mp4"], "load_audio").reasons == dict.fromkeys(names, "truncated")


@pytest.mark.parametrize("suffix", sorted(FORMATS.keys() - {"webm"}))
def test_a_corrupt_frame_costs_the_rows_that_depend_on_it(tmp_path, suffix):
    no_cuts = {"x264-params": "scenecut=0"} if FORMATS[suffix][1] == "libx264" else {"sc_threshold": "1000000000"}
    path = write_video(tmp_path / f"a.{suffix}", numbered(150), options={"g": "50", "bf": "0", **no_cuts})
    spoil_frame(path, 50)
    whole, before, over, leaning, after = cut(path, [(), (0.4, 0.8), (1.8, 0.8), (2.8, 0.8), (4.8, 0.8)])
    assert whole.reason == over.reason == leaning.reason == "corrupt_frame"
    assert numbers_in(before.payload) == list(range(10, 30))
    assert numbers_in(after.payload) == list(range(120, 140))
    assert cut(path, [(0.4, 0.8), (2.8, 0.8)])[1].detail == leaning.detail


def test_zeros_in_a_vp9_frame(tmp_path):
    path = write_video(tmp_path / "a.webm", numbered(20))
    spoil_frame(path, 12, 256)
    check_rejected(tmp_path, {path.name: "corrupt_frame"})


def test_a_damaged_motion_jpeg_frame(tmp_path, monkeypatch):
    monkeypatch.setitem(FORMATS, "avi", ("avi", "mjpeg", None, {}))
    path = write_video(tmp_path / "a.avi", numbered(20), pix_fmt="yuvj420p")
    data = path.read_bytes()
    end = data.index(b"\xff\xd9", len(data) // 2)
    path.write_bytes(data[: end - 60] + b"\xff\0" * 30 + data[end:])
    check_rejected(tmp_path, {path.name: "corrupt_frame"})


def test_an_avi_frame_whose_chunk_is_lost(tmp_path):
    path = write_video(tmp_path / "a.avi", numbered(40), options={"g": "1", "bf": "0"})
    with av.open(path) as container:
        start = [packet.pos for packet in container.demux()][20] - 8
    data = path.read_bytes()
    path.write_bytes(data[:start] + bytes(8) + data[start + 8 :])
    check_rejected(tmp_path, {path.name: "corrupt_frame"})


def test_a_browsers_recording_that_was_cut_short(tmp_path):
    path = write_video(tmp_path / "a.webm", numbered(40))
    data = bytearray(path.read_bytes())
    size = data.index(b"\x18\x53\x80\x67") + 4
    data[size : size + 8] = b"\x01" + b"\xff" * 7
    path.write_bytes(data)
    assert len(Built(tmp_path, [path.name], video(size=8)).kept[path.name]["video"]) == 40
    path.write_bytes(data[: len(data) * 2 // 3])
    check_rejected(tmp_path, {path.name: "truncated"})


def test_mpeg_frames_are_dropped_where_no_timestamp_says_which(tmp_path):
    times = np.delete(np.arange(400), np.s_[20:380:3]) / 25
    write_video(tmp_path / "a.mpg", flashes(times, [1, 5]), times=times, options={"bf": "0"})
    check_rejected(tmp_path, {"a.mpg": "corrupt_frame"})


def test_files_that_are_not_video(tmp_path):
    soundfile.write(tmp_path / "sound.mp4", np.zeros(1600), 16000, format="WAV")
    (tmp_path / "junk.mp4").write_bytes(b"<html>not found</html>" * 50)
    (tmp_path / "empty.mp4").touch()
    (tmp_path / "folder").mkdir()
    expected = {
        "sound.mp4": "no_video",
        "junk.mp4": "undecodable",
        "empty.mp4": "empty_file",
        "folder": "no_frames",
        "gone.mp4": "missing",
    }
    check_rejected(tmp_path, expected)


@pytest.mark.parametrize("suffix", ["jpg", "png"])
def test_a_bad_picture(tmp_path, suffix):
    parts = {"short": slice(-200), "empty": slice(0), "headless": slice(40, None)}
    for name, part in parts.items():
        picture = write_folder(tmp_path / name, numbered(10), suffix) / f"7.{suffix}"
        picture.write_bytes(picture.read_bytes()[part])
        assert numbers_in(cut(tmp_path / name, [(0, 0.2)])[0].payload) == [0, 1, 2, 3, 4]
    details = check_rejected(tmp_path, dict.fromkeys(parts, "corrupt_frame"))
    assert all("frame 7" in detail for detail in details.values())


def test_a_gap_in_frame_numbers_is_seen_even_from_the_cache(tmp_path):
    folder = write_folder(tmp_path / "a", numbered(12))
    assert Built(tmp_path, ["a"], video(size=8)).kept
    (folder / "12.jpg").rename(folder / "13.jpg")
    assert "the first being 12" in check_rejected(tmp_path, {"a": "missing_frames"})["a"]


def test_frames_numbered_by_time_have_no_gaps(tmp_path):
    folder = write_folder(tmp_path / "a", numbered(12))
    for number in range(12, 0, -1):
        (folder / f"{number}.jpg").rename(folder / f"cam2_{number * 40}.JPG")
    assert numbers_in(Built(tmp_path, ["a"], video(size="source")).kept["a"]["video"]) == list(range(12))


def test_a_break_in_the_timestamps(tmp_path):
    write_video(tmp_path / "leap.mkv", numbered(4), times=[0, 0.04, 9000, 9000.04])
    check_rejected(tmp_path, {"leap.mkv": "corrupt"})
    (tmp_path / "joined.mpg").write_bytes(write_video(tmp_path / "a.mpg", numbered(50)).read_bytes() * 2)
    check_rejected(tmp_path, {"joined.mpg": "corrupt_frame"})
