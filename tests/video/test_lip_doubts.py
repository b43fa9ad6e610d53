"""Lips against audio where the evidence is thin: rhythmic speech, short rows and missing faces."""

import numpy as np
import pytest
from video.footage import Built, video
from video.talking_heads import face, scene, syllables, voice
from video.test_lip_sync import mark_detector  # noqa: F401

from prep.media.face.tracks import Track
from prep.media.lips.clips import match_clip
from prep.media.lips.evidence import CONFIDENT, estimate_offsets
from prep.media.lips.finding import whole_views
from prep.media.lips.motion import lip_motion
from prep.media.lips.speakers import FACE, describe_faces, is_silent, longest_absences


def test_a_steady_pace_of_syllables_does_not_hide_a_shift():
    said = (0.5 + 0.5 * np.sin(np.arange(375) * 2 * np.pi / 6)) * 0.4 + 0.6 * syllables(15, 1)
    match = match_clip(face(said)[:, None, 20:68, 8:56, 1], 25, voice(said, 0.3), 16000, scale=1)
    (seconds,), (confidence,) = estimate_offsets(match.sum(axis=0, keepdims=True))
    assert seconds == pytest.approx(0.3, abs=0.06)
    assert confidence >= CONFIDENT


@pytest.mark.usefixtures("mark_detector")
def test_a_short_row_has_no_benefit_of_the_doubt_where_its_recording_shows_others(tmp_path):
    said, other = syllables(5, 1), syllables(5, 2)
    speaker = face(said)
    speaker[:25] = 0
    both = scene(tmp_path, "both", voice(said), face(other), speaker)
    opening = {**both, "id": "opening", "offset": 0, "duration": 1}
    alone = Built(tmp_path, [opening], "load_audio", video(mouth="auto"), workers=0)
    assert alone.kept["opening"]["video.speaker_confidence"] < 0.5
    assert any("too short to confirm" in note for note in alone.result.notes)
    built = Built(
        tmp_path, [opening, {**both, "offset": 1, "duration": 4}], "load_audio", video(mouth="auto"), workers=0
    )
    assert built.reasons == {"opening": "no_speaker"}
    assert "from 0.0 to 1.0 s, the lips match the audio poorly" in built.rejected["opening"]["detail"]


@pytest.mark.usefixtures("mark_detector")
def test_a_missing_face_is_reported_in_seconds_of_its_file(tmp_path):
    frames = face(said := syllables(4, 1))
    frames[50:75] = 0
    whole = {**scene(tmp_path, "whole", voice(said), frames), "offset": 0, "duration": 4}
    rows = [
        whole,
        {**whole, "id": "late", "offset": 1, "duration": 3},
        {**whole, "id": "none", "offset": 2.2, "duration": 0.4},
    ]
    built = Built(
        tmp_path,
        [*rows, {**whole, "id": "good", "duration": 1}],
        "load_audio",
        video(mouth={"face": "largest"}),
        workers=0,
    )
    assert built.reasons == dict.fromkeys(["whole", "late", "none"], "no_face")
    assert all("from 2.00 to 3.00 s" in built.rejected[name]["detail"] for name in ("whole", "late"))
    assert "from 2.20 to 2.60 s, no face was found" in built.rejected["none"]["detail"]


def test_a_pause_in_a_shot_of_its_own_is_silent_though_the_audio_is_shifted():
    said = syllables(9, 1) * (np.arange(225) >= 30)
    lips = lip_motion(whole_views(face(said)[:, 20:68, 8:56, 1]))
    shots = range(25), range(25, 225)
    tracks = [Track(shot, np.array(shot), np.ones((len(shot), 4)), lips[shot]) for shot in shots]
    assert is_silent(describe_faces(tracks, 25, voice(said, -1.0), 16000)).tolist() == [True, False]


def test_the_longest_absence_may_lie_between_faces_within_one_or_at_the_end():
    faces = np.zeros(4, FACE)
    faces["start"], faces["stop"] = (2, 30, 0, 1), (10, 50, 50, 35)
    faces["hole"], faces["hole_start"] = (0, 3, 7, 2), (2, 40, 21, 9)
    absences = longest_absences(faces, np.array([0, 0, 1, 2]), np.array([50, 50, 50]))
    assert absences.T.tolist() == [[10, 20], [21, 7], [35, 15]]
