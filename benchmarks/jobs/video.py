"""`load_video` beside `datasets.map`, from the files to frames on disk, and `prep show`.

Our side of a stage is a whole `prep.run` into an empty store, so it also hashes, checks and draws the report.
"""

import cmath
import json
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import prep
from jobs.inputs import Inputs
from jobs.timing import PREP, Sides, benchmark, process, python
from prep.runner.build import Result

SIDE = 96
Work = Callable[[dict], np.ndarray]
"""From a row to its grey frames."""


def _rows(inputs: Inputs, kind: str, small: int, large: int) -> list[dict]:
    corpus = inputs.corpus(kind)
    lines = (corpus / "manifest.jsonl").read_text().splitlines()[: inputs.pick(small, large)]
    return [{"video": str(corpus / json.loads(line)["video_filepath"])} for line in lines]


def _sides(inputs: Inputs, rows: list[dict], options: dict, peer: str, work: Work, tolerance: float) -> Sides:
    """`tolerance` is the most that the two sides' pixels may differ by on average, in levels of 255."""
    import datasets

    datasets.disable_progress_bars()
    manifest, pipeline = inputs.scratch / "rows.jsonl", inputs.scratch / "clips.yaml"
    manifest.write_text("".join(json.dumps(row) + "\n" for row in rows))
    pipeline.write_text(json.dumps({"splits": {"train": str(manifest)}, "stages": [{"load_video": options}]}))

    def ours(out: Path, limit: int | None = None) -> Result:
        return prep.run(pipeline, output=out, workers=inputs.workers, limit=limit)

    def theirs(out: Path, limit: int | None = None) -> Any:
        out.mkdir()
        return datasets.Dataset.from_list(rows[:limit]).map(
            lambda row: {"frames": work(row).tobytes()},
            num_proc=None if limit else inputs.workers,
            cache_file_name=str(out / "frames.arrow"),
            new_fingerprint="frames",
        )

    def agree(result: Result, dataset: Any) -> bool:
        pairs = zip(prep.load(result)["train"], dataset, strict=True)
        gaps = [np.frombuffer(other["frames"], np.uint8).astype(int) - row["video"].ravel() for row, other in pairs]
        return np.mean([np.abs(gap).mean() for gap in gaps]) <= tolerance

    ours(inputs.scratch / "warm store", 1)
    theirs(inputs.scratch / "warm peer", 1)
    return Sides(f"{len(rows):,} clips", ours, {peer: theirs}, agree=agree)


def _converted(path: str, *how: Any) -> list[np.ndarray]:
    import av

    scaler = av.video.reformatter.VideoReformatter()
    with av.open(path) as container:
        # Each core has a process already.
        container.streams.video[0].thread_count = 1
        return [scaler.reformat(frame, *how, threads=1).to_ndarray() for frame in container.decode(video=0)]


def _crops(frames: list[np.ndarray], boxes: Any) -> np.ndarray:
    from PIL import Image

    images = (Image.fromarray(pixels) for pixels in frames)
    corners = ((left, top, left + width, top + height) for left, top, width, height in boxes)
    pairs = zip(images, corners, strict=True)
    return np.stack([image.crop(box).convert("L").resize((SIDE, SIDE), Image.BILINEAR) for image, box in pairs])


@benchmark("stage load_video from files")
def files(inputs: Inputs) -> Sides:
    def work(row: dict) -> np.ndarray:
        return np.stack(_converted(row["video"], SIDE, SIDE, "gray"))

    return _sides(inputs, _rows(inputs, "video", 40, 400), {}, "datasets, PyAV", work, 0.5)


@benchmark("stage load_video from folders of frames")
def folders(inputs: Inputs) -> Sides:
    from PIL import Image

    def load(path: Path) -> Image.Image:
        image = Image.open(path)
        image.draft("L", (64, 64))
        return image.resize((32, 32), Image.BILINEAR)

    def work(row: dict) -> np.ndarray:
        return np.stack([*map(load, sorted(Path(row["video"]).iterdir(), key=lambda path: int(path.stem)))])

    return _sides(inputs, _rows(inputs, "frames", 40, 400), {"size": 32}, "datasets, Pillow", work, 0.5)


