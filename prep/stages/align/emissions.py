"""The first half of `align`: a CTC model's output for each recording, which no text or limit changes."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import PrivateAttr

from prep.core import columns
from prep.core.digests import content_digest
from prep.core.errors import PrepError
from prep.core.extractors import Extracted, Request, Resources, Results, Variation
from prep.core.steps import Step
from prep.io.files import MediaFile
from prep.models.asr import tokenizer_digest
from prep.models.batching import model_resources
from prep.models.defaults import ENGLISH_CTC
from prep.models.languages import ModelLanguages
from prep.models.pretrained import check_unchanged, model_digest, model_folder
from prep.stages.align.search import EMISSIONS, HAS_TEXT
from prep.stages.common.recordings import RecordingExtractor
from prep.stages.common.tables import column_or_nulls
from prep.text.languages.sample import LanguageSample

if TYPE_CHECKING:
    from prep.models.ctc_emissions import CtcModel, EmissionStream

_SAMPLED_CHARACTERS = 4000


class _Chosen(NamedTuple):
    folder: Path
    digest: str
    adapter: str | None
    other_digests: str


class ComputeEmissions(RecordingExtractor):
    """Run a CTC model over each recording that has a text."""

    version: ClassVar[int] = 1
    whole_files: ClassVar[bool] = True
    measurements: ClassVar[Mapping[str, pa.DataType]] = {columns.RECORDING_SECONDS: pa.float64()}
    # Whatever the options say, since cached rows may come from a run with others.
    varies_with: ClassVar[Sequence[Variation]] = ("batch", "device")

    model: str | None
    language: str | None
    device: str
    batch_size: int | None
    book: Callable[[], str | None] | None

    _chosen: _Chosen = PrivateAttr()

    @property
    def resources(self) -> Resources:  # type: ignore[override]
        return model_resources(self.device, self.batch_size)

    @property
    def rate(self) -> int:
        return self._model.rate

    def inputs(self) -> Sequence[str]:
        return (HAS_TEXT,)

    def payload_column(self) -> str:
        return EMISSIONS

    def adapted(self, rows: pa.Table, earlier: Sequence[Step]) -> Self:
        sample = self._sample(rows.filter(rows[HAS_TEXT]))
        if self.model is None and (cause := sample.not_english({})):
            raise PrepError(
                f"align's default model knows only English, and {cause}. Name a CTC model with `model`. "
                "facebook/mms-1b-all knows over 1,000 languages, but is for non-commercial use."
            )
        name = self.model or ENGLISH_CTC
        known = ModelLanguages(name, model_folder(name, weights=False) if self.model else model_folder(name))
        if known.generates:
            raise PrepError(
                f"align needs a CTC model, such as {ENGLISH_CTC}, and {name} is a sequence-to-sequence one."
            )
        folder, adapter = model_folder(name) if self.model else known.folder, known.one_adapter(sample)
        others = tokenizer_digest(folder) + (content_digest([known.adapter(adapter)]) if adapter else "")
        ready = self.model_copy(update={"book": None})
        ready._chosen = _Chosen(folder, model_digest(folder), adapter, others)
        return ready

    def _sample(self, rows: pa.Table) -> LanguageSample:
        """The rows' languages, and the start of their texts."""
        book = self.book and self.book()
        given = {columns.TEXT: book and book[:_SAMPLED_CHARACTERS], columns.LANG: self.language}
        sample = {}
        for name, default in given.items():
            values = pc.utf8_slice_codeunits(column_or_nulls(rows, name, pa.string()), 0, _SAMPLED_CHARACTERS)
            sample[name] = pc.fill_null(values, pa.scalar(default, pa.string()))
        return LanguageSample(pa.table(sample))

    def cached_settings(self) -> dict[str, Any]:
        _, digest, adapter, others = self._chosen
        return {**super().cached_settings(), "model": f"{digest}-{others}", "adapter": adapter}

    @cached_property
    def _model(self) -> "CtcModel":
        """Not loaded in `setup`, since a worker may only have to hash a file to find it cached."""
        from prep.models.ctc_emissions import CtcModel

        model = CtcModel(self._chosen.folder, self.device, self._chosen.adapter)
        check_unchanged(self._chosen.folder, self._chosen.digest)
        return model

    def extract(self, file: MediaFile, requests: Sequence[Request]) -> Results:
        wanted = [position for position, request in enumerate(requests) if request.values[HAS_TEXT]]
        yield from ((position, Extracted(None)) for position, each in enumerate(requests) if not each.values[HAS_TEXT])
        for position, result in super().extract(file, [requests[at] for at in wanted]) if wanted else ():
            yield wanted[position], result

    def consumer(self) -> "_Consumer":
        from prep.models.ctc_emissions import EmissionStream

        return _Consumer(EmissionStream(self._model, self.resources.batch_rows))


@dataclass(frozen=True)
class _Consumer:
    stream: "EmissionStream"

    def add(self, samples: np.ndarray) -> None:
        self.stream.add(samples)

    def finish(self) -> Extracted:
        emissions = self.stream.finish()
        return Extracted(emissions.to_array(), {columns.RECORDING_SECONDS: emissions.seconds})
