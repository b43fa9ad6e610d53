"""Lips against audio: whose face is cropped, the check `av_offset`, and correcting a shift."""

import json
import shutil

import numpy as np
import pytest
import soundfile
from scipy import ndimage
from video.footage import Built, beeps, flashes, numbered, numbers_in, video, write_video
from video.talking_heads import FAST, face, scene, syllables, talk, voice

import prep
from prep.core.errors import PrepError
from prep.media.face import detection
from prep.media.lips.clips import match_clip
from prep.media.lips.evidence import CONFIDENT, LAGS, REACH, agreement, estimate_offsets
from prep.media.lips.speakers import FACE, choose_speaker
from prep.report.findings import examine_version
from prep.runner.manifest_report import inspect_manifests
from prep.store.versions import Version

# The eyes, nose and corners of the mouth, from the middle of a red mark of 8 x 8 on the brow.
POINTS = np.array([[-13.5, 0], [13.5, 0], [0, 21], [-11, 29.5], [11, 29.5]])
BOX = {"box": [8, 20, 48, 48]}


@pytest.fixture
def mark_detector(monkeypatch):
    def detect(pixels):
        red = (pixels[..., 2].astype(float) - pixels[..., 1]).clip(0) / 255
        labels, count = ndimage.label(red > 0.1)
        marks = [red * (labels == label) for label in range(1, count + 1)]
        places = [np.array(ndimage.center_of_mass(mark))[::-1] + 0.5 for mark in marks]
        return [detection.Face(0.95, POINTS * m.sum() ** 0.5 / 8 + at) for m, at in zip(marks, places, strict=True)]

    monkeypatch.setattr(detection, "load_detector", lambda model: detect)
    monkeypatch.setattr(detection, "choose_runtime", lambda model: "marks")


