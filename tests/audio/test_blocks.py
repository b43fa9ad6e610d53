"""An extractor that reads a recording in blocks gets the samples that load_audio gives."""

import numpy as np
import pytest
import soundfile

from prep.core.errors import Unreadable
from prep.core.extractors import Extracted, Request
from prep.core.spans import Span
from prep.io.files import MediaFile
from prep.stages.common.recordings import RecordingExtractor
from prep.stages.load_audio import LoadAudio


class Gather(list):
    add = list.append

    def finish(self):
        return Extracted(np.concatenate(self), {"largest": max(map(len, self))})


class Samples(RecordingExtractor):
    version = 1

    def consumer(self):
        return Gather()


def extracted(extractor, path, span=Span(), **request):  # noqa: B008
    return dict(extractor.extract(MediaFile(str(path)), [Request(span, {}, **request)]))[0]


def tone(seconds, rate):
    time = np.arange(int(seconds * rate)) / rate
    return 0.4 * np.sin(2 * np.pi * (200 + 20 * time) * time)


@pytest.mark.parametrize("span", [Span(), Span(0.731, 1.5)])
@pytest.mark.parametrize(
    ("name", "rate", "gains", "subtype", "options"),
    [
        ("a.flac", 16000, [1], None, {}),
        ("a.mp3", 44100, [1, 0.5], None, {}),
        ("a.ogg", 48000, [1], "OPUS", {}),
        ("second_channel.wav", 8000, [0.1, 1], None, {"channel": 1}),
        ("cancelling.wav", 22050, [1, -1], None, {}),
        ("too_loud.wav", 16000, [3000], "FLOAT", {}),
    ],
)
def test_blocks_hold_the_samples_that_load_audio_gives(tmp_path, name, rate, gains, subtype, options, span):
    soundfile.write(tmp_path / name, np.outer(tone(3, rate), gains), rate, subtype)
    loader = LoadAudio(dtype="float32", **options)
    found = extracted(Samples().among([loader]), tmp_path / name, span).payload
    np.testing.assert_allclose(found, extracted(loader, tmp_path / name, span).payload, atol=1e-6)


def test_a_long_recording_comes_in_pieces_with_a_heartbeat_for_each(tmp_path):
    soundfile.write(tmp_path / "a.wav", np.zeros(200 * 16000, np.int16), 16000)
    beats = []
    found = extracted(Samples(), tmp_path / "a.wav", heartbeat=lambda: beats.append(1))
    assert (len(found.payload), found.measurements["largest"], len(beats)) == (200 * 16000, 1 << 20, 4)


def test_a_span_past_the_end_is_rejected(tmp_path):
    soundfile.write(tmp_path / "a.wav", tone(1, 16000), 16000)
    found = extracted(Samples(), tmp_path / "a.wav", Span(0.5, 2))
    assert isinstance(found, Unreadable)
    assert found.reason == "past_end"


def test_the_channel_is_in_the_cache_key_and_the_stored_form_is_not():
    plain, left, flac = (Samples().among([LoadAudio(**each)]) for each in ({}, {"channel": 0}, {"dtype": "flac"}))
    assert plain.cached_settings() == flac.cached_settings() != left.cached_settings()
