"""Every pair of a codec and a container that PyAV's FFmpeg writes and then reads back by its bytes alone."""

import io
from contextlib import suppress
from fractions import Fraction
from functools import cache

import av
import numpy as np

SECONDS = 0.8
FRAMES = 20
# Hardware encoders need a device, and these stand for another encoder or for none.
_NOT_CODECS = ("_amf", "_nvenc", "_qsv", "_v4l2m2m", "_vaapi", "toolbox", "null", "wrapped_avframe", "comfortnoise")
# These take any codec, and write checksums or the bare packets.
_NOT_CONTAINERS = ("crc", "hash", "md5", "data", "rawvideo", "_v2", "ffmetadata", "asf_stream", "rtp", "rtp_mpegts")
_IN_BROADCASTS = ("aac", "ac3", "eac3", "mp2", "libmp3lame", "libopus", "opus", "pcm_bluray", "dca", "truehd", "s302m")
_QUICK = {
    "libx265": {"preset": "ultrafast", "x265-params": "log-level=none:pools=none:frame-threads=1"},
    "libvpx-vp9": {"cpu-used": "8", "deadline": "realtime"},
    "libsvtav1": {"preset": "12", "svtav1-params": "lp=1"},
    "libx264": {"preset": "veryfast"},
}


class Pipe(io.RawIOBase):
    """A writer cannot go back in it to fill in sizes."""

    def __init__(self):
        self.data = b""

    def writable(self):
        return True

    def write(self, data):
        self.data += bytes(data)
        return len(data)

    def getvalue(self):
        return self.data


@cache
def encoders(kind):
    found = {}
    for name in sorted(av.codecs_available):
        try:
            codec = av.Codec(name, "w")
        except ValueError:
            continue
        if codec.type == kind and not codec.name.endswith(_NOT_CODECS):
            found.setdefault(codec.name, codec)
    return found


@cache
def containers():
    """Those that are one file. The others are devices, servers and playlists."""
    formats = (av.ContainerFormat(name) for name in sorted(av.formats_available))
    return [
        each.name for each in formats if each.is_output and not each.no_file and not each.name.endswith(_NOT_CONTAINERS)
    ]


@cache
def sweep(rate, seconds=SECONDS):
    time = np.arange(round(seconds * rate)) / rate
    return 0.3 * np.sin(2 * np.pi * (200 * time + 150 * time**2)) * (0.6 + 0.4 * np.sin(2 * np.pi * 3 * time))


def write_audio(codec, container, target, rate, layout="mono", options=None, samples=None):
    with av.open(target, "w", format=container, options={"strict": "experimental", **(options or {})}) as file:
        track = file.add_stream(codec, rate=rate, layout=layout, options={"strict": "experimental"})
        if codec.startswith(("wma", "g726")):
            track.bit_rate = 32000
        file.start_encoding()
        samples = sweep(rate) if samples is None else samples
        interleaved = np.repeat(samples, track.layout.nb_channels).astype(np.float32)
        step = 1024 * track.layout.nb_channels
        for start in range(0, len(interleaved), step):
            frame = av.AudioFrame.from_ndarray(interleaved[None, start : start + step], "flt", layout)
            frame.sample_rate, frame.time_base = rate, Fraction(1, rate)
            frame.pts = start // track.layout.nb_channels
            file.mux(track.encode(frame))
        file.mux(track.encode())
    return target.getvalue()


def read_audio(data):
    """The mean of the channels and its rate, as FFmpeg decodes them."""
    with av.open(io.BytesIO(data), options={"protocol_whitelist": "none"}) as file:
        to_float = av.AudioResampler("flt")
        frames = [frame for raw in file.decode(audio=0) for frame in to_float.resample(raw)]
    planes = [frame.to_ndarray().reshape(frame.samples, -1).mean(axis=1) for frame in frames]
    return np.concatenate(planes), frames[0].sample_rate


def _audio_settings(codec):
    rates = sorted(codec.audio_rates or [8000, 22050, 44100, 48000], key=lambda rate: abs(rate - 16000))
    return [(rate, layout) for rate in {rates[0]: 0, rates[-1]: 0} for layout in ("mono", "stereo")]


