"""What the codecs cost, how much damage is noticed, and the memory of mouth cropping on a long video.

    python benchmarks/video.py codecs FOLDER [--rows 200]
    python benchmarks/video.py damage CLIP [--trials 200]
    python benchmarks/video.py memory CLIP [--minutes 60] [--segments 500] [--seconds 5]

FOLDER holds MP4 files with audio. CLIP shows a talking face; for `memory` it is an MP4, which is repeated.
"""

import argparse
import json
import os
import random
import tempfile
import time
from collections import Counter
from pathlib import Path

os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"

import av
import numpy as np

from prep.core.errors import Unreadable
from prep.core.extractors import Extracted, FileExtractor, Request
from prep.core.spans import Span
from prep.io.files import MediaFile
from prep.stages.load_audio import LoadAudio
from prep.stages.load_video import LoadVideo

ENCODERS = {
    "H.264": ("libx264", {"preset": "veryfast"}),
    "H.264, baseline": ("libx264", {"profile": "baseline"}),
    "HEVC": ("libx265", {"preset": "veryfast", "x265-params": "log-level=none"}),
    "VP8": ("libvpx", {"b": "400k"}),
    "VP9": ("libvpx-vp9", {"b": "400k", "cpu-used": "8"}),
    "Motion JPEG": ("mjpeg", {}),
    "MPEG-2": ("mpeg2video", {"bf": "2"}),
    "MPEG-4": ("mpeg4", {"bf": "2"}),
}


def extract(stage: FileExtractor, path: Path) -> Extracted | Unreadable:
    try:
        return [*filter(None, stage.extract(MediaFile(str(path)), [Request(Span(), {})]))][-1][1]
    except Unreadable as error:
        return error


def codec_seconds(path: Path, kind: str) -> float:
    """Only the decoder's work, on packets that are in memory already. Each frame is dropped at once."""
    with av.open(path) as container:
        packets = list(container.demux(**{kind: 0}))
        decoder = packets[0].stream.codec_context
        decoder.thread_count = 1
        started = time.process_time()
        for packet in packets:
            decoder.decode(packet)
        return time.process_time() - started


def scaler_seconds(path: Path, scaler: av.video.reformatter.VideoReformatter) -> float:
    """The fastest of FFmpeg's anti-aliased ways to 96 x 96 grey, on one frame that stays in the CPU's cache."""
    with av.open(path) as container:
        frame = next(container.decode(video=0))
        started = time.process_time()
        for _ in range(container.streams.video[0].frames):
            scaler.reformat(frame, 96, 96, "gray", threads=1)
        return time.process_time() - started


def codecs(options: argparse.Namespace) -> None:
    paths, seconds = sorted(options.folder.glob("*.mp4"))[: options.rows], Counter()
    stages = {"all of load_video": LoadVideo(), "all of load_audio": LoadAudio()}
    scaler = av.video.reformatter.VideoReformatter()
    for stage in stages.values():
        extract(stage, paths[0])
    for path in paths:
        seconds["video codec"] += codec_seconds(path, "video")
        seconds["audio codec"] += codec_seconds(path, "audio")
        seconds["scaler"] += scaler_seconds(path, scaler)
        for name, stage in stages.items():
            started = time.process_time()
            extract(stage, path)
            seconds[name] += time.process_time() - started
    for name, total in seconds.items():
        print(f"{name:18} {total / len(paths) * 1000:6.2f} ms of CPU a file")


def encode(frames: list[np.ndarray], path: Path, encoder: str, settings: dict[str, str]) -> list[bytes]:
    """Returns the packets."""
    with av.open(path, "w") as container:
        stream = container.add_stream(encoder, rate=25, options=settings)
        stream.height, stream.width = frames[0].shape[:2]
        stream.pix_fmt, stream.thread_count = "yuvj420p" if encoder == "mjpeg" else "yuv420p", 1
        for pixels in frames:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(pixels)))
        container.mux(stream.encode())
    with av.open(path) as container:
        return [bytes(packet) for packet in container.demux() if packet.size]


