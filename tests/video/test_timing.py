"""Which frames a row gets."""

import random

import numpy as np
import pytest
from video.footage import FORMATS, Built, cut, numbered, numbers_in, video, write_folder, write_video

from prep.core.errors import Unreadable


@pytest.mark.parametrize(
    ("source", "target", "expected"),
    [
        (25, 25, [0, 1, 2, 3, 4, 5]),
        (25, 50, [0, 0, 1, 1, 2, 2, 3, 3, 4, 4, 5, 5]),
        (50, 25, [0, 2, 4]),
        (30, 25, [0, 1, 2, 4, 5]),
    ],
)
def test_frames_are_picked_or_repeated_in_place(tmp_path, source, target, expected):
    for path in write_video(tmp_path / "a.mkv", numbered(6), fps=source), write_folder(tmp_path / "a", numbered(6)):
        [whole] = cut(path, [()], fps=target, folder_fps=source)
        assert numbers_in(whole.payload) == expected


@pytest.mark.parametrize("suffix", FORMATS)
def test_segments_are_cut_to_the_frame_alone_or_together(tmp_path, suffix):
    path = write_video(tmp_path / f"a.{suffix}", numbered(200))
    [whole] = cut(path, [()])
    assert numbers_in(whole.payload) == list(range(200))
    ranges = [(first, random.Random(first).randint(1, 20)) for first in [*range(44, 62), 0, 120, 150, 151]] + [(197, 3)]
    spans = [(first / 25, count / 25) for first, count in ranges]
    for (first, count), span, together in zip(ranges, spans, cut(path, spans), strict=True):
        assert np.array_equal(together.payload, whole.payload[first : first + count])
        assert np.array_equal(cut(path, [span])[0].payload, together.payload)


@pytest.mark.parametrize("color", ["grey", "rgb"])
@pytest.mark.parametrize("colorspace", [1, 2])
def test_a_segment_is_scaled_alike_beside_the_whole_file(tmp_path, color, colorspace):
    def prepare(stream):
        stream.set_display_rotation(90)
        stream.codec_context.colorspace = colorspace

    path = write_video(tmp_path / "a.mp4", numbered(20), prepare=prepare)
    for source in path, write_folder(tmp_path / "a", numbered(20)):
        [alone] = cut(source, [(0.2, 0.4)], size=[30, 10], color=color)
        whole, together = cut(source, [(), (0.2, 0.4)], size=[30, 10], color=color)
        assert np.array_equal(alone.payload, whole.payload[5:15])
        assert np.array_equal(alone.payload, together.payload)
        assert alone.measurements == together.measurements


def test_only_the_frames_near_a_segment_are_decoded(tmp_path, monkeypatch):
    from prep.media.video import stream

    path = write_video(tmp_path / "a.mp4", numbered(600))
    decoded = []
    accept = stream.VideoFrames._accept
    monkeypatch.setattr(stream.VideoFrames, "_accept", lambda *arguments: decoded.append(accept(*arguments)))
    cut(path, [(5, 0.4), (20, 0.4)])
    assert 20 <= len(decoded) <= 2 * (10 + 12 + 5 + 16)


def test_segments_at_and_past_the_end(tmp_path):
    path = write_video(tmp_path / "a.mp4", numbered(50))
    open_ended, just_over, far_over, outside, tiny = cut(path, [(1.8,), (1.8, 0.28), (1.8, 0.5), (3, 1), (1, 0.01)])
    assert numbers_in(open_ended.payload) == numbers_in(just_over.payload) == [45, 46, 47, 48, 49]
    assert all(isinstance(result, Unreadable) for result in (far_over, outside, tiny))
    assert [far_over.reason, outside.reason, tiny.reason] == ["past_end", "past_end", "no_frames"]


def test_workers_and_cache_state_change_nothing(tmp_path):
    write_video(tmp_path / "a.mkv", numbered(200))
    rows = [{"id": f"s{at}", "video": "a.mkv", "offset": at * 0.37, "duration": 0.9} for at in range(18)]
    Built(tmp_path, rows[::3], video(size=16))
    topped_up, clean = (
        Built(tmp_path, rows, video(size=16)),
        Built(tmp_path, rows, video(size=16), workers=2, store="b"),
    )
    assert topped_up.result.decoded["video"] == 12
    assert topped_up.result.version == clean.result.version


@pytest.mark.parametrize("options", [{"bf": "2", "qmax": "5"}, {"bf": "0", "qmax": "7"}])
def test_mpeg_1_frames_whose_timestamps_ffmpeg_guesses_wrongly(tmp_path, options):
    path = write_video(tmp_path / "a.mpg", numbered(1000), options=options)
    assert numbers_in(cut(path, [()])[0].payload) == list(range(1000))
    for first, part in zip(range(1, 990, 41), cut(path, [(at / 25, 0.4) for at in range(1, 990, 41)]), strict=True):
        assert numbers_in(part.payload) == list(range(first, first + 10))


def test_dropped_frames_are_held_and_reported(tmp_path):
    write_video(tmp_path / "a.mkv", numbered(3), times=[0, 0.04, 1.04])
    built = Built(tmp_path, ["a.mkv"], video(size="source"))
    assert numbers_in(built.kept["a.mkv"]["video"]) == [0, *[1] * 25, 2]
    assert built.kept["a.mkv"]["video.longest_hold"] == 1
    assert any("one frame for over 0.5 s" in note for note in built.result.notes)
