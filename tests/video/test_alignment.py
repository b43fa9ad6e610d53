"""A flash and a beep at the same instant land within one frame of each other."""

from fractions import Fraction

import numpy as np
import pytest
import soundfile
from video.footage import FORMATS, Built, beeps, flashes, video, write_folder, write_video

FRAME = 0.04
TIMESTAMPED = ("mp4", "mov", "mkv", "webm")


def onsets(is_on, rate):
    starts = np.flatnonzero(is_on)
    return starts[np.diff(starts, prepend=-rate) > 0.1 * rate] / rate


def check_in_step(row, count):
    assert len(row["audio"]) == len(row["video"]) * 640
    assert row["duration"] == len(row["video"]) / 25
    seen, heard = onsets(row["video"].mean(axis=(1, 2, 3)) > 128, 25), onsets(np.abs(row["audio"]) > 0.2, 16000)
    assert len(seen) == len(heard) == count, row["id"]
    assert np.abs(seen - heard).max() <= FRAME, row["id"]
    return seen


def clip(path, instants, seconds, fps=25, times=None, sound=None):
    shown = np.arange(round(seconds * fps)) / float(fps) if times is None else times
    # The beep starts with the first lit frame.
    instants = [shown[np.searchsorted(shown, instant - 1e-6)] for instant in instants]
    pieces = [beeps(start, end, instants) for start, end in sound or [(0, seconds)]]
    return write_video(path, flashes(shown, instants), fps=fps, times=times, sound=pieces).name


def aligned(folder, rows, **options):
    return Built(folder, rows, "load_audio", video(size=8, **options))


@pytest.mark.parametrize("fps", [25, Fraction(30000, 1001), 60], ids=str)
def test_every_container_and_rate(tmp_path, fps):
    names = [clip(tmp_path / f"a.{suffix}", [0.6, 2.4], 3, fps) for suffix in FORMATS]
    kept = aligned(tmp_path, names).kept
    for name in names:
        assert check_in_step(kept[name], 2) == pytest.approx([0.6, 2.4], abs=2 * FRAME), name
        assert len(kept[name]["video"]) == pytest.approx(75, abs=1), name


def test_mpeg_1_with_dropped_frames_and_a_timestamp_on_each(tmp_path):
    times = np.delete(np.arange(75), np.s_[20:50:3]) / 25
    # Noise makes each frame fill a packet, as real footage does.
    frames = np.array(flashes(times, [0.6, 2.4])).repeat(2, 1).repeat(3, 2)
    frames += np.random.default_rng(0).integers(0, 25, frames.shape, np.uint8)
    write_video(tmp_path / "a.mpg", frames, times=times, sound=[beeps(0, 3, [0.6, 2.4])], options={"qmax": "2"})
    assert check_in_step(aligned(tmp_path, ["a.mpg"]).kept["a.mpg"], 2) == pytest.approx([0.6, 2.4])


def test_variable_frame_rate(tmp_path):
    times = np.concatenate([np.arange(0, 1, 0.02), np.arange(1, 2, 0.1), np.arange(2, 3.99, 0.04)])
    names = [clip(tmp_path / f"a.{suffix}", [0.5, 1.5, 3.2], 4, 50, times) for suffix in [*TIMESTAMPED, "avi"]]
    kept = aligned(tmp_path, names).kept
    for name in names:
        assert check_in_step(kept[name], 3) == pytest.approx([0.5, 1.5, 3.2], abs=FRAME + 1e-9), name


@pytest.mark.parametrize(("picture", "sound"), [(0, 0.4), (0.4, 0), (0.08, 0), (0, 0.08), (5.2, 5)])
def test_streams_that_start_apart(tmp_path, picture, sound):
    timing = {"times": picture + np.arange(75) / 25, "sound": [(sound, sound + 3)]}
    names = [clip(tmp_path / f"a.{suffix}", [picture + 1.2], 3, **timing) for suffix in [*TIMESTAMPED, "mpg", "ts"]]
    parts = [{"id": f"part of {name}", "video": name, "offset": 0.9, "duration": 1.5} for name in names]
    kept = aligned(tmp_path, [*names, *parts]).kept
    for name in names:
        check_in_step(kept[name], 1)
        check_in_step(kept[f"part of {name}"], 1)
        assert abs(kept[name]["video.drift"]) == pytest.approx(abs(picture - sound), abs=0.09), name


