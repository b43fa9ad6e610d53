"""The floor of a cold run: the fastest decoders known, and nothing else.

    python benchmarks/bare_codecs.py CORPUS OUT WORKERS

Audio files are decoded, resampled and written end to end. Frames, and the audio of videos, are only decoded. Nothing
is checked, measured, hashed, scaled or synced, and segments are not cut apart.
"""

import json
import multiprocessing
import os
import sys
from pathlib import Path

os.environ["OPENBLAS_NUM_THREADS"] = "1"

import numpy as np

RATE, BLOCK = 16000, 1 << 18


def flac_blocks(path: Path):
    from _miniaudio import ffi, lib

    data, block = path.read_bytes(), np.empty(BLOCK, np.int16)
    flac = lib.ma_dr_flac_open_memory(data, len(data), ffi.NULL)
    while count := lib.ma_dr_flac_read_pcm_frames_s16(flac, BLOCK, ffi.from_buffer("ma_dr_flac_int16[]", block)):
        yield block[:count], flac.sampleRate
    lib.ma_dr_flac_close(flac)


def sndfile_blocks(path: Path):
    import soundfile

    with soundfile.SoundFile(path) as reader:
        # Or it would seek after reading, which is slow in an MP3.
        reader.seekable = lambda: False
        yield reader.read(reader.frames, "float32" if path.suffix == ".mp3" else "int16"), reader.samplerate


def decode_audio(path: Path) -> None:
    import soxr

    with open(out / str(os.getpid()), "ab") as file:
        for samples, rate in flac_blocks(path) if path.suffix == ".flac" else sndfile_blocks(path):
            if rate != RATE:
                is_float = samples.dtype == np.float32
                samples = soxr.resample(samples.astype(np.float32, copy=False), rate, RATE)
                samples = (samples * 32767 if is_float else samples).astype(np.int16)
            file.write(samples)


def decode(path: Path) -> None:
    if path.is_dir():
        import simplejpeg

        for image in path.iterdir():
            simplejpeg.decode_jpeg(image.read_bytes(), "gray", min_width=32, min_height=32)
    elif path.suffix == ".mp4":
        import av

        # With no decoder allowed while opening, FFmpeg decodes nothing twice.
        with av.open(path, format="mov", container_options={"codec_whitelist": "none"}) as clip:
            for stream in clip.streams:
                stream.codec_context.options, stream.codec_context.thread_count = {}, 1
            if not sum(isinstance(frame, av.VideoFrame) for frame in clip.decode()):
                raise RuntimeError(f"{path} gave no frames.")
    else:
        decode_audio(path)


if __name__ == "__main__":
    corpus, out = map(Path, sys.argv[1:3])
    rows = map(json.loads, (corpus / "manifest.jsonl").read_text().splitlines())
    paths = {corpus / value for row in rows for key, value in row.items() if key.endswith("_filepath")}
    out.mkdir()
    with multiprocessing.get_context("fork").Pool(int(sys.argv[3])) as pool:
        pool.map(decode, sorted(paths), chunksize=1 + len(paths) // 200)
