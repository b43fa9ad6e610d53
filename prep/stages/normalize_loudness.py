"""The `normalize_loudness` stage."""

import importlib
import math
from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import Field

from prep.core import columns
from prep.core.errors import PrepError
from prep.core.extractors import Extracted
from prep.core.steps import Outcome
from prep.stages.common.audio import AudioRewriter
from prep.stages.common.notes import note

LOUDNESS = "audio.source_lufs"
GAIN = "audio.loudness_gain_db"
_NEAR_GATE = -55  # LUFS
_DITHER = 2 / 32768


class NormalizeLoudness(AudioRewriter):
    """Bring each row to one loudness by ITU-R BS.1770, with a single gain that never clips."""

    version: ClassVar[int] = 4
    measurements: ClassVar[Mapping[str, pa.DataType]] = {LOUDNESS: pa.float64(), GAIN: pa.float64()}

    lufs: float = Field(-23.0, ge=-60, le=0, description="The integrated loudness to reach.")
    max_peak_db: float = Field(-1.0, ge=-60, le=0, description="No sample passes this, even if a row stays quieter.")

    def setup(self) -> None:
        importlib.import_module("prep.media.audio.loudness")

    def extract(self, values: Mapping[str, Any]) -> Extracted:
        from prep.media.audio.loudness import LOWEST_RATE, integrated_loudness

        samples, rate = values[columns.AUDIO], values[columns.SAMPLE_RATE]
        if rate < LOWEST_RATE:
            raise PrepError(f"normalize_loudness needs a sample rate of at least {LOWEST_RATE} Hz, not {rate}.")
        loudness, gain = integrated_loudness(samples, rate), 0.0
        peak = float(max(samples.max(), -samples.min()))
        if (loudness is None or loudness < _NEAR_GATE) and peak > _DITHER:
            # The standard ignores all under -70 LUFS, where a quiet recording still has speech.
            raised = integrated_loudness(samples / np.float32(peak), rate)
            loudness = None if raised is None else raised + 20 * math.log10(peak)
        if loudness is not None:
            gain = min(self.lufs - loudness, self.max_peak_db - 20 * math.log10(peak))
        return self.rewritten(values, samples * np.float32(10 ** (gain / 20)), {LOUDNESS: loudness, GAIN: gain})

    def conclude(self, rows: pa.Table) -> Outcome:
        is_short = pc.less(pc.add(rows[LOUDNESS], rows[GAIN]), self.lufs - 0.1)
        held_back = f"stay quieter than {self.lufs:g} LUFS, to keep their peaks under {self.max_peak_db:g} dB"
        silent = "are too quiet to measure and keep their level"
        return Outcome(notes=note(rows, is_short, held_back) + note(rows, rows[LOUDNESS].is_null(), silent))