def test_sound_that_drops_out(tmp_path):
    sound = [(0, 1.28), (1.92, 4)]
    names = [clip(tmp_path / f"a.{suffix}", [0.4, 3.2], 4, sound=sound) for suffix in ("mkv", "webm", "mp4")]
    kept = aligned(tmp_path, names).kept
    for name in names:
        check_in_step(kept[name], 2)


def test_segment_from_the_middle_of_a_long_file(tmp_path):
    names = [clip(tmp_path / f"a.{suffix}", [21.0], 26, Fraction(30000, 1001)) for suffix in FORMATS]
    kept = aligned(tmp_path, [{"video": name, "offset": 20.13, "duration": 2.01} for name in names]).kept
    for name in names:
        assert check_in_step(kept[name], 1) == pytest.approx([0.87], abs=2 * FRAME), name
        assert len(kept[name]["video"]) == 50, name


def test_drift_is_recorded_and_a_new_bound_decodes_nothing(tmp_path):
    rows = [clip(tmp_path / f"{name}.mov", [1], 3, sound=[(0, end)]) for name, end in [("a", 3.1), ("b", 2), ("c", 4)]]
    built = aligned(tmp_path, rows)
    assert built.kept["a.mov"]["video.drift"] == pytest.approx(0.1)
    assert built.reasons == {"b.mov": "out_of_sync", "c.mov": "out_of_sync"}
    assert "b.mov: the audio has 2.00 s and the video 3.00 s" in built.rejected["b.mov"]["detail"]

    lenient = aligned(tmp_path, rows, max_drift=1.5)
    assert lenient.result.decoded == {"audio": 0, "video": 0}
    assert [row["video.drift"] for row in lenient.kept.values()] == pytest.approx([0.1, -1, 1])
    assert not lenient.kept["b.mov"]["audio"][32000:].any()
    for row in lenient.kept.values():
        check_in_step(row, 1)
    assert len(aligned(tmp_path, rows, align=False).kept["c.mov"]["audio"]) == 64000


def test_stage_order_does_not_matter(tmp_path):
    rows = [clip(tmp_path / f"{name}.mov", [1], 2, sound=[(0, end)]) for name, end in [("a", 2.1), ("b", 0.5)]]
    usual, swapped = aligned(tmp_path, rows), Built(tmp_path, rows, video(size=8), "load_audio")
    assert np.array_equal(usual.kept["a.mov"]["audio"], swapped.kept["a.mov"]["audio"])
    assert swapped.kept["a.mov"]["duration"] == 2
    assert swapped.reasons == {"b.mov": "out_of_sync"}


def test_folders_take_a_declared_rate(tmp_path):
    rows = []
    for fps in (25, 30):
        write_folder(tmp_path / f"at{fps}", flashes(np.arange(3 * fps) / fps, [2]))
        rows.append({"video": f"at{fps}", "audio": "a.wav"})
    soundfile.write(tmp_path / "a.wav", beeps(0, 3, [2])[1], 48000)
    for options, right, wrong in [({}, "at25", "at30"), ({"folder_fps": 30}, "at30", "at25")]:
        built = aligned(tmp_path, rows, **options)
        check_in_step(built.kept[right], 1)
        assert "folder_fps" in built.rejected[wrong]["detail"]


def test_silent_video(tmp_path):
    write_video(tmp_path / "a.mp4", flashes(np.arange(60) / 30, []), fps=30)
    row = Built(tmp_path, ["a.mp4"], "load_video").kept["a.mp4"]
    assert (row["video"].shape, row["duration"]) == ((50, 1, 96, 96), 2)
    assert "audio" not in row


@pytest.mark.parametrize("loaders", [("load_audio", video(size=8)), (video(size=8), "load_audio")])
def test_rows_cut_from_a_loaded_recording_are_loaded_and_aligned_again(tmp_path, loaders):
    name = clip(tmp_path / "a.mov", [0.6, 2.0], 3)
    spans = [{"offset": 0.2, "duration": 0.81}, {"offset": 1.4, "duration": 1.0}]
    built = Built(tmp_path, [{"id": "a", "video": name}], *loaders, {"row_stages:Given": {"spans": {"a": spans}}})
    assert [check_in_step(row, 1)[0] for row in built.kept.values()] == [0.4, 0.6]
