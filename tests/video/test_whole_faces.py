"""`prep init` and the lip-reading exports tell whole faces from mouths, and the example for subtitled video runs."""

import json
import shutil
from pathlib import Path

import av
import numpy as np
import pytest
import soundfile
import soxr
from corpora import command
from PIL import Image
from video.footage import RATE, Built, numbered, read_frames, video, write_folder, write_video

import prep
from prep.config.init.template import pipeline_text
from prep.core.errors import PrepError
from prep.media.face import detection
from prep.sources.discovery.survey import survey_corpus

EXAMPLE = Path(__file__).parents[2] / "pipelines/subtitled_video.yaml"
MOUTH = np.s_[:, 176:256, 120:200]


@pytest.fixture
def faces(real_data):
    return read_frames(real_data / "grid/bbaf2n.mpg")[:10]


@pytest.fixture
def no_detector(monkeypatch):
    monkeypatch.setattr(detection, "find_spec", lambda name: None)
    detection.load_detector.cache_clear()


def resized(frames, width, height):
    return [np.asarray(Image.fromarray(frame).resize((width, height))) for frame in frames]


def far_away(faces):
    return np.pad(faces[:, ::2, ::2], ((0, 0), (200, 196), (600, 180), (0, 0)), "edge")


KINDS = {
    "faces": (lambda faces: faces, True),
    "small faces": (far_away, True),
    "tight faces": (lambda faces: resized(faces[:, 100:260, 80:240], 112, 112), True),
    "mouths": (lambda faces: resized(faces[MOUTH], 96, 96), False),
    "large mouths": (lambda faces: resized(faces[MOUTH], 400, 400), False),
    "no faces": (lambda faces: resized(numbered(10), 320, 240), False),
}


def write_corpus(folder, frames, as_images=False):
    folder.mkdir(exist_ok=True)
    clip = write_folder(folder / "a", frames) if as_images else write_video(folder / "a.mp4", frames)
    (folder / "train.jsonl").write_text(json.dumps({"video": clip.name, "text": "bin blue"}))
    return folder


def init(corpus):
    survey = survey_corpus(str(corpus))
    text = pipeline_text(survey, "lips", corpus)
    return next(line for line in text.splitlines() if "- load_video" in line), survey.warnings, text


@pytest.mark.parametrize("kind", KINDS)
def test_init_crops_and_the_export_refuses_only_whole_faces(tmp_path, faces, kind):
    make, is_whole = KINDS[kind]
    corpus = write_corpus(tmp_path, make(faces))
    line, _, _ = init(corpus / "train.jsonl")
    assert ("{mouth: auto" in line) == is_whole
    version = Built(corpus, [{"video": "a.mp4", "text": "bin"}], "load_video", "tokenize", workers=0).result
    for name in ("avhubert", "auto_avsr") if is_whole else ():
        with pytest.raises(PrepError, match=r"show whole faces.*`mouth: auto`.*allow_uncropped=true"):
            prep.export_version(version, tmp_path / "out", name)
        assert not (tmp_path / "out").exists()
    done = prep.export_version(version, tmp_path / "out", "auto_avsr", allow_uncropped=is_whole, workers=0)
    assert done.rows == {"train": 1}


def test_what_init_writes_for_folders_of_faces_runs_and_exports(tmp_path, faces):
    line, _, text = init(write_corpus(tmp_path, faces, as_images=True))
    assert "{mouth: auto" in line
    (tmp_path / "prep.yaml").write_text(text)
    version = prep.run(tmp_path / "prep.yaml", workers=0)
    assert prep.export_version(version, tmp_path / "out", "avhubert", workers=0).rows == {"train": 1}


def test_init_leaves_sources_that_disagree_to_the_user(tmp_path, faces):
    write_corpus(tmp_path / "one", faces)
    write_corpus(tmp_path / "two", faces[MOUTH])
    line, warnings, _ = init(tmp_path)
    assert "{mouth" not in line
    assert any("one/train.jsonl shows whole faces and" in warning for warning in warnings)


def test_a_wide_shot_whose_file_is_gone_is_refused(tmp_path):
    write_video(tmp_path / "a.mp4", resized(numbered(3), 640, 360))
    version = Built(tmp_path, ["a.mp4"], "load_video", workers=0).result
    (tmp_path / "a.mp4").unlink()
    with pytest.raises(PrepError, match="640 x 360 pixels, shrunk too far"):
        prep.export_version(version, tmp_path / "out", "avhubert")


