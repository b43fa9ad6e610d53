"""The stage `transcribe`."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, Literal

import numpy as np
import pyarrow as pa
from pydantic import Field

from prep import columns
from prep.pretrained import ModelName, model_digest, model_folder, need_train_extra
from prep.stage import Extracted, Outcome, RowExtractor, Stage, Step
from prep.stages._hearing import fetch_generation_config, hear, spelling_digest
from prep.text.batches import batches, strings

_RATES = (columns.WER, columns.CER, columns.MER)


class Transcribe(RowExtractor):
    """Store what a speech recogniser hears in each row, and how far the transcript is from it."""

    version: ClassVar[int] = 1
    measurements: ClassVar[Mapping[str, pa.DataType]] = {columns.HYPOTHESIS: pa.string()}

    model: ModelName = Field("facebook/wav2vec2-base-960h", description="A CTC or Whisper model's name or folder.")
    language: str | None = Field(None, description="For Whisper, such as `hi`. By default it detects each row's.")
    device: Literal["cpu", "cuda"] = Field("cpu", description="Where each worker runs the model.")
    max_cer: float = Field(0.5, ge=0, description="A row above it is a `transcript_mismatch`.")

    def parts(self) -> Sequence[Step]:
        return self, _Score(max_cer=self.max_cer)

    def inputs(self) -> Sequence[str]:
        return (columns.AUDIO, columns.SAMPLE_RATE)

    @cached_property
    def _files(self) -> tuple[Path, str]:
        need_train_extra("transcribe", "torch", "transformers")
        folder = model_folder(self.model)
        fetch_generation_config(self.model, folder)
        return folder, f"{model_digest(folder)}-{spelling_digest(folder)}"

    def check(self, rows: pa.Table) -> None:
        self.cached_settings()

    def cached_settings(self) -> dict[str, Any]:
        # Not the device: rows that a GPU heard must still be known on a machine that has none.
        return {"model": self._files[1], "language": self.language}

    def extract(self, values: Mapping[str, Any]) -> Extracted:
        heard = hear(values[columns.AUDIO], values[columns.SAMPLE_RATE], *self._files, self.language, self.device)
        return Extracted(None, {columns.HYPOTHESIS: heard})


class _Score(Stage):
    """Apart from the model, so that a new transcript or limit costs only edit distances."""

    needs_final_input: ClassVar[bool] = True

    max_cer: float

    def reads(self) -> Sequence[str]:
        return (columns.HYPOTHESIS,)

    def reads_if_present(self) -> Sequence[str]:
        return (columns.TEXT,)

    def writes(self) -> Sequence[str]:
        return (*_RATES, columns.MISMATCH)

    def run(self, rows: pa.Table) -> Outcome:
        from prep.text.error_rates import character_errors, mixed_errors, normalize, word_errors

        if columns.TEXT not in rows.column_names:
            return Outcome()
        rates, start = np.empty((len(_RATES), len(rows))), 0
        for batch in batches(rows[columns.TEXT]):
            heard = normalize(rows[columns.HYPOTHESIS].slice(start, len(batch)).to_pylist())
            for row, pair in enumerate(zip(normalize(strings(batch)), heard, strict=True), start):
                rates[:, row] = [errors(*pair).rate for errors in (word_errors, character_errors, mixed_errors)]
            start += len(batch)
        unlabelled = np.asarray(rows[columns.TEXT].is_null())
        scores = {name: pa.array(values, mask=unlabelled) for name, values in zip(_RATES, rates, strict=True)}
        return Outcome({**scores, columns.MISMATCH: (rates[1] > self.max_cer) & ~unlabelled})