def sides(built):
    return {name: int(row["video.speaker_x"] // 64) for name, row in built.kept.items()}


def test_the_speaker_is_cropped_and_rows_with_none_are_rejected(tmp_path, mark_detector):
    said, other, shut = syllables(6, 1), syllables(6, 2), np.zeros(150)
    audio, first_half = voice(said), np.arange(150) < 75
    grain = np.random.default_rng(0).normal(0, 3, (75, 72, 64, 1))
    rows = [
        scene(tmp_path, "right", audio, face(other), face(said)),
        scene(tmp_path, "left", audio, face(said), face(shut)),
        scene(tmp_path, "twins", audio, face(said), face(said)),
        scene(
            tmp_path, "turns", audio, face(np.where(first_half, said, other)), face(np.where(first_half, other, said))
        ),
        scene(tmp_path, "dubbed", audio, face(other)),
        scene(tmp_path, "photograph", audio[:48000], (face(shut[:75]) + grain).clip(0, 255).astype(np.uint8)),
        talk(tmp_path, "short", 2, 3),
        talk(tmp_path, "late", 6, 4, late=0.6),
    ]
    built = Built(tmp_path, rows, "load_audio", video(mouth="auto"))
    assert sides(built) == {"right": 1, "left": 0, "short": 0, "late": 0}
    unclear, voiced_over = dict.fromkeys(["twins", "turns"], "ambiguous_speaker"), ["dubbed", "photograph"]
    assert built.reasons == unclear | dict.fromkeys(voiced_over, "no_speaker")
    assert "hardly move" in built.rejected["photograph"]["detail"]
    darkness = -built.kept["right"]["video"][:, 0, 40:62, 36:60].mean(axis=(1, 2))
    assert np.corrcoef(darkness, said)[0, 1] > 0.9
    assert built.kept["right"]["video.speaker_confidence"] > 0.99

    assert Built(tmp_path, rows, video(mouth="auto"), "load_audio").result.path == built.result.path
    largest = Built(tmp_path, rows[2:6], "load_audio", video(mouth={"face": "largest"}))
    assert len(largest.kept) == 4
    assert largest.result.decoded["video"] == 4  # cropped, and not tracked again
    silent = Built(tmp_path, [rows[0], rows[1], rows[5]], video(mouth="auto"))
    assert (sides(silent), silent.reasons) == ({"left": 0, "photograph": 0}, {"right": "ambiguous_speaker"})

    (tmp_path / "both.jsonl").write_text("\n".join(map(json.dumps, [rows[2], rows[4]])))
    splits = {"test": str(tmp_path / "both.jsonl")}
    settings = {"name": "held", "splits": splits, "stages": ["load_audio", video(mouth="auto")]}
    held = prep.run(settings, output=tmp_path / "store", workers=1)
    assert Version.open(held.path).rows("test")["id"].to_pylist() == ["dubbed"]
    assert any("do not match the audio" in note for note in held.notes)


def test_each_shot_has_its_own_speaker(tmp_path, mark_detector):
    said, other = syllables(8, 1), syllables(8, 2)
    before = np.concatenate([face(said[:100]), face(other[:100]), 0 * face(other[:100])], axis=2)
    after = np.roll(np.concatenate([face(other[100:]), face(said[100:]), 0 * face(said[100:])], axis=2), 96 - 64, 2)
    built = Built(
        tmp_path,
        [scene(tmp_path, "cut", voice(said), np.concatenate([before, after]))],
        "load_audio",
        video(mouth="auto"),
    )
    darkness = -built.kept["cut"]["video"][:, 0, 40:62, 36:60].mean(axis=(1, 2))
    assert min(np.corrcoef(darkness[part], said[part])[0, 1] for part in (np.s_[:100], np.s_[100:])) > 0.9


def offset_finding(built):
    report = examine_version(Version.open(built.result.path)).as_json()
    assert "av_offset" not in report["skipped"]
    return next((finding for finding in report["findings"] if finding["check"] == "av_offset"), None)


def test_one_shifted_recording_is_flagged_dropped_or_corrected(tmp_path):
    recordings = [talk(tmp_path, name, 12, seed, late) for seed, (name, late) in enumerate([("a", 0), ("b", -0.4)])]
    rows = [{**row, "id": f"{row['id']}{at}", "offset": 3 * at, "duration": 3} for row in recordings for at in range(4)]
    shifted = [f"b{at}" for at in range(4)]
    finding = offset_finding(Built(tmp_path, rows, "load_audio", video(size=48)))
    assert finding["ids"] == shifted
    assert "s early" in finding["examples"][0]["detail"]
    assert "recording with confidence 1.00" in finding["examples"][0]["detail"]
    assert "av_offset: auto" in finding["fix"]

    dropped = Built(tmp_path, rows, "load_audio", video(size=48), {"drop_flagged": {"checks": ["av_offset"]}})
    assert dropped.reasons == dict.fromkeys(shifted, "av_offset")
    assert dropped.result.decoded["video"] == 0

    mended = Built(tmp_path, rows, video(size=48, av_offset="auto"), "load_audio")
    assert [row["video.shift"] for row in mended.kept.values()] == [0] * 4 + [-0.4] * 4
    assert [row["video.av_offset"] for row in mended.kept.values()] == pytest.approx([0] * 8, abs=0.04)
    assert offset_finding(mended) is None
    assert mended.result.decoded["video"] == 8 + 4


@pytest.mark.parametrize(("late", "count"), [(0, 4), (0.24, 7)])
def test_a_source_of_short_clips_is_judged_from_a_sample_unless_it_is_shifted(tmp_path, monkeypatch, late, count):
    monkeypatch.setattr("prep.stages.load_video.av_offset._FIRST_SECONDS", 8)
    monkeypatch.setattr("prep.stages.load_video.av_offset._MOST_SECONDS", 8)
    rows = [talk(tmp_path, str(seed), 2, seed, late) for seed in range(7)]
    measured = []
    monkeypatch.setattr("prep.media.lips.clips.match_clip", lambda *given: measured.append(1) or match_clip(*given))
    built = Built(tmp_path, rows, "load_audio", video(size=32, mouth=BOX), workers=0)
    assert len(measured) == count
    assert (offset_finding(built) or {"rows": 0})["rows"] == (7 if late else 0)
    assert {row["video.av_pool"] for row in built.kept.values()} == {"source"}
    assert built.kept["0"]["video.av_offset"] == pytest.approx(late, abs=0.04)


@pytest.mark.parametrize("kind", ["noise", "black", "unrelated", "beat"])
def test_video_with_no_lips_that_match_gives_no_offset(kind):
    beat = (np.arange(500) % 10 < 4).astype(float)
    frames = {
        "noise": lambda: np.random.default_rng(0).integers(0, 255, (500, 32, 32), np.uint8),
        "black": lambda: np.zeros((500, 32, 32), np.uint8),
        "unrelated": lambda: face(syllables(20, 2))[:, 20:, :, 1],
        "beat": lambda: face(beat)[:, 20:, :, 1],
    }[kind]()
    match = match_clip(frames[:, None], 25, voice(beat if kind == "beat" else syllables(20, 1), 0.2), 16000)
    assert match[:, :LAGS].any() == (kind != "black")
    assert estimate_offsets(match.sum(axis=0, keepdims=True)).confidence[0] < CONFIDENT


@pytest.mark.parametrize("late", [0.4, -0.4])
def test_a_known_shift_is_undone_to_the_frame_and_the_audio_stays(tmp_path, late):
    write_video(tmp_path / "a.mp4", numbered(75), sound=[beeps(0, 3, [1])])
    soundfile.write(tmp_path / "same.wav", np.zeros(48000), 16000)
    soundfile.write(tmp_path / "other.wav", np.zeros(round((3 + late) * 16000)), 16000)
    soundfile.write(tmp_path / "long.wav", np.zeros(80000), 16000)
    rows = [{"id": "whole"}, *({"id": str(at), "offset": at, "duration": 1} for at in range(3))]
    rows += [{"id": name, "audio": f"{name}.wav"} for name in ("same", "other", "long")]
    rows = [{"video": "a.mp4", "audio": "a.mp4", "late": late, **row} for row in rows]
    rows += [{**rows[0], "id": "unknown", "late": None}, {**rows[0], "id": "ms", "late": 400}]
    built = Built(tmp_path, rows, "load_audio", video(size="source", av_offset="late"))
    assert built.reasons == {"long": "out_of_sync", "ms": "bad_av_offset"}
    due = (np.arange(100) - round(late * 25)).clip(0, 74).tolist()
    expected = {"whole": due[:75], "same": due[:75], "other": due[: round((3 + late) * 25)], "unknown": list(range(75))}
    expected |= {str(at): due[25 * at :][:25] for at in range(3)}
    assert {name: numbers_in(row["video"]) for name, row in built.kept.items()} == expected
    assert max(abs(row["video.drift"]) for row in built.kept.values()) < 0.05
    assert np.array_equal(built.kept["whole"]["audio"], built.kept["unknown"]["audio"])


def test_a_number_corrects_every_row_at_any_frame_rate(tmp_path):
    write_video(tmp_path / "a.mkv", flashes(np.arange(90) / 30, [1]), fps=30, sound=[beeps(0, 3, [1.3])])
    row = Built(tmp_path, ["a.mkv"], "load_audio", video(size=8, av_offset=0.3)).kept["a.mkv"]
    seen, heard = (row["video"].mean(axis=(1, 2, 3)) > 128).argmax() / 25, (np.abs(row["audio"]) > 0.2).argmax() / 16000
    assert seen == pytest.approx(heard, abs=0.04)
    assert row["video.shift"] == 0.3


@pytest.mark.parametrize(
    ("stages", "message"),
    [
        ([video(av_offset=0.2)], "Put load_audio before it"),
        (["load_audio", video(av_offset=200)], "counts seconds"),
        (["load_audio", video(av_offset="lte")], "needs the column 'lte'"),
        (["load_audio", video(av_offset="late")], "must hold seconds"),
        ([video(mouth={"face": "largest", "box": [0, 0, 8, 8]})], "no effect"),
    ],
)
def test_mistakes_are_named_before_any_work(tmp_path, stages, message):
    with pytest.raises(PrepError, match=message):
        Built(tmp_path, [{"video": "a.mp4", "late": "a little"}], *stages)


def test_real_speakers_shifted_in_whole_frames(tmp_path, real_data):
    """These four had no part in fitting the weights."""
    paths = [shutil.copy(path, tmp_path) for path in sorted((real_data / "grid-speakers").glob("*.mpg"))]
    plain = Built(tmp_path, paths, "load_audio", "load_video")
    assert offset_finding(plain) is None
    rows = [{"video": path, "audio": f"{path}.wav"} for path in paths]
    for row in rows:
        soundfile.write(row["audio"], np.roll(plain.kept[row["video"]]["audio"], 4800), 16000)
    shifted = Built(tmp_path, rows, "load_audio", "load_video")
    assert [row["video.av_offset"] for row in shifted.kept.values()] == pytest.approx([0.3] * 4, abs=0.08)


def test_a_clip_that_is_in_sync_does_not_take_the_shift_of_its_source(tmp_path):
    rows = [talk(tmp_path, str(seed), 4, seed, late=0.5 * bool(seed)) for seed in range(5)]
    built = Built(tmp_path, rows, "load_audio", video(size=32, mouth=BOX, av_offset="auto"))
    assert [row["video.shift"] for row in built.kept.values()] == pytest.approx([0] + [0.5] * 4, abs=0.03)


def test_short_rows_add_up_to_a_voice_over(tmp_path, mark_detector, monkeypatch):
    monkeypatch.setattr("prep.stages.load_video.sync_pools._AMPLE_SECONDS", 8)
    dubbed = scene(tmp_path, "dubbed", voice(syllables(8, 1)), face(syllables(8, 2)))
    rows = [{**dubbed, "id": str(at), "offset": 2 * at, "duration": 2} for at in range(4)]
    built = Built(tmp_path, [*rows, talk(tmp_path, "good", 2, 3)], "load_audio", video(mouth="auto"))
    assert built.reasons == dict.fromkeys("0123", "no_speaker")


def test_short_clips_with_subtitles_of_their_own_are_one_source(tmp_path):
    (folder := tmp_path / "clips").mkdir()
    for seed in range(5):
        opening = syllables(2, seed)
        write_video(folder / f"{seed}.mov", face(opening), sound=[(0, voice(opening, 0.4).repeat(3))], options=FAST)
        (folder / f"{seed}.srt").write_text("1\n00:00:00,000 --> 00:00:02,000\nHello there\n")
    stages = ["load_audio", video(size=32, mouth=BOX)]
    result = prep.run({"name": "cues", "splits": {"train": str(folder)}, "stages": stages}, output=tmp_path, workers=0)
    offsets = Version.open(result.path).rows("train")["video.av_offset"].to_pylist()
    assert offsets == pytest.approx([0.4] * 5, abs=0.04)


def test_clips_outside_the_sample_are_not_shifted_with_their_source(tmp_path, monkeypatch):
    monkeypatch.setattr("prep.stages.load_video.av_offset._FIRST_SECONDS", 1)
    monkeypatch.setattr("prep.stages.load_video.av_offset._MOST_SECONDS", 5)
    lates = [0 if seed % 4 == 1 else 0.4 for seed in range(12)]
    rows = [talk(tmp_path, str(seed), 3, seed, late) for seed, late in enumerate(lates)]
    monkeypatch.setattr(
        "prep.stages.load_video.av_offset.drawing_order",
        lambda rows: (np.array([9.0 * (int(name) % 2) for name in rows["id"].to_pylist()]), np.full(len(rows), 2)),
    )
    built = Built(tmp_path, rows, "load_audio", video(size=32, mouth=BOX, av_offset="auto"), workers=0)
    assert [row["video.shift"] for row in built.kept.values()] == pytest.approx(lates)


@pytest.mark.parametrize("seconds", [24, 3])
def test_a_shift_that_grows_is_flagged_and_not_corrected(tmp_path, seconds):
    said = syllables(24, 1)
    whole = scene(tmp_path, "slow", voice(said, np.repeat([0, 0.2, 0.4], 8 * 16000)), face(said))
    rows = [{**whole, "id": str(at), "offset": at, "duration": seconds} for at in range(0, 24, seconds)]
    built = Built(tmp_path, rows, "load_audio", video(size=32, mouth=BOX, av_offset="auto"), workers=0)
    assert {(row["video.av_offset"], row["video.shift"]) for row in built.kept.values()} == {(None, 0)}
    finding = offset_finding(built)
    assert finding["rows"] == len(rows)
    assert "0.40 s later in the last third" in finding["examples"][0]["detail"]


def test_another_voice_on_part_of_a_shot_is_rejected(tmp_path, mark_detector):
    said, is_own = syllables(10, 1), np.arange(250) < 150
    shown = {"listens": np.where(is_own, said, 0), "dubbed": np.where(is_own, said, syllables(10, 2)), "own": said}
    rows = [scene(tmp_path, name, voice(said), face(opening)) for name, opening in shown.items()]
    built = Built(tmp_path, rows, "load_audio", video(mouth="auto"), workers=0)
    assert built.reasons == {"listens": "no_speaker", "dubbed": "no_speaker"}
    assert "only part of the audio" in built.rejected["dubbed"]["detail"]


@pytest.mark.parametrize(("power", "motion", "is_kept"), [(1, 0.06, False), (0.2, 0.06, True), (1, 0.5, True)])
def test_a_cut_to_a_listener_in_the_speakers_place_is_rejected_while_speech_goes_on(power, motion, is_kept):
    faces = np.zeros(2, FACE)
    faces["start"], faces["stop"], faces["side"] = (0, 37), (37, 75), 60
    faces["power"], faces["motion"] = (1, power), (0.5, motion)
    choice = choose_speaker(faces, np.array([3.0, -3.0]), 25, 0.5, offset=12)
    assert choice.reason == ("" if is_kept else "no_speaker")
    assert is_kept or choice.detail.startswith("from 13.5 to 15.0 s, the lips hardly move")


def test_a_clip_is_not_called_in_sync_against_its_own_weak_match():
    matches = np.zeros((3, LAGS + 1), np.float32)
    matches[:, LAGS], matches[:2, REACH], matches[2, REACH + 8] = 75, 3.5 * 75**0.5, 2 * 75**0.5
    agrees = agreement(matches, np.zeros(4), np.arange(3), np.zeros(4, int))
    assert (agrees[:3] >= CONFIDENT).tolist() == [True, True, False]


def test_a_report_on_a_manifest_finds_the_shift_without_a_run(tmp_path):
    late = talk(tmp_path, "late", 12, 1, 0.4)
    rows = [{**late, "id": f"late{at}", "offset": at, "duration": 6} for at in (0, 6)] + [talk(tmp_path, "good", 6, 2)]
    (tmp_path / "rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
    with inspect_manifests([str(tmp_path / "rows.jsonl")], workers=0) as (report, _):
        findings = report.as_json()["findings"]
    assert [each["ids"] for each in findings if each["check"] == "av_offset"] == [["late0", "late6"]]
