"""Cropping to the mouth: by a box, by users' landmarks, and by detection."""

import json
import os
import pickle
from fractions import Fraction

import numpy as np
import pytest
from PIL import Image
from video.footage import Built, read_frames, video, write_folder, write_video

from prep.core.errors import PrepError, Unreadable
from prep.media.face import detection
from prep.media.face.landmarks import load_landmarks
from prep.media.face.mouth import smooth_poses
from prep.media.face.tracks import unpack
from prep.stages.load_video.mouth import TrackMouth

FAST = {"preset": "ultrafast", "crf": "12"}
# Eyes, nose and corners of the mouth, about a mouth at the origin.
FACE = np.array([[-12, -30], [12, -30], [0, -14], [-8, 0], [8, 0]])


def spots(*paths, size=(120, 200)):
    """Frames with a white 8-pixel spot at each path's (x, y), or none where that is None."""
    frames = np.zeros((len(paths[0]), *size, 3), np.uint8)
    for path in paths:
        for frame, place in zip(frames, path, strict=True):
            if place is not None:
                frame[place[1] - 4 : place[1] + 4, place[0] - 4 : place[0] + 4] = 255
    return frames


def off_centre(crops):
    """The furthest that a crop's spot lies from its middle, in pixels."""
    middle = (np.array(crops.shape[2:]) - 1) / 2
    return max(np.abs(np.argwhere(crop[0] > 128).mean(axis=0) - middle).max() for crop in crops)


