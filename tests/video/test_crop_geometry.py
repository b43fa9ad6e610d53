"""Crops from users' landmarks have the geometry of auto_avsr and AV-HuBERT."""

from fractions import Fraction

import cv2
import numpy as np
import pytest
from scipy import ndimage
from video.footage import Built, video, write_folder, write_video

from prep.media.face.mouth import mouth_pose, smooth_poses

# Their mean face, in 256 x 256.
MOUTH = np.array([129.3, 157.8])
EYES, CORNERS = [(102.1, 94.3), (156.4, 93.6)], [(107.2, 157.2), (152.2, 157.0)]
EYE_CORNERS = [(92.5, 94.4), (112.8, 94.9), (145.5, 94.5), (166.7, 93.6)]


def layout(count, places):
    points = np.tile(MOUTH, (count, 1))
    points[list(places)] = list(places.values())
    return points


SHARED = (*EYE_CORNERS, *CORNERS, (128.9, 137.3))
MESH = dict(zip((33, 133, 362, 263, 61, 291, 2, 0, 17), (*SHARED, (129.0, 149.4), (129.2, 168.8)), strict=True))
FACES = {
    4: np.array([*EYES, (129.0, 135.9), MOUTH]),
    5: np.array([*EYES, (128.3, 127.7), *CORNERS]),
    68: layout(68, dict(zip((36, 39, 42, 45, 48, 54, 33, 28), (*SHARED, (128.5, 106.9)), strict=True))),
    468: layout(468, MESH),
    478: layout(478, MESH),
}
CANVAS = ndimage.gaussian_filter(np.random.default_rng(0).normal(128, 600, (256, 256)), 5).clip(0, 255).astype(np.uint8)


def filmed(degrees, zoom):
    """The canvas in a frame of 400 x 400, and the map from its points to the frame's."""
    matrix = cv2.getRotationMatrix2D(MOUTH, degrees, zoom)
    matrix[:, 2] += 200 - MOUTH
    frame = cv2.warpAffine(CANVAS, matrix, (400, 400), flags=cv2.INTER_CUBIC)
    return np.dstack([frame] * 3), lambda points: points @ matrix[:, :2].T + matrix[:, 2] + 0.5


def difference(row, height=96, width=96):
    return np.abs(row["video"][0, 0] - cv2.getRectSubPix(CANVAS, (width, height), MOUTH, patchType=cv2.CV_32F)).mean()


def test_every_layout_at_any_tilt_and_size_gives_the_mean_face_s_crop(tmp_path):
    rows = []
    for degrees, zoom in (0, 1), (25, 0.7), (-25, 2.2), (100, 1.3), (180, 1):
        frame, to_frame = filmed(degrees, zoom)
        name = write_folder(tmp_path / str(degrees), [frame], "png", compress_level=0).name
        faces = {**FACES, "swapped": FACES[5][[1, 0, 2, 4, 3]], "eyes swapped": FACES[5][[1, 0, 2, 3, 4]]}
        rows += [{"id": f"{name} {kind}", "video": name, "at": to_frame(face).tolist()} for kind, face in faces.items()]
    built = Built(tmp_path, rows, video(mouth={"landmarks": "at"}))
    assert len(built.kept) == 35
    for name, row in built.kept.items():
        # Five points have no middle of the mouth, and its corners lie 0.8 pixels from there.
        assert difference(row) < (4 if len(row["at"]) == 5 else 1.5), name
    wider = Built(tmp_path, rows[14:15], video(size=[60, 144], mouth={"landmarks": "at", "scale": 1.5}))
    assert difference(*wider.kept.values(), 60, 144) < 1.5


def test_a_face_is_levelled_in_square_pixels(tmp_path):
    frame, to_frame = filmed(25, 1.5)
    write_video(
        tmp_path / "a.mp4",
        [cv2.resize(frame, (200, 400), interpolation=cv2.INTER_AREA)],
        options={"crf": "1"},
        prepare=lambda stream: setattr(stream, "sample_aspect_ratio", Fraction(2)),
    )
    rows = [{"video": "a.mp4", "at": (to_frame(FACES[68]) / (2, 1)).tolist()}]
    assert difference(Built(tmp_path, rows, video(mouth={"landmarks": "at"})).kept["a.mp4"]) < 2


def test_shrinking_a_tilted_face_does_not_alias(tmp_path):
    stripes = np.broadcast_to(np.tile(np.array([0, 0, 255, 255], np.uint8), 100)[:, None], (400, 400, 3))
    write_folder(tmp_path / "a", [stripes], "png")
    rows = [{"video": "a", "at": filmed(20, 2.9)[1](FACES[4]).tolist()}]
    crop = Built(tmp_path, rows, video(size=48, mouth={"landmarks": "at"})).kept["a"]["video"]
    assert np.abs(crop - 127.5).max() < 4


@pytest.mark.parametrize("count", FACES)
def test_a_head_that_turns_to_profile_keeps_about_its_scale(count):
    for yaw in 30, 60, 90:
        _, _, side, angle = mouth_pose(FACES[count] * (np.cos(np.radians(yaw)), 1))
        assert 0.78 < side / 96 < 1.02
        assert abs(angle) < 0.03


def test_tilt_is_smoothed_but_not_across_a_cut_or_the_long_way_round():
    tilts = np.repeat([np.pi, 0.2], 40)
    noisy = np.angle(np.exp(1j * (tilts + 0.03 * (-1) ** np.arange(80))))
    poses = smooth_poses(np.arange(80), np.column_stack([np.tile([50, 50, 40], (80, 1)), noisy]), 80, 25)
    assert np.abs(np.exp(1j * poses[:, 3]) - np.exp(1j * tilts)).max() < 0.01


def test_the_crop_does_not_glide_over_a_small_jump_cut():
    poses = np.repeat([[50, 50, 40, 0], [56, 50, 44, 0]], 20, axis=0)
    assert smooth_poses(np.arange(40), poses, 40, 25) == pytest.approx(poses)
