"""Mouth cropping: its speed beside a plain detection loop, and its memory on a long video.

    python benchmarks/video.py speed MANIFEST [--rows N] [--workers 2] [--repeats 3]
    python benchmarks/video.py memory CLIP [--minutes 60] [--segments 500] [--seconds 5]

MANIFEST is JSON Lines with `video_filepath`. CLIP is an MP4 of a talking face, which is repeated to make the video.
"""

import argparse
import json
import os
import statistics
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import av


def detect_every_frame(path: str, shrink: bool) -> int:
    """Only decodes and detects: it reads no sound, and crops and stores nothing."""
    from prep.media.video.faces import LONGEST_SIDE, load_detector

    detect, found = load_detector(None), 0
    scaler = av.video.reformatter.VideoReformatter()
    with av.open(path) as container:
        for frame in container.decode(video=0):
            scale = min(1, LONGEST_SIDE / max(frame.width, frame.height)) if shrink else 1
            small = scaler.reformat(frame, round(frame.width * scale), round(frame.height * scale), "bgr24", threads=1)
            found += len(detect(small.to_ndarray().copy()))
    return found


def loop(options: argparse.Namespace) -> None:
    with ProcessPoolExecutor(options.workers) as pool:
        print(sum(pool.map(partial(detect_every_frame, shrink=options.shrink), options.videos)), "faces")


def prepare(rows: list[dict], workers: int) -> tuple[float, float, dict]:
    """Seconds, the peak MB of any process, and the run's result."""
    from run import PREP, timed

    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
        stages = ["load_audio", {"load_video": {"mouth": "auto"}}]
        (folder / "mouths.yaml").write_text(json.dumps({"splits": {"train": "rows.jsonl"}, "stages": stages}))
        arguments = ["--output", folder / "store", "--workers", workers, "--json"]
        seconds, megabytes, output = timed(*PREP, "run", folder / "mouths.yaml", *arguments)
    return seconds, megabytes, json.loads(output)


def speed(options: argparse.Namespace) -> None:
    from run import timed

    lines = options.manifest.read_text().splitlines()[: options.rows]
    videos = [str(options.manifest.resolve().parent / json.loads(line)["video_filepath"]) for line in lines]
    plain = [sys.executable, __file__, "loop", *videos, "--workers", options.workers]
    times: dict[str, list[float]] = {"prep": [], "loop": [], "loop on shrunk frames": []}
    for _ in range(options.repeats):
        seconds, _, result = prepare([{"video": video} for video in videos], options.workers)
        times["prep"].append(seconds)
        times["loop"].append(timed(*plain)[0])
        times["loop on shrunk frames"].append(timed(*plain, "--shrink")[0])
    print(f"{result['splits']['train']['kept']} of {len(videos)} rows kept")
    for name, values in times.items():
        seconds = statistics.median(values)
        print(f"  {name:22} {seconds:6.2f} s  {seconds / statistics.median(times['prep']):.2f}x prep's time")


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
    parsers = {job: commands.add_parser(job.__name__) for job in (speed, memory, loop)}
    for job, each in parsers.items():
        each.set_defaults(job=job)
        each.add_argument("--workers", type=int, default=2)
    parsers[speed].add_argument("manifest", type=Path)
    parsers[speed].add_argument("--rows", type=int)
    parsers[speed].add_argument("--repeats", type=int, default=3)
    parsers[memory].add_argument("clip", type=Path)
    parsers[memory].add_argument("--minutes", type=int, default=60)
    parsers[memory].add_argument("--segments", type=int, default=500)
    parsers[memory].add_argument("--seconds", type=float, default=5)
    parsers[loop].add_argument("videos", nargs="+")
    parsers[loop].add_argument("--shrink", action="store_true")
    options = parser.parse_args()
    options.job(options)


if __name__ == "__main__":
    main()