DRIFTING = [(40 + 2 * at, 50 + at // 2) for at in range(50)]


@pytest.fixture
def drifting(tmp_path):
    return write_video(tmp_path / "a.mp4", spots(DRIFTING)).name


def test_boxes_in_every_form_give_the_same_crops(tmp_path, drifting):
    boxes = [[x - 16, y - 16, 32, 32] for x, y in DRIFTING]
    np.save(tmp_path / "b.npy", boxes)
    np.savez(tmp_path / "b.npz", data=boxes)
    lines = [",".join(f"{value}.0" for value in box) for box in boxes]
    texts = {
        "b.json": json.dumps(boxes),
        "b.txt": "\n".join(lines).replace(",", " "),
        "b.csv": "\ufeffMouths\r\nx,y,w,h\r\n" + "\r\n\r\n".join(lines),
        "pandas.csv": "0,1,2,3\n" + "\n".join(lines),
        "named.tsv": "Clip\tH\tW\tY\tX\n" + "".join(f"a\t{h}\t{w}\t{y}\t{x}\n" for x, y, w, h in boxes),
        "de.csv": "\n".join(lines).replace(",", ";").replace(".", ","),
    }
    for name, text in texts.items():
        (tmp_path / name).write_text(text, encoding="utf-8")
    cells = ["b.npy", "b.npz", *texts, json.dumps(boxes)]
    built = Built(
        tmp_path,
        [{"id": str(at), "video": drifting, "lips": cell} for at, cell in enumerate(cells)],
        video(size=32, mouth={"boxes": "lips"}),
    )
    inline = Built(tmp_path, [{"video": drifting, "lips": boxes}], video(size=32, mouth={"boxes": "lips"}))
    assert off_centre(inline.kept[drifting]["video"]) < 0.5
    assert len(built.kept) == len(cells)
    assert all(np.array_equal(row["video"], inline.kept[drifting]["video"]) for row in built.kept.values())


@pytest.mark.parametrize("no_face", [",,,", "NA,NA,NA,NA", "nan,nan,nan,nan"])
def test_a_line_with_no_face_keeps_its_place(no_face):
    landmarks = load_landmarks(f"x,y,w,h\n10,10,20,20\n{no_face}\n30,10,20,20\n", None, "boxes", 25)
    assert landmarks.regions[:, 0].tolist() == [10, 20, 30]
    assert landmarks.is_given.tolist() == [True, False, True]


def test_only_numbered_lines_are_frames_where_a_table_numbers_them():
    table = "frame,x,y,w,h\n0,10,10,20,20\n,,,,\n1,,,,\n2,30,10,20,20\n"
    assert load_landmarks(table, None, "boxes", 25).is_given.tolist() == [True, False, True]
    with pytest.raises(Unreadable, match="line 6"):
        load_landmarks(f"{table}end\n", None, "boxes", 25)


@pytest.mark.parametrize("suffix", ["mp4", "mkv", "avi", "mpg"])
def test_segments_find_their_own_marks(tmp_path, suffix):
    path = [(30 + at * 37 % 140, 30 + at * 11 % 60) for at in range(100)]
    name = write_video(tmp_path / f"a.{suffix}", spots(path), fps=30).name
    boxes = np.array([[x - 16, y - 16, 32, 32] for x, y in path])
    np.save(tmp_path / "file.npy", boxes)
    np.save(tmp_path / "row.npy", boxes[60:90])
    rows = [{"id": per, "video": name, "offset": 2, "duration": 1, "lips": f"{per}.npy"} for per in ("file", "row")]
    for per, other in ("file", "row"), ("row", "file"):
        built = Built(tmp_path, rows, video(size=32, mouth={"boxes": "lips", "per": per}))
        assert off_centre(built.kept[per]["video"]) < 1
        assert built.reasons == {other: "bad_marks"}


def test_landmarks_set_the_scale_and_short_gaps_are_bridged(tmp_path, drifting):
    def save(name, zoom=1, gap=range(0)):
        points = [None if at in gap else FACE * zoom + place for at, place in enumerate(DRIFTING)]
        (tmp_path / name).write_bytes(pickle.dumps(points))
        return {"id": name, "video": drifting, "points": name}

    rows = [
        save("near.pkl", 2),
        save("far.pkl"),
        save("short.pkl", gap=range(9, 19)),
        save("long.pkl", gap=range(9, 29)),
    ]
    stage = video(mouth={"landmarks": "points"})
    built = Built(tmp_path, rows, stage)
    assert built.reasons == {"long.pkl": "no_face"}
    assert all(off_centre(row["video"]) < 2.5 for row in built.kept.values())
    near, far = (built.kept[name]["video"].mean() for name in ("near.pkl", "far.pkl"))
    assert far / near == pytest.approx(4, rel=0.1)

    save("long.pkl", 3)
    mended = Built(tmp_path, rows, stage)
    assert (mended.result.decoded["video"], mended.reasons) == (1, {})
    moved = tmp_path.rename(tmp_path.with_name(f"{tmp_path.name}-moved"))
    assert Built(moved, rows, stage).result.decoded["video"] == 0


def test_bad_marks_cost_their_own_row(tmp_path, drifting):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    (tmp_path / "trap.pkl").write_bytes(pickle.dumps(Trap()))
    (tmp_path / "words.csv").write_text("1,2,30,40\n1,2,wide,40\n")
    (tmp_path / "corners.csv").write_text("x1,y1,x2,y2\n10,20,40,50\n")
    (tmp_path / "centres.csv").write_text("cx,cy,w,h\n50,50,40,50\n")
    cells = {
        "corners.csv": "bad_marks",
        "centres.csv": "bad_marks",
        "10 20 30 40": None,
        "gone.npy": "bad_marks",
        "trap.pkl": "bad_marks",
        "words.csv": "bad_marks",
        "[0.1, 0.2, 0.3, 0.3]": "bad_marks",
        "[1, 2, 3]": "bad_marks",
        "[[5, 5, 9, 9], [5, 5, 9, 9]]": "bad_marks",
        "[900, 20, 30, 30]": "mouth_outside_frame",
        "[]": "no_face",
    }
    rows = [{"id": cell, "video": drifting, "lips": cell} for cell in cells]
    built = Built(tmp_path, rows, video(mouth={"boxes": "lips"}))
    assert {cell: built.reasons.get(cell) for cell in cells} == cells
    assert "words.csv cannot be read: line 2" in built.rejected["words.csv"]["detail"]
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"mouth": "atuo"}, "write `auto`"),
        ({"mouth": {"boxes": "a", "landmarks": "b"}}, "only one of"),
        ({"mouth": {"boxes": "lipz"}}, "Did you mean 'lips'"),
        ({"mouth": {"model": "gone.onnx"}}, "not a file"),
        ({"mouth": "auto", "size": "source"}, "needs a size"),
    ],
)
def test_mistakes_are_named_before_any_work(tmp_path, options, message):
    with pytest.raises(PrepError, match=message):
        Built(tmp_path, [{"video": "a.mp4", "lips": "1 2 3 4"}], video(**options))


