"""`trim_silence` measures frames as librosa does."""

import librosa
import numpy as np
import pytest

from prep.media.audio.silence import frame_power, non_silent_span


@pytest.mark.parametrize("hop", [8, 128, 176, 353, 4000])
@pytest.mark.parametrize("count", [1, 100, 4096, 50_001])
@pytest.mark.parametrize("gain", [0, 1e-5, 1])
def test_frames_and_spans_are_librosas(hop, count, gain):
    swell = np.sin(np.linspace(0.01, 3.1, count)) ** 6
    samples = (np.random.default_rng(count).uniform(-gain, gain, count) * swell).astype(np.float32)
    framing = {"frame_length": 4 * hop, "hop_length": hop}
    expected = librosa.feature.rms(y=samples, **framing)[0] ** 2
    np.testing.assert_array_equal(frame_power(samples, 4 * hop, hop), expected, strict=True)
    for top_db in (3, 20, 40, 60):
        start, stop = librosa.effects.trim(samples, top_db=top_db, **framing)[1]
        assert non_silent_span(samples, top_db, 4 * hop, hop) == (min(start, stop - 1), stop)
