"""FLAC through miniaudio, at twice the speed of libsndfile.

It skips a damaged frame without a word, so it is only used on whole files, where the count gives that away.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

# miniaudio's Python wrappers copy each block twice, drop the header's sample count, and import urllib and ssl.
from _miniaudio import ffi, lib

from prep.core.errors import Unreadable
from prep.io.files import MediaFile
from prep.media.audio.stream import BLOCK_FRAMES, AudioStream, Blocks, Understated, check_length


@contextmanager
def open_flac(file: MediaFile) -> Iterator[AudioStream]:
    if file.data is None:
        flac = lib.ma_dr_flac_open_file(os.fsencode(file.disk_path or ""), ffi.NULL)
    else:
        flac = lib.ma_dr_flac_open_memory(file.data, len(file.data), ffi.NULL)
    if not flac:
        raise Unreadable("undecodable", "its FLAC header is damaged")

    def read_all() -> Blocks:
        if flac.bitsPerSample <= 16:
            read, dtype, c_type = lib.ma_dr_flac_read_pcm_frames_s16, "int16", "ma_dr_flac_int16[]"
        else:
            read, dtype, c_type = lib.ma_dr_flac_read_pcm_frames_f32, "float32", "float[]"
        done, stated = 0, flac.totalPCMFrameCount
        while done < stated:
            block = np.empty((min(BLOCK_FRAMES, stated - done), flac.channels), dtype)
            count = read(flac, len(block), ffi.from_buffer(c_type, block))
            if count == 0:
                break
            done += count
            yield block[:count]
        check_length(done, stated, flac.sampleRate)
        if lib.ma_dr_flac_read_pcm_frames_s16(flac, 1, ffi.new("ma_dr_flac_int16[]", flac.channels)):
            raise Understated

    try:
        if flac.sampleRate == 0:
            raise Unreadable("undecodable", "its header gives a sample rate of 0")
        yield AudioStream(flac.sampleRate, flac.channels, "flac", "integer", flac.totalPCMFrameCount, read_all)
    finally:
        lib.ma_dr_flac_close(flac)