@pytest.fixture
def spot_detector(monkeypatch):
    """Takes each white spot for the mouth of a face in proportion to it. Returns the list of its calls."""
    from scipy import ndimage

    calls = []

    def detect(pixels):
        calls.append(pixels.shape)
        # Weighed by brightness, since a threshold would turn on how one pixel was rounded.
        labels, count = ndimage.label(pixels[..., 0])
        found = [pixels[..., 0] / 255 * (labels == label) for label in range(1, count + 1)]
        places = [np.array(ndimage.center_of_mass(spot))[::-1] + 0.5 for spot in found]
        return [
            detection.Face(0.95, (FACE - (0, 3)) * spot.sum() ** 0.5 / 8 + place)
            for spot, place in zip(found, places, strict=True)
        ]

    monkeypatch.setattr(detection, "load_detector", lambda model: detect)
    monkeypatch.setattr(detection, "choose_runtime", lambda model: "spots")
    return calls


def test_tracking_follows_moves_and_cuts_and_rejects_long_absences(tmp_path, spot_detector):
    paths = {
        "drift": DRIFTING,
        "cut": [(40, 50)] * 23 + [(160, 80)] * 27,
        "blink": [None if 18 <= at < 27 else place for at, place in enumerate(DRIFTING)],
        "leaves": DRIFTING[:25] + [None] * 25,
        "empty": [None] * 50,
    }
    for name, path in paths.items():
        write_folder(tmp_path / name, spots(path), "png")
    write_folder(tmp_path / "pair", spots([(40, 50)] * 50, [(160, 60)] * 50), "png")
    write_folder(tmp_path / "joined", spots([(40, 50)] * 50, [None] * 35 + [(160, 60)] * 15), "png")
    built = Built(tmp_path, [*paths, "pair", "joined"], video(mouth={"face": "largest"}))
    assert built.reasons == {"leaves": "no_face", "empty": "no_face"}
    assert off_centre(built.kept["drift"]["video"]) < 2.5
    assert off_centre(built.kept["cut"]["video"]) < 2.5
    assert built.kept["blink"]["video.face_gap"] == pytest.approx(9 / 25)
    assert [row["video.faces"] for row in built.kept.values()] == [1, 1, 1, 2, 2]
    assert any("several faces" in note and "pair" in note for note in built.result.notes)


def test_few_frames_are_detected_and_a_new_crop_detects_none(tmp_path, spot_detector):
    write_folder(tmp_path / "a", spots([(100, 60)] * 100), "png")
    row = Built(tmp_path, ["a"], video(mouth="auto"), workers=0).kept["a"]
    assert row["video"].shape == (100, 1, 96, 96)
    assert 0 < len(spot_detector) < 30
    spot_detector.clear()
    other = Built(tmp_path, ["a"], video(size=[40, 80], color="rgb", mouth={"scale": 1.5, "max_gap": 1}), workers=0)
    assert other.kept["a"]["video"].shape == (100, 3, 40, 80)
    assert not spot_detector


