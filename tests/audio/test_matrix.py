"""Whatever FFmpeg writes and reads back, prep reads to the same samples."""

import matrix
import numpy as np
import pytest

from prep.core.errors import Unreadable
from prep.core.spans import Span
from prep.io.files import MediaFile
from prep.media.audio.decode import decode_audio, probe_seconds
from prep.media.audio.waveform import Target


def fault_in(path, expected, rate):
    file, target = MediaFile(str(path)), Target(rate, "float32")
    try:
        whole, part = (
            dict(filter(None, decode_audio(file, {0: span}, target)))[0] for span in (Span(), Span(0.2, 0.4))
        )
        seconds = probe_seconds(file)
    except Unreadable as error:
        return error.detail
    if isinstance(whole, Unreadable) or isinstance(part, Unreadable):
        return f"{whole}, {part}"
    # FFmpeg leaves on some padding that libsndfile cuts.
    least = matrix.SECONDS * rate if "vorbis" in path.name else len(expected)
    if (
        not min(least, len(expected)) - 0.001 * rate <= len(whole.samples) <= len(expected) + 0.001 * rate
        or abs(seconds - len(expected) / rate) > 0.1
    ):
        return f"{len(whole.samples)} samples and {seconds} s in its header, for {len(expected)} at {rate} Hz"
    # libsndfile rounds ADPCM in its own way, and decodes Opus at the rate that was recorded.
    count = min(len(whole.samples), len(expected))
    if np.std(whole.samples[:count] - expected[:count]) > (
        0.004 if "adpcm" in path.name or "opus" in path.name else 1e-4
    ):
        return "other samples"
    inside = whole.samples[round(0.2 * rate) :][: round(0.4 * rate)]
    if whole.source.rate == rate and not np.array_equal(part.samples, inside):
        return "another segment"
    return None


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_every_codec_in_every_container(tmp_path):
    faults = {}
    for container in matrix.containers():
        for name, data, expected, rate in matrix.audio_files(container):
            (tmp_path / name).write_bytes(data)
            faults[name] = fault_in(tmp_path / name, expected, rate)
    assert {"aac.mp4", "libopus-piped.webm", "wmav2.asf", "adpcm_ms.wav", "ac3-piped.avi", "tta.tta"} <= set(faults)
    assert {name: fault for name, fault in faults.items() if fault} == {}
    assert len(faults) > 600
