"""How well lips are matched with audio, in scenes and recordings that are made of GRID's clips.

    python benchmarks/lip_sync.py offsets CLIPS    # av_offset in the report of whole runs, on files of 30 s
    python benchmarks/lip_sync.py degraded CLIPS   # its matching alone, with noise, music and poor video
    python benchmarks/lip_sync.py faces CLIPS      # the speaker's face, through whole runs of `mouth: auto`
    python benchmarks/lip_sync.py fit CLIPS        # the weights of prep/media/lips

CLIPS is a folder of GRID's .mpg files. The weights were fitted on one speaker, so measure on others.
"""

import argparse
import json
import tempfile
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import av
import numpy as np
import soundfile
from make_corpus import talking_face

import prep
from prep.media.face.tracks import unpack
from prep.media.lips import correlation, evidence
from prep.media.lips.clips import match_clip
from prep.media.lips.finding import whole_views
from prep.media.lips.motion import VIEW, lip_motion
from prep.media.video.resample import Box, resample_planes, to_grey
from prep.report.findings import examine_version
from prep.store.versions import Version

FPS, RATE, STEP = 25, 16000, 640
SHIFTS = (0.2, -0.2, 0.3, -0.3, 0.5, -0.5, 1.0, -1.0)


class Clip(NamedTuple):
    frames: np.ndarray
    audio: np.ndarray

    def speech(self) -> "Clip":
        """Without the pauses at its ends."""
        level = np.square(self.audio.reshape(-1, STEP)).mean(axis=1)
        first, last = np.flatnonzero(level > level.max() / 50)[[0, -1]]
        return Clip(self.frames[first : last + 1], self.audio[first * STEP : (last + 1) * STEP])


def joined(clips: Sequence[Clip], seconds: float, rng: np.random.Generator) -> Clip:
    """Clips in a random order, each once before any comes again."""
    frames = round(seconds * FPS)
    rounds = frames // sum(len(clip.frames) for clip in clips) + 1
    order = [clips[at] for _ in range(rounds) for at in rng.permutation(len(clips))]
    video, audio = (np.concatenate(parts) for parts in zip(*order, strict=True))
    return Clip(video[:frames], audio[: frames * STEP])


def delayed(audio: np.ndarray, seconds: float) -> np.ndarray:
    count = round(seconds * RATE)
    return np.pad(audio, (max(count, 0), max(-count, 0)))[max(-count, 0) :][: len(audio)]


def build(folder: Path, rows: list[dict], video: dict) -> Path:
    (folder / "rows.jsonl").write_text("".join(json.dumps({"text": "a", **row}) + "\n" for row in rows))
    stages = ["load_audio", {"load_video": video}]
    return prep.run(
        {"name": "lips", "splits": {"train": str(folder / "rows.jsonl")}, "stages": stages}, output=folder
    ).path


def loaded(paths: Sequence[Path], video: dict) -> list[Clip]:
    """As `load_video` stores them."""
    with tempfile.TemporaryDirectory() as folder:
        version = build(Path(folder), [{"audio": str(path), "video": str(path)} for path in paths], video)
        return [Clip(np.array(row["video"])[:, 0], np.array(row["audio"])) for row in prep.load(version)["train"]]


def swaying(clip: Clip, rng: np.random.Generator) -> Clip:
    """The head sways by a tenth of its width, with a quicker tremor."""
    time, phases = np.arange(len(clip.frames))[:, None] / FPS, rng.uniform(0, 7, (2, 2))
    path = (3, 2) * (np.sin((2.5, 3.3) * time + phases[0]) + 0.3 * np.sin((7, 9) * time + phases[1]))
    frames = [resample_planes(frame, (96, 96), Box(*at, 96, 96)) for frame, at in zip(clip.frames, path, strict=True)]
    return Clip(np.stack(frames), clip.audio)


def with_noise(clip: Clip, rng: np.random.Generator) -> Clip:
    """At 5 dB."""
    return Clip(clip.frames, clip.audio + rng.normal(0, clip.audio.std() * 0.56, len(clip.audio)))


