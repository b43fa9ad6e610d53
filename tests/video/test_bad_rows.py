"""A bad file costs its own row, with its name and a reason."""

import av
import numpy as np
import pytest
import soundfile
from video.footage import FORMATS, Built, beeps, numbered, numbers_in, video, write_folder, write_video


def check_rejected(folder, name, reasons):
    write_video(folder / "good.mp4", numbered(5))
    built = Built(folder, ["good.mp4", name], video(size=8))
    assert list(built.kept) == ["good.mp4"]
    assert built.reasons[name] in reasons
    assert str(folder / name) in built.rejected[name]["detail"]
    return built.rejected[name]["detail"]


def spoil_frame(path, number):
    with av.open(path) as container:
        packet = [bytes(packet) for packet in container.demux(video=0)][number]
    data = bytearray(path.read_bytes())
    size = min(len(packet) // 2, 64)
    start = data.index(packet[len(packet) // 3 :][:size])
    data[start : start + size] = bytes(size)
    path.write_bytes(data)


@pytest.mark.parametrize("suffix", FORMATS)
def test_truncated_video(tmp_path, suffix):
    path = write_video(tmp_path / f"a.{suffix}", numbered(100), sound=[beeps(0, 4, [1])])
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 2 // 3 - 7])
    check_rejected(tmp_path, path.name, ["truncated"])


@pytest.mark.parametrize("suffix", sorted(FORMATS.keys() - {"webm"}))
def test_a_corrupt_frame_costs_the_rows_that_depend_on_it(tmp_path, suffix):
    path = write_video(
        tmp_path / f"a.{suffix}",
        numbered(150),
        options={"g": "50", "bf": "0", "x264-params": "scenecut=0", "sc_threshold": "1000000000"},
    )
    spoil_frame(path, 50)
    check_rejected(tmp_path, path.name, ["corrupt_frame"])
    spans = {"before": 0.4, "over": 1.8, "leaning": 2.8, "after": 4.8}
    rows = [{"id": name, "video": path.name, "offset": offset, "duration": 0.8} for name, offset in spans.items()]
    built = Built(tmp_path, rows, video(size="source"))
    assert built.reasons == {"over": "corrupt_frame", "leaning": "corrupt_frame"}
    assert numbers_in(built.kept["after"]["video"]) == list(range(120, 140))
    alone = Built(tmp_path, [rows[0], rows[2]], video(size="source"), store="b")
    assert alone.rejected["leaning"]["detail"] == built.rejected["leaning"]["detail"]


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
    for name, reason in expected.items():
        check_rejected(tmp_path, name, [reason])


@pytest.mark.parametrize("suffix", ["jpg", "png"])
@pytest.mark.parametrize("spoil", [lambda data: data[: len(data) * 3 // 4], lambda data: b"", lambda data: data[40:]])
def test_a_bad_picture(tmp_path, suffix, spoil):
    picture = write_folder(tmp_path / "a", numbered(10), suffix) / f"7.{suffix}"
    picture.write_bytes(spoil(picture.read_bytes()))
    assert "frame 7" in check_rejected(tmp_path, "a", ["corrupt_frame"])
    start = Built(tmp_path, [{"video": "a", "offset": 0, "duration": 0.2}], video(size="source"))
    assert numbers_in(start.kept["a"]["video"]) == [0, 1, 2, 3, 4]


def test_a_gap_in_frame_numbers_is_seen_even_from_the_cache(tmp_path):
    folder = write_folder(tmp_path / "a", numbered(12))
    assert Built(tmp_path, ["a"], video(size=8)).kept
    (folder / "12.jpg").rename(folder / "13.jpg")
    assert "the first being 12" in check_rejected(tmp_path, "a", ["missing_frames"])


def test_frames_numbered_by_time_have_no_gaps(tmp_path):
    folder = write_folder(tmp_path / "a", numbered(12))
    for number in range(12, 0, -1):
        (folder / f"{number}.jpg").rename(folder / f"cam2_{number * 40}.JPG")
    assert numbers_in(Built(tmp_path, ["a"], video(size="source")).kept["a"]["video"]) == list(range(12))


def test_a_break_in_the_timestamps(tmp_path):
    write_video(tmp_path / "leap.mkv", numbered(4), times=[0, 0.04, 9000, 9000.04])
    check_rejected(tmp_path, "leap.mkv", ["corrupt"])
    (tmp_path / "joined.mpg").write_bytes(write_video(tmp_path / "a.mpg", numbered(50)).read_bytes() * 2)
    check_rejected(tmp_path, "joined.mpg", ["corrupt_frame"])