def _pairs(kind, container):
    """The encoders that FFmpeg does not know to be unfit for the container."""
    with av.open(io.BytesIO(), "w", format=container) as file:
        if getattr(file, f"default_{kind}_codec") == "none":
            return {}
    return encoders(kind)


def audio_files(container):
    """The name, bytes, and FFmpeg's samples and rate, of each file that gives back about what went in."""
    for name, codec in _pairs("audio", container).items():
        # Of codecs that it has no code for, a transport stream keeps only the bytes, and probing them is slow.
        if container == "mpegts" and not name.startswith(_IN_BROADCASTS):
            continue
        for rate, layout in _audio_settings(codec):
            if found := _round_trip(name, container, io.BytesIO(), rate, layout):
                yield f"{name}.{container}", *found
                if piped := _round_trip(name, container, Pipe(), rate, layout):
                    yield f"{name}-piped.{container}", *piped
                break


def _round_trip(codec, container, target, rate, layout):
    try:
        data = write_audio(codec, container, target, rate, layout)
        samples, found_rate = read_audio(data)
    except (av.FFmpegError, ValueError, IndexError):
        return None
    level = np.std(samples) / np.std(sweep(rate))
    is_alike = abs(len(samples) / found_rate - SECONDS) < 0.3 and 0.7 < level < 1.3
    return (data, samples, found_rate) if is_alike else None


def levels(frames):
    """The number that each frame's brightness stands for."""
    return [round((float(np.mean(frame)) - 30) / 10) for frame in frames]


@cache
def encoded_video(name):
    """A NUT file of `FRAMES` ever brighter frames. It is encoded once, and copied into each container."""
    codec = av.Codec(name, "w")
    formats = [each.name for each in codec.video_formats or ()] or ["yuv420p"]
    layout = next((each for each in ("yuv420p", "yuvj420p", "rgb24") if each in formats), formats[0])
    target = io.BytesIO()
    with av.open(target, "w", format="nut") as file:
        options = {"g": "8", "strict": "experimental", **_QUICK.get(name, {})}
        if name.startswith("mpeg"):
            options |= {"bf": "2", "sc_threshold": "1000000000"}
        if not name.startswith("lib"):
            options["qmax"] = "2"
        track = file.add_stream(name, rate=25, options=options, pix_fmt=layout, thread_count=1)
        track.width, track.height = (176, 144) if name.startswith("h26") else (64, 64)
        for number in range(FRAMES):
            frame = av.VideoFrame.from_ndarray(np.full((64, 64, 3), 30 + 10 * number, np.uint8))
            frame.pts = number
            file.mux(track.encode(frame))
        file.mux(track.encode())
    return target.getvalue()


@cache
def video_encoders():
    found = []
    for name in encoders("video"):
        with suppress(av.FFmpegError, ValueError, IndexError):
            if read_video(encoded_video(name)) == list(range(FRAMES)):
                found.append(name)
    return found


def read_video(data):
    with av.open(io.BytesIO(data), options={"protocol_whitelist": "none"}) as file:
        if file.streams.video[0].codec_context is None:
            return []
        file.streams.video[0].thread_count = 1
        return levels(frame.to_ndarray(width=8, height=8, format="rgb24", threads=1) for frame in file.decode(video=0))


def remux(data, container, target, keep=lambda number, packet: True, options=None):
    """What `ffmpeg -c copy` does, with the packets that `keep` passes. It may change them."""
    with av.open(io.BytesIO(data)) as source, av.open(target, "w", format=container, options=options or {}) as file:
        copies = [file.add_stream_from_template(track, opaque=True) for track in source.streams]
        for copy in copies:
            if copy.type == "video":
                copy.time_base = Fraction(1, 25)
        for number, packet in enumerate(source.demux()):
            if packet.size and keep(number, packet):
                packet.stream = copies[packet.stream_index]
                file.mux(packet)
    return target.getvalue()


def video_files(container):
    """The name and bytes of each file in which FFmpeg finds all the frames."""
    for name in video_encoders():
        for kind in (io.BytesIO, Pipe):
            try:
                data = remux(encoded_video(name), container, kind())
                is_whole = read_video(data) == list(range(FRAMES))
            except (av.FFmpegError, ValueError, IndexError):
                break
            if is_whole:
                yield f"{name}{'-piped' * (kind is Pipe)}.{container}", data
