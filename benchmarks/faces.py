"""How well mouth crops are aligned, and what finding the faces costs.

    python benchmarks/faces.py tilt CLIP... --predictor FILE [--model ONNX] [--angles -25 -12 12 25] [--sheet PNG]
    python benchmarks/faces.py speed CLIP... --against CHECKOUT... [--model ONNX] [--repeats 3]

Each CLIP shows one upright talking face, with audio. `tilt` compares our crops with those of auto_avsr's recipe on the
68 landmarks of dlib (`pip install dlib`; FILE is its shape_predictor_68_face_landmarks.dat). `speed` compares the CPU
time of whole runs with that of other checkouts, and with detection on every frame.
"""

import argparse
import json
import os
import resource
import subprocess
import sys
import tempfile
from pathlib import Path

os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"

import av
import numpy as np
from PIL import Image

import prep

# The points that auto_avsr aligns, and their places in its mean face.
STABLE = {
    28: (128.5, 106.9),
    33: (128.9, 137.3),
    36: (92.5, 94.4),
    39: (112.8, 94.9),
    42: (145.5, 94.5),
    45: (166.7, 93.6),
    48: (107.2, 157.2),
    54: (152.2, 157.0),
}

EVERY_FRAME = """
import json, sys, av, numpy as np
from PIL import Image
from prep.media.face.detection import load_detector
from prep.media.face.mouth import smooth_poses
from prep.media.face.search import detected_pose
detect = load_detector(sys.argv[2] or None)
for line in open(sys.argv[1]):
    with av.open(json.loads(line)["video"]) as container:
        frames = [frame.to_ndarray(format="bgr24") for frame in container.decode(video=0)]
    found = {at: detected_pose(faces[0].points) for at, pixels in enumerate(frames) if (faces := detect(pixels))}
    for pixels, (x, y, side, angle) in zip(frames, smooth_poses(*map(np.array, zip(*found.items())), len(frames), 25)):
        a, b = side / 96 * np.cos(angle), side / 96 * np.sin(angle)
        matrix = (a, -b, x - 48 * (a - b), b, a, y - 48 * (a + b))
        Image.fromarray(pixels[..., 1]).transform((96, 96), Image.AFFINE, matrix, Image.BILINEAR)
"""