def test_golden_track_of_this_extractor_version(tmp_path, spot_detector):
    """If this changes, cached tracks are stale: raise TrackMouth.version."""
    write_folder(tmp_path / "a", spots(DRIFTING[:8]), "png")
    built = Built(tmp_path, ["a"], video(mouth="auto"))
    assert TrackMouth.version == 6
    expected = [[0, 0, 8, at, x, y + 0.2, 45, 0] for at, (x, y) in enumerate(DRIFTING[:8])]
    assert built.kept["a"]["video.track"][:, :8] == pytest.approx(np.array(expected), abs=0.5)


def test_a_model_that_cannot_be_loaded_is_named_before_any_work(tmp_path, monkeypatch):
    def refuse(*names, **options):
        raise ConnectionError

    monkeypatch.setattr("huggingface_hub.snapshot_download", refuse)
    monkeypatch.setattr(detection, "choose_runtime", lambda model: "opencv")
    detection.load_detector.cache_clear()
    with pytest.raises(PrepError, match="could not be fetched"):
        Built(tmp_path, ["gone.mp4"], "load_audio", video(mouth="auto"))


def test_the_real_detector_finds_no_face_in_noise(tmp_path, runtime):
    write_video(tmp_path / "a.mp4", np.random.default_rng(0).integers(0, 255, (3, 64, 64, 3), np.uint8))
    with pytest.raises(PrepError, match="no_face"):
        Built(tmp_path, ["a.mp4"], video(mouth="auto"))


def lips(crops):
    """The lips' row and column by colour, not by the detector. The redder lower lip pulls it down a little."""
    red, green, _ = crops.mean(axis=0)[:, 24:80, 12:84]
    redness = red / green
    return np.argwhere(redness > np.quantile(redness, 0.93)).mean(axis=0) + np.array([24.5, 12.5])


def test_every_grid_clip_is_centred_and_steady(tmp_path, real_data, runtime):
    paths = sorted(map(str, (real_data / "grid").glob("*.mpg")))
    built = Built(tmp_path, paths, video(mouth="auto", color="rgb"))
    assert list(built.kept) == paths
    for row in built.kept.values():
        assert np.abs(lips(row["video"]) - 48).max() < 8
        (track,) = unpack(row["video.track"])
        squares = smooth_poses(track.positions, track.poses, 75, 25)
        assert np.abs(np.diff(squares, axis=0)).max() < 0.02 * squares[0, 2]


def test_a_grid_clip_shifted_scaled_mirrored_and_rotated(tmp_path, real_data, runtime):
    frames = read_frames(real_data / "grid" / "lbid2n.mpg")[20:32]

    def resized(width, height):
        return np.array([Image.fromarray(frame).resize((width, height)) for frame in frames])

    def write(name, pixels, prepare=None):
        return write_video(tmp_path / f"{name}.mp4", pixels, options=FAST, prepare=prepare).name

    names = [
        write("plain", frames),
        write("shifted", np.pad(frames, [(0, 0), (150, 30), (420, 20), (0, 0)])),
        write("far", np.pad(resized(180, 144), [(0, 0), (500, 76), (900, 200), (0, 0)])),
        write("half", resized(180, 144)),
        write("double", resized(720, 576)),
        write("mirrored", frames[:, :, ::-1]),
        write("tagged", np.rot90(frames, -1, (1, 2)), lambda stream: stream.set_display_rotation(90)),
        write("untagged", np.rot90(frames, 2, (1, 2))),
        write("squeezed", resized(240, 288), lambda stream: setattr(stream, "sample_aspect_ratio", Fraction(3, 2))),
    ]
    built = Built(tmp_path, names, video(mouth="auto", color="rgb"))
    assert list(built.kept) == names
    for name, row in built.kept.items():
        crops = row["video"][..., ::-1] if name == "mirrored.mp4" else row["video"]
        assert np.abs(lips(crops) - 48).max() < 8, name
        assert np.corrcoef(crops[:, 1].ravel(), built.kept["plain.mp4"]["video"][:, 1].ravel())[0, 1] > 0.7, name