@pytest.mark.usefixtures("no_detector")
def test_with_no_detector_init_says_so_and_the_export_goes_by_size(tmp_path):
    line, warnings, _ = init(write_corpus(tmp_path, resized(numbered(3), 224, 224)))
    assert "{mouth" not in line
    assert any("not checked for whole faces" in warning and "pip install" in warning for warning in warnings)
    with pytest.raises(PrepError, match=r"224 x 224 pixels, which is the size of whole faces.*pip install"):
        prep.export_version(Built(tmp_path, ["a.mp4"], "load_video", workers=0).result, tmp_path / "out", "avhubert")

    boxed = Built(tmp_path, ["a.mp4"], video(mouth={"box": [60, 100, 96, 96]}), workers=0).result
    assert prep.export_version(boxed, tmp_path / "boxed", "avhubert", workers=0).rows == {"train": 1}
    write_video(tmp_path / "b.mp4", resized(numbered(3), 96, 96))
    small = Built(tmp_path, ["b.mp4"], "load_video", workers=0).result
    notes = prep.export_version(small, tmp_path / "small", "avhubert", workers=0).notes
    assert any("taken for mouths, unchecked" in note for note in notes)


def write_talk(folder, clips):
    """The clips after a black second, each with a cue. Returns their frames, audio and words."""
    folder.mkdir()
    parts, cues = [], []
    for number, clip in enumerate(clips):
        with av.open(clip) as container:
            blocks = [block.to_ndarray()[0] / 32768 for block in container.decode(audio=0)]
            samples = soxr.resample(np.concatenate(blocks), container.streams.audio[0].rate, RATE)
        words = [word for word in clip.with_suffix(".align").read_text().split()[2::3] if word not in ("sil", "sp")]
        parts.append((read_frames(clip)[:75], np.pad(samples, (0, RATE))[: 3 * RATE], " ".join(words)))
        times = " --> ".join(f"00:00:{1 + 3 * at:02d},000" for at in (number, number + 1))
        cues.append(f"{number + 1}\n{times}\n{parts[-1][2].capitalize()}.\n")
    frames, audio, _ = zip(*parts, strict=True)
    sound = [(0, np.concatenate([np.zeros(RATE), *audio]))]
    write_video(folder / "talk.mp4", np.concatenate([0 * frames[0][:25], *frames]), sound=sound)
    (folder / "talk.srt").write_text("\n".join(cues))
    return parts


def test_the_example_goes_from_a_subtitled_video_to_auto_avsr(tmp_path, real_data):
    parts = write_talk(tmp_path / "talks", sorted((real_data / "grid").glob("*.mpg"))[:3])
    assert "{mouth: auto" in init(tmp_path / "talks")[0]
    (tmp_path / "pipelines").mkdir()
    pipeline, out = shutil.copy(EXAMPLE, tmp_path / "pipelines"), tmp_path / "out"
    for arguments in (
        ["run", pipeline, "--set", f"splits.train={tmp_path / 'talks'}"],
        ["export", pipeline, out, "--format", "auto_avsr"],
    ):
        done = command(*arguments, "--workers", 1)
        assert done.returncode == 0, done.stderr

    # The steps of auto_avsr's AVDataset and TextTransform.
    units = (out / "spm/unigram/unigram5000_units.txt").read_text().splitlines()
    tokens = ["<blank>", *(unit.split()[0] for unit in units), "<eos>"]
    [listing] = out.glob("labels/*.csv")
    for line, (source, samples, words) in zip(listing.read_text().splitlines(), parts, strict=True):
        dataset, path, length, ids = line.split(",")
        frames = read_frames(out / dataset / path)
        audio, rate = soundfile.read(f"{out / dataset / path}"[:-4] + ".wav")
        assert (frames.shape, int(length), len(audio), rate) == ((75, 96, 96, 3), 75, 75 * 640, 16000)
        assert "".join(tokens[int(each)] for each in ids.split()).replace("▁", " ").strip() == words.upper()
        assert np.corrcoef(audio, soxr.resample(samples, RATE, rate))[0, 1] > 0.95
        # What moves most is the middle of the crop.
        motion = np.abs(np.diff(frames[..., 0].astype(int), axis=0)).mean(axis=0)
        assert motion[32:64, 32:64].mean() > 1.3 * motion.mean()
        assert abs(frames[:, 32:64, 32:64].mean() - source[MOUTH].mean()) < 25