def write_pipeline(folder: Path, clips: list[Path], stages: list) -> Path:
    rows = [{"id": str(number), "video": str(clip.absolute())} for number, clip in enumerate(clips)]
    (folder / "rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    (folder / "faces.yaml").write_text(json.dumps({"splits": {"train": "rows.jsonl"}, "stages": stages}))
    return folder / "faces.yaml"


def mouth_options(options: argparse.Namespace) -> dict:
    return {"model": str(options.model.absolute())} if options.model else {}


def reference_crops(frames: np.ndarray, predictor: Path) -> np.ndarray:
    """auto_avsr's steps: landmarks averaged over 13 frames, a similarity transform, and 96 x 96 around the mouth."""
    import cv2
    import dlib

    predict = dlib.shape_predictor(str(predictor))
    face = dlib.get_frontal_face_detector()(frames[len(frames) // 2])[0]
    landmarks = np.array([[(point.x, point.y) for point in predict(frame, face).parts()] for frame in frames], float)
    crops = []
    for at, frame in enumerate(frames):
        reach = min(6, at, len(frames) - 1 - at)
        points = landmarks[at - reach : at + reach + 1].mean(axis=0)
        points += landmarks[at].mean(axis=0) - points.mean(axis=0)
        matrix = cv2.estimateAffinePartial2D(points[[*STABLE]], np.array([*STABLE.values()]), method=cv2.LMEDS)[0]
        matrix[:, 2] = 47.5 - matrix[:, :2] @ points[48:].mean(axis=0)
        crops.append(cv2.warpAffine(cv2.cvtColor(frame, cv2.COLOR_RGB2GRAY), matrix, (96, 96)))
    return np.stack(crops)


def misalignment(crop: np.ndarray, reference: np.ndarray) -> tuple[float, float, float]:
    """By registering the two: pixels between their centres, degrees between them, and per cent of scale."""
    import cv2

    margin, matrix = 14, np.eye(2, 3, dtype=np.float32)
    matrix[:, 2] = margin
    matrix = cv2.findTransformECC(reference[margin:-margin, margin:-margin], crop, matrix, cv2.MOTION_AFFINE)[1]
    turn = complex(matrix[0, 0] + matrix[1, 1], matrix[1, 0] - matrix[0, 1]) / 2
    centre = matrix @ (47.5 - margin, 47.5 - margin, 1)
    return float(np.linalg.norm(centre - 47.5)), float(np.degrees(np.angle(turn))), 100 * (abs(turn) - 1)


def write_turned(frames: np.ndarray, degrees: float, path: Path) -> Path:
    with av.open(path, "w") as container:
        stream = container.add_stream("libx264", rate=25, options={"preset": "ultrafast", "crf": "16"})
        stream.height, stream.width = frames[0].shape[:2]
        for pixels in frames:
            image = Image.fromarray(pixels).rotate(degrees, Image.BILINEAR)
            container.mux(stream.encode(av.VideoFrame.from_ndarray(np.asarray(image))))
        container.mux(stream.encode())
    return path


def tilt(options: argparse.Namespace) -> None:
    angles, references, paths, sheet = [0, *options.angles], [], [], []
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for clip in options.clips:
            with av.open(clip) as container:
                frames = np.stack([frame.to_ndarray(format="rgb24") for frame in container.decode(video=0)])
            references.append(reference_crops(frames, options.predictor))
            paths += [write_turned(frames, angle, folder / f"{len(references)} {angle}.mp4") for angle in angles]
        pipeline = write_pipeline(folder, paths, [{"load_video": {"mouth": mouth_options(options)}}])
        rows = prep.load(prep.run(pipeline, output=folder / "store", workers=1))["train"]
        crops = [np.array(row["video"])[:, 0] for row in rows]
    assert len(crops) == len(paths)
    print("clip, degrees | to dlib: pixels (mean, most), degrees, % scale | to upright: pixels (mean), correlation")
    for number, (clip, reference) in enumerate(zip(options.clips, references, strict=True)):
        ours = crops[number * len(angles) :][: len(angles)]
        for angle, crop in zip(angles, ours, strict=True):
            off, moved = (np.array([*map(misalignment, crop[::6], other[::6])]) for other in (reference, ours[0]))
            pixels, degrees, scale = off.mean(axis=0)
            alike = np.corrcoef(crop.ravel(), ours[0].ravel())[0, 1]
            to_dlib = f"{pixels:.1f} {off[:, 0].max():.1f} {degrees:+.1f} {scale:+.1f}"
            print(f"{clip.stem} {angle:+3.0f} | {to_dlib} | {moved[:, 0].mean():.1f} {alike:.3f}")
        sheet.append(np.hstack([each[len(each) // 2] for each in (reference, *ours)]))
    if options.sheet:
        Image.fromarray(np.vstack(sheet)).save(options.sheet)


def cpu_seconds(checkout: Path, folder: Path, *arguments: object) -> float:
    def so_far() -> float:
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    before, variables = so_far(), {**os.environ, "PYTHONPATH": str(checkout.absolute())}
    subprocess.run([sys.executable, *map(str, arguments)], cwd=folder, env=variables, check=True, capture_output=True)
    return so_far() - before


def speed(options: argparse.Namespace) -> None:
    here, mouth = Path(prep.__file__).parents[1], mouth_options(options)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        pipeline = write_pipeline(folder, options.clips, ["load_audio", {"load_video": {"mouth": mouth}}])
        times: dict[Path, list[float]] = {checkout: [] for checkout in (here, *options.against)}
        for _ in range(options.repeats):
            for checkout, seconds in times.items():
                with tempfile.TemporaryDirectory() as store:
                    run = "-m", "prep", "run", pipeline, "--output", store, "--workers", 1
                    seconds.append(cpu_seconds(checkout, folder, *run))
        ours = min(times.pop(here))
        print(f"{len(options.clips)} clips: {ours:.2f} s of CPU")
        for checkout, seconds in times.items():
            print(f"{checkout}: {min(seconds):.2f} s; ours takes {ours / min(seconds):.2f}x that")
        peer = cpu_seconds(here, folder, "-c", EVERY_FRAME, "rows.jsonl", mouth.get("model", ""))
        print(f"detecting on every frame, with no audio: {peer:.2f} s; ours is {peer / ours:.2f}x as fast")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    commands = parser.add_subparsers(required=True)
    parsers = {job: commands.add_parser(job.__name__) for job in (tilt, speed)}
    for job, each in parsers.items():
        each.set_defaults(job=job)
        each.add_argument("clips", type=Path, nargs="+")
        each.add_argument("--model", type=Path)
    parsers[tilt].add_argument("--predictor", type=Path, required=True)
    parsers[tilt].add_argument("--angles", type=float, nargs="+", default=[-25, -12, 12, 25])
    parsers[tilt].add_argument("--sheet", type=Path)
    parsers[speed].add_argument("--against", type=Path, nargs="+", default=[])
    parsers[speed].add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    options.job(options)


if __name__ == "__main__":
    main()