def with_music(clip: Clip, rng: np.random.Generator) -> Clip:
    """Plucked notes and a drum, four to the second, at 5 dB."""
    time = np.arange(RATE // 4) / RATE
    pitches = 110 * 2 ** (rng.integers(0, 30, len(clip.audio) // len(time) + 1) / 12)
    notes = sum(np.sin(2 * np.pi * part * np.outer(pitches, time)) / part for part in range(1, 7)) * np.exp(-8 * time)
    music = (notes + rng.normal(size=notes.shape) * np.exp(-60 * time)).ravel()[: len(clip.audio)]
    return Clip(clip.frames, clip.audio + music * clip.audio.std() * 0.56 / music.std())


def offsets(paths: Sequence[Path], draws: int) -> None:
    """Each clip in a loop, and mixes of all. A video goes with five sound files: one in sync, and four shifted."""
    rng, clips = np.random.default_rng(0), [Clip(*talking_face(path)) for path in paths]
    kinds = [("one clip, looped", [clip]) for clip in clips] + [("clips mixed", clips)] * 2
    with tempfile.TemporaryDirectory() as folder:
        rows = []
        for number, (kind, parts) in enumerate(kinds * draws):
            frames, audio = joined(parts, 36, rng)
            start, video = rng.integers(FPS, 4 * FPS), Path(folder, f"{number}.mp4")
            write_video(video, frames[start:][: 30 * FPS], "rgb24")
            sizes = 0.2, rng.integers(6, FPS + 1) / FPS, *rng.uniform(0.2, 1, 2)
            for shift in [*rng.permutation([1, 1, -1, -1]) * sizes, 0]:
                sound = Path(folder, f"{len(rows)}.wav")
                soundfile.write(sound, delayed(audio, shift)[start * STEP :][: 30 * RATE], RATE)
                rows.append({"id": sound.stem, "video": str(video), "audio": str(sound), "case": kind, "late": shift})
        print(f"{len(paths)} distinct clips\n{'':32}shifted  found  wrong size  unshifted  flagged")
        for name, options in {"load_video": {}, "mouth: auto": {"mouth": "auto"}}.items():
            version = Version.open(build(Path(folder), rows, options))
            findings = examine_version(version).as_json()["findings"]
            flagged = {each for finding in findings if finding["check"] == "av_offset" for each in finding["ids"]}
            measured = {row["id"]: row["video.av_offset"] for row in version.rows("train").to_pylist()}
            for kind in dict(kinds):
                counts: Counter[str] = Counter()
                # A row that was rejected counts as a miss.
                for row in (row for row in rows if row["case"] == kind):
                    counts["shifted" if row["late"] else "unshifted"] += 1
                    if row["id"] in flagged:
                        counts[verdict(measured[row["id"]], row["late"])] += 1
                cells = (counts[each] for each in ("shifted", "found", "wrong", "unshifted", "false"))
                print("{:32}{:7}{:7}{:12}{:11}{:9}".format(f"{name}, {kind}", *cells))
            print(f"  rejected: {len(rows) - len(measured)}")


def verdict(seconds: float | None, shift: float) -> str:
    """On a flag. One for a shift that changes has no seconds."""
    return "false" if not shift else "found" if seconds is not None and abs(seconds - shift) <= 2 / FPS else "wrong"


def degraded(paths: Sequence[Path], draws: int) -> None:
    rng = np.random.default_rng(0)
    crops, whole = loaded(paths, {"mouth": {"face": "largest"}}), loaded(paths, {})
    small = [Clip(resample_planes(clip.frames, (16, 16), None), clip.audio) for clip in crops]
    cases: dict[str, tuple[list[Clip], bool, float]] = {
        "mouth crops": (crops, True, FPS),
        "  no pauses": ([clip.speech() for clip in crops], True, FPS),
        "  noise": ([with_noise(clip, rng) for clip in crops], True, FPS),
        "  music": ([with_music(clip, rng) for clip in crops], True, FPS),
        "  16 x 16 pixels": (small, True, FPS),
        "  12.5 frames a second": (crops, True, 12.5),
        "  30 frames a second": (crops, True, 30),
        "whole frames": (whole, False, FPS),
        "  no pauses ": ([clip.speech() for clip in whole], False, FPS),
        "  swaying head": ([swaying(clip, rng) for clip in whole], False, FPS),
    }
    print(f"{len(paths)} distinct clips; {draws} shifted and {draws} unshifted recordings of 30 s a line")
    print(f"{'':24}found  wrong size  unshifted flagged")
    for name, (clips, is_crop, fps) in cases.items():
        counts: Counter[str] = Counter()
        for shift in [*np.resize(SHIFTS, draws), *[0] * draws]:
            frames, audio = joined(clips, 33, rng)
            start = rng.integers(3 * FPS)
            shown = start + ((np.arange(int(30 * fps)) + 0.5) * FPS / fps - 1e-6).astype(int)
            heard = delayed(audio, shift)[start * STEP :][: 30 * RATE].astype(np.float32)
            match = match_clip(frames[shown, None], fps, heard, RATE, 1.25, 1.0 if is_crop else None)
            ((seconds,), (confidence,)) = evidence.estimate_offsets(match.sum(axis=0, keepdims=True))
            if confidence >= evidence.CONFIDENT and abs(seconds) >= evidence.LEAST_OFFSET:
                counts[verdict(seconds, shift)] += 1
        print(f"{name:24}{counts['found'] / draws:5.0%}{counts['wrong'] / draws:12.0%}{counts['false'] / draws:19.0%}")


def write_video(path: Path, frames: np.ndarray, pixels: str) -> None:
    with av.open(path, "w") as file:
        stream = file.add_stream("libx264", rate=FPS, options={"preset": "ultrafast", "crf": "23", "threads": "1"})
        stream.height, stream.width = frames.shape[1:3]
        for frame in frames:
            file.mux(stream.encode(av.VideoFrame.from_ndarray(frame, format=pixels)))
        file.mux(stream.encode())


def write_scene(path: Path, faces: Sequence[tuple[np.ndarray, float]], audio: np.ndarray) -> dict:
    """Faces side by side, each at its own scale."""
    canvas = np.full((len(audio) // STEP, 192, 160 * len(faces)), 110, np.uint8)
    for at, (frames, scale) in enumerate(faces):
        height, width = round(192 * scale), round(160 * scale)
        canvas[:, :height, 160 * at :][..., :width] = resample_planes(frames, (height, width), Box(55, 0, 240, 288))
    write_video(path, canvas, "gray")
    soundfile.write(path.with_suffix(".wav"), audio, RATE)
    return {"id": path.stem, "video": str(path), "audio": str(path.with_suffix(".wav"))}


def faces(paths: Sequence[Path], draws: int) -> None:
    rng = np.random.default_rng(0)
    clips = [Clip(to_grey(frames), audio) for frames, audio in map(talking_face, paths)]

    def pair(seconds: float, prepare: Callable[[Clip], Clip] = lambda clip: clip) -> tuple[Clip, Clip]:
        """Two that share no clip. Their pauses fall together, which is the hard case."""
        order = [prepare(clips[at]) for at in rng.permutation(len(clips))]
        return joined(order[: len(order) // 2], seconds, rng), joined(order[len(order) // 2 :], seconds, rng)

    def still(clip: Clip) -> np.ndarray:
        """Its five calmest frames, to and fro."""
        mouths = clip.frames[:75, 160:270:2, 110:250:2].astype(np.int16)
        first = np.convolve(
            np.square(np.diff(mouths, axis=0).clip(-99, 99)).mean(axis=(1, 2)), np.ones(4), "valid"
        ).argmin()
        return clip.frames[first + np.abs(np.arange(len(clip.frames)) % 8 - 4)]

    with tempfile.TemporaryDirectory() as folder:
        rows = []

        def add(case: str, side: int, shown: list[tuple[np.ndarray, float]], audio: np.ndarray) -> dict:
            row = write_scene(Path(folder, f"{len(rows)}.mp4"), shown[:: 1 - 2 * side], audio)
            rows.append({**row, "case": case, "side": side})
            return rows[-1]

        for draw in range(draws):
            side, sizes = draw % 2, ((1, 1), (0.6, 1), (1, 0.6))[draw % 3]
            for case, (one, other) in {"other talks": pair(6), "other talks, no pauses": pair(6, Clip.speech)}.items():
                add(case, side, [(one.frames, sizes[0]), (other.frames, sizes[1])], one.audio)
            one, other = pair(6)
            add("other still", side, [(one.frames, sizes[0]), (still(other), sizes[1])], one.audio)
            shown = [(np.concatenate([clip.frames] * 2), size) for clip, size in zip((one, other), sizes, strict=True)]
            turns = add("turns, a row each", side, shown, np.concatenate([one.audio, other.audio]))
            rows[-1:] = [
                {**turns, "id": f"{turns['id']}-{at}", "offset": 6.0 * at, "duration": 6.0, "side": side ^ at}
                for at in (0, 1)
            ]
            add("alone, 6 s", 0, [(one.frames, 1)], one.audio)
            add("alone, 3 s", 0, [(one.frames[:75], 1)], one.audio[: 3 * RATE])
            add("alone, 6 s, shifted", 0, [(one.frames, 1)], delayed(one.audio, SHIFTS[draw % len(SHIFTS)]))
            add("voice-over, talking (reject)", 0, [(other.frames, 1)], one.audio)
            add("voice-over, still (reject)", 0, [(still(other)[:75], 1)], one.audio[: 3 * RATE])
        version, sides = Version.open(build(Path(folder), rows, {"mouth": "auto"})), {}
        for row in version.rows("train").to_pylist():
            tracks = unpack(version.read(row["video.track"]))
            sides[row["id"]] = {int(tracks[at].poses[0, 0] // 160) for at in row["video.chosen_tracks"]}
    print(f"{len(paths)} distinct clips\n{'':30}rows  right  wrong  rejected")
    for case in dict.fromkeys(row["case"] for row in rows):
        # A row is right only if each of its shots is.
        own = [row for row in rows if row["case"] == case]
        right = sum(sides.get(row["id"]) == {row["side"]} for row in own)
        wrong = sum(row["id"] in sides for row in own) - right
        right, wrong = (0, right + wrong) if "reject" in case else (right, wrong)
        print(f"{case:30}{len(own):4}{right:7}{wrong:7}{len(own) - right - wrong:10}")


def fit(paths: Sequence[Path], draws: int) -> None:
    """Canonical correlation, with crops a little off and voices higher and lower, to stand in for other speakers."""
    rng, clips = np.random.default_rng(0), loaded(paths, {"mouth": {"face": "largest"}})
    lips, bands = [], []
    for pitch in np.resize([1, 0.9, 1.1, 1.2], draws):
        for frames, audio in clips:
            side = 96 * np.exp(rng.normal(0, 0.12))
            views = resample_planes(frames, (VIEW, VIEW), Box(*(48 - side / 2 + rng.normal(0, 3, 2)), side, side))
            lips.append(correlation.lip_features(correlation.lip_changes(lip_motion(views), FPS)))
            bands.append(correlation.band_features(audio, RATE, pitch))

    def whitening(values: np.ndarray) -> np.ndarray:
        powers, axes = np.linalg.eigh(values.T @ values / len(values))
        return axes / np.sqrt(powers + 0.15 * powers.mean()) @ axes.T

    seen, heard = np.concatenate(lips), np.concatenate(bands)
    left, strengths, right = np.linalg.svd(whitening(seen) @ seen.T @ heard @ whitening(heard) / len(seen))
    gains = np.sign(left[0, :3]) * (strengths[:3] / strengths[0]) ** 0.35
    print("LIP_WEIGHTS", (whitening(seen) @ left[:, :3] * gains).T.round(2).tolist())
    print("BAND_WEIGHTS", (whitening(heard) @ right[:3].T * gains).T.round(2).tolist())
    motions = [correlation.lip_changes(lip_motion(whole_views(clip.frames)), FPS) for clip in clips]
    sounds = [correlation.audio_signals(clip.audio, RATE) for clip in clips]
    matches = np.array(
        [[correlation.correlate(correlation.lip_signals(m), sound) for sound in sounds] for m in motions]
    )
    is_own = np.eye(len(clips), dtype=bool)
    print("With the weights in use, each of these should be as in brackets:")
    print(f"deviation of chance matches (1): {evidence.scores(matches[~is_own])[:, 26:-26].std():.2f}")
    print(f"offset of all clips (0): {evidence.estimate_offsets(matches[is_own].sum(axis=0)[None]).seconds[0]:+.3f} s")
    print("Each clip's own match:", evidence.scores(matches[is_own])[:, evidence.REACH].round(1))


def main() -> None:
    jobs = {"offsets": (offsets, 2), "degraded": (degraded, 40), "faces": (faces, 6), "fit": (fit, 8)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("job", choices=jobs)
    parser.add_argument("clips", type=Path)
    parser.add_argument("--draws", type=int)
    args = parser.parse_args()
    job, draws = jobs[args.job]
    job(sorted(args.clips.resolve().glob("*.mpg")), args.draws or draws)


if __name__ == "__main__":
    main()