def damage(options: argparse.Namespace) -> None:
    """Overwrites 1, 4 or 16 bytes of one frame at random. Damage that changes no pixel is not counted."""
    with av.open(options.clip) as container:
        frames = [frame.to_ndarray(format="rgb24") for frame in container.decode(video=0)][20:30]
    stage, chance = LoadVideo(size="source"), random.Random(0)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "clip.mkv"
        for name, encoder in ENCODERS.items():
            packets = encode(frames, path, *encoder)
            data, clean = path.read_bytes(), extract(stage, path).payload
            rejected = unseen = 0
            for _ in range(options.trials):
                packet = chance.choice(packets)
                noise = chance.randbytes(min(len(packet), chance.choice([1, 4, 16])))
                start = data.index(packet) + chance.randint(0, len(packet) - len(noise))
                path.write_bytes(data[:start] + noise + data[start + len(noise) :])
                result = extract(stage, path)
                rejected += isinstance(result, Unreadable)
                unseen += isinstance(result, Extracted) and not np.array_equal(result.payload, clean)
            print(f"{name:16} {rejected:4} rejected, {unseen:4} unseen: {rejected / (rejected + unseen):.0%} noticed")


def prepare(rows: list[dict], workers: int) -> tuple[float, float, dict]:
    """Seconds, the peak MB of any process, and the run's result."""
    from footprint import timed
    from jobs.timing import PREP

    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
        stages = ["load_audio", {"load_video": {"mouth": "auto"}}]
        (folder / "mouths.yaml").write_text(json.dumps({"splits": {"train": "rows.jsonl"}, "stages": stages}))
        arguments = ["--output", folder / "store", "--workers", workers, "--json"]
        seconds, megabytes, output = timed(PREP, "run", folder / "mouths.yaml", *arguments)
    return seconds, megabytes, json.loads(output)


def repeat_clip(clip: Path, path: Path, seconds: float) -> None:
    """Copies the packets, so that an hour takes moments to make."""
    with av.open(clip) as source, av.open(path, "w") as long:
        streams = {stream.index: long.add_stream_from_template(stream) for stream in source.streams}
        period = source.streams.video[0].duration * source.streams.video[0].time_base
        packets = [
            p for p in source.demux() if p.size and 0 <= p.pts * p.time_base <= period - p.duration * p.time_base
        ]
        for turn in range(int(seconds / period) + 1):
            for packet in packets:
                copy, shift = av.Packet(bytes(packet)), round(turn * period / packet.time_base)
                copy.pts, copy.dts, copy.duration = packet.pts + shift, packet.dts + shift, packet.duration
                copy.time_base, copy.is_keyframe = packet.time_base, packet.is_keyframe
                copy.stream = streams[packet.stream.index]
                long.mux(copy)


def memory(options: argparse.Namespace) -> None:
    with tempfile.TemporaryDirectory() as folder:
        path, length = Path(folder) / "long.mp4", options.minutes * 60
        repeat_clip(options.clip, path, length)
        offsets = [round(length * number / options.segments, 3) for number in range(options.segments)]
        rows = [{"video": str(path), "offset": offset, "duration": options.seconds} for offset in offsets]
        seconds, megabytes, result = prepare(rows, options.workers)
        kept = result["splits"]["train"]["kept"]
        print(f"{options.minutes} minutes in {os.path.getsize(path) >> 20} MB: {kept} rows kept")
        print(f"  {seconds:.1f} s; the largest process took {megabytes:.0f} MB")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    commands = parser.add_subparsers(required=True)
    parsers = {job: commands.add_parser(job.__name__) for job in (codecs, damage, memory)}
    for job, each in parsers.items():
        each.set_defaults(job=job)
    parsers[codecs].add_argument("folder", type=Path)
    parsers[codecs].add_argument("--rows", type=int, default=200)
    parsers[damage].add_argument("clip", type=Path)
    parsers[damage].add_argument("--trials", type=int, default=200)
    parsers[memory].add_argument("--workers", type=int, default=2)
    parsers[memory].add_argument("clip", type=Path)
    parsers[memory].add_argument("--minutes", type=int, default=60)
    parsers[memory].add_argument("--segments", type=int, default=500)
    parsers[memory].add_argument("--seconds", type=float, default=5)
    options = parser.parse_args()
    options.job(options)


if __name__ == "__main__":
    main()
