"""Videos made for tests, and a pipeline to put them through."""

import json
from fractions import Fraction

import av
import numpy as np
from PIL import Image

import prep
from prep.core.extractors import Request
from prep.core.spans import Span
from prep.io.files import MediaFile
from prep.stages.load_video import LoadVideo
from prep.store.versions import Version

# Container, video codec, audio codec and codec options, by suffix.
FORMATS = {
    "mp4": ("mp4", "libx264", "aac", {"g": "12", "bf": "2", "preset": "veryfast"}),
    "mov": ("mov", "libx264", "pcm_s16le", {"g": "12", "bf": "2", "preset": "veryfast"}),
    "mkv": ("matroska", "libx264", "aac", {"x264-params": "open-gop=1:keyint=12:bframes=3:b-adapt=0:scenecut=0"}),
    "webm": ("webm", "libvpx-vp9", "libopus", {"g": "12", "deadline": "realtime", "cpu-used": "8", "b": "400k"}),
    "mpg": ("mpeg", "mpeg1video", "mp2", {"g": "12", "bf": "2", "qmax": "3"}),
    "avi": ("avi", "mpeg4", "libmp3lame", {"g": "12", "bf": "2", "qmax": "3"}),
    "h264.avi": ("avi", "libx264", "pcm_s16le", {"g": "12", "bf": "2", "preset": "veryfast"}),
    "ts": ("mpegts", "libx264", "aac", {"g": "12", "bf": "2", "preset": "veryfast"}),
}
RATE = 48000


def write_video(path, frames, *, fps=25, times=None, sound=(), options=None, prepare=None, pix_fmt="yuv420p"):
    """`frames` are RGB arrays, shown at `times` in seconds if given. `sound` is pairs of a start and samples."""
    kind, video_codec, audio_codec, defaults = FORMATS[path.name.partition(".")[2]]
    tick = Fraction(1, 1000) if times is not None and kind not in ("avi", "mpeg") else 1 / Fraction(fps)
    with av.open(path, "w", format=kind) as container:
        video = container.add_stream(video_codec, rate=fps, options={**defaults, **(options or {})})
        encoder = video.codec_context
        encoder.height, encoder.width = frames[0].shape[:2]
        encoder.pix_fmt, encoder.thread_count, encoder.time_base = pix_fmt, 1, tick
        if prepare:
            prepare(video)
        audio = container.add_stream(audio_codec, rate=RATE, layout="mono") if sound else None
        packets = []
        for number, pixels in enumerate(frames):
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(pixels))
            frame = frame.reformat(format=pix_fmt, dst_colorspace="ITU709" if encoder.colorspace == 1 else None)
            frame.pts, frame.time_base = number if times is None else round(times[number] / tick), tick
            packets += video.encode(frame)
        packets += video.encode()
        for start, samples in sound:
            block = av.AudioFrame.from_ndarray(samples[None].astype(np.float32), format="fltp", layout="mono")
            block.sample_rate, block.time_base, block.pts = RATE, Fraction(1, RATE), round(start * RATE)
            packets += audio.encode(block)
        packets += audio.encode() if audio else []
        for packet in packets:
            packet.duration = packet.duration or round(1 / Fraction(fps) / packet.time_base)
        container.mux(sorted(packets, key=lambda packet: packet.dts * packet.time_base))
    return path


def flashes(times, instants):
    """Dark frames, but for those in the 0.2 s from each instant."""
    lit = [any(0 <= round(time - instant, 6) < 0.2 for instant in instants) for time in times]
    return [np.full((32, 32, 3), 230 if is_lit else 20, np.uint8) for is_lit in lit]


def beeps(start, end, instants):
    time = start + np.arange(round((end - start) * RATE)) / RATE
    is_on = sum((time >= instant) & (time < instant + 0.2) for instant in instants)
    return start, 0.5 * np.sin(2 * np.pi * 1000 * time) * is_on


def numbered(count):
    """Frames that spell their own number in stripes, over noise that gives the codec some work."""
    noise = np.random.default_rng(0).integers(0, 255, (16, 80 + count, 3), np.uint8)
    bits = [np.repeat([230 if number >> bit & 1 else 20 for bit in range(10)], 8) for number in range(count)]
    return [
        np.concatenate([np.broadcast_to(row[None, :, None], (16, 80, 3)), noise[:, at : at + 80]]).astype(np.uint8)
        for at, row in enumerate(bits)
    ]


def numbers_in(video):
    """Reads `numbered` frames that were kept at their own size."""
    return ((video[:, 0, 6, 4::8] > 128) @ (1 << np.arange(10))).tolist()


def write_folder(folder, frames, suffix="jpg", **options):
    folder.mkdir()
    for number, pixels in enumerate(frames, 1):
        Image.fromarray(pixels).save(folder / f"{number}.{suffix}", **options)
    return folder


def read_frames(path):
    with av.open(path) as container:
        return np.stack([frame.to_ndarray(format="rgb24") for frame in container.decode(video=0)])


def cut(path, spans, size="source", **options):
    """What `load_video` makes of each offset and duration, with no pipeline around it."""
    requests = [Request(Span(*span), {}) for span in spans]
    results = dict(LoadVideo(size=size, **options).extract(MediaFile(str(path)), requests))
    return [results[position] for position in range(len(spans))]


class Built:
    """The outcome of a pipeline over `rows`: `kept` and `rejected` by id, with arrays in place of references."""

    def __init__(self, folder, rows, *stages, workers=1, store="store"):
        rows = [{"video": row} if isinstance(row, str) else row for row in rows]
        lines = [json.dumps({"id": row.get("video"), **row}) for row in rows]
        (folder / "rows.jsonl").write_text("\n".join(lines))
        settings = {"name": "clips", "output": store, "splits": {"train": "rows.jsonl"}, "max_unreadable": 1}
        self.pipeline = folder / "clips.yaml"
        self.pipeline.write_text(json.dumps({**settings, "stages": stages}))
        self.result = prep.run(self.pipeline, workers=workers)
        version = Version.open(self.result.path)
        self.kept = {
            row["id"]: {
                **row,
                **{name: version.read(row[name]) for name in ("audio", "video", "video.track") if name in row},
            }
            for row in version.rows("train").to_pylist()
        }
        rejected = map(json.loads, (version.path / "rejected.jsonl").read_text().splitlines())
        self.rejected = {row["id"]: row for row in rejected}
        self.reasons = {name: row["reason"] for name, row in self.rejected.items()}


def video(**options):
    return {"load_video": options}