@benchmark("stage load_video with a box for each frame")
def boxes(inputs: Inputs) -> Sides:
    rows, chance = _rows(inputs, "video", 20, 200), np.random.default_rng(inputs.seed)
    for row in rows:
        corners = chance.integers(-1, 2, (75, 2)).cumsum(axis=0).clip(-20, 20) + np.array([70, 100])
        row["lips"] = np.hstack([corners, np.full((75, 2), chance.integers(70, 100))]).tolist()

    def work(row: dict) -> np.ndarray:
        return _crops(_converted(row["video"], None, None, "gray"), row["lips"])

    return _sides(inputs, rows, {"mouth": {"boxes": "lips"}}, "datasets, PyAV, Pillow", work, 0.5)


@benchmark("stage load_video with mouths detected")
def mouths(inputs: Inputs) -> Sides:
    """As in the public lip-reading recipes, the peer detects on every frame. It has the same detector."""
    from PIL import Image

    from prep.media.face.detection import load_detector
    from prep.media.face.mouth import smooth_poses
    from prep.media.face.search import detected_pose

    def crop(pixels: np.ndarray, x: float, y: float, side: float, angle: float) -> Image.Image:
        step = cmath.rect(side / SIDE, angle)
        corner = complex(x, y) - step * (1 + 1j) * SIDE / 2
        matrix = (step.real, -step.imag, corner.real, step.imag, step.real, corner.imag)
        return Image.fromarray(pixels).convert("L").transform((SIDE, SIDE), Image.AFFINE, matrix, Image.BILINEAR)

    def work(row: dict) -> np.ndarray:
        frames, detect = _converted(row["video"], None, None, "rgb24"), load_detector(None)
        found = {number: faces[0] for number, pixels in enumerate(frames) if (faces := detect(pixels[..., ::-1]))}
        poses = np.array([detected_pose(face.points) for face in found.values()])
        poses = smooth_poses(np.array([*found]), poses, len(frames), 25)
        return np.stack([crop(pixels, *pose) for pixels, pose in zip(frames, poses, strict=True)])

    return _sides(inputs, _rows(inputs, "video", 2, 20), {"mouth": "auto"}, "datasets, every frame", work, 10)


SHOW = """
import sys, datasets, numpy as np
from PIL import Image, ImageDraw
rows = datasets.load_from_disk(sys.argv[1])
row = rows[rows.data["id"].to_pylist().index(sys.argv[2])]
video, audio = np.frombuffer(row.pop("video"), np.uint8).reshape(-1, 96, 96), np.frombuffer(row.pop("audio"), "f4")
page = Image.new("RGB", (12 * 96, 200), "white")
page.paste(Image.fromarray(np.hstack(video[np.linspace(0, len(video) - 1, 12, dtype=int)])))
for x, part in enumerate(np.array_split(audio, page.width)):
    ImageDraw.Draw(page).line([(x, 150 - 48 * part.max()), (x, 150 - 48 * part.min())], "blue")
page.save(sys.argv[3])
print(row)
"""


@benchmark("command show")
def show(inputs: Inputs) -> Sides:
    import datasets

    version, copy = inputs.version("video"), inputs.scratch / "dataset"
    rows = prep.load(version)["train"]
    media = {name: [array.tobytes() for array in rows[name]] for name in ("audio", "video")}
    datasets.disable_progress_bars()
    datasets.Dataset.from_dict({"id": list(rows["id"]), "text": list(rows["text"]), **media}).save_to_disk(copy)
    wanted = rows[int(np.random.default_rng(inputs.seed).integers(len(rows)))]["id"]
    ours = partial(process, PREP, "show", version.path, wanted, "--out")
    return Sides(
        f"1 of {len(rows):,} rows",
        lambda out: ours(out.with_suffix(".png")),
        {"datasets, Pillow": lambda out: python(SHOW, copy, wanted, out.with_suffix(".png"))},
        agree=lambda *outputs: all(wanted in output for output in outputs),
    )
