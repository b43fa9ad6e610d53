"""Carrying out a plan's extractors with one cache, and counting what the cache could not answer."""

from collections import Counter
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from prep.core import columns, spill
from prep.core.extractors import Extractor, FileExtractor, FittedExtractor, RowExtractor
from prep.core.steps import Outcome
from prep.executors import Executor
from prep.runner.extraction.driver import Extraction, extract
from prep.runner.extraction.fitting import fit
from prep.runner.lineage import Lineage
from prep.store.cache import Cache


@dataclass
class CachedExtraction:
    cache: Cache
    executor: Executor
    hang_seconds: float
    lineage: Lineage = field(default_factory=Lineage)
    computed: dict[str, int] = field(default_factory=dict)
    """For each stage, the rows that the cache could not answer."""
    decoded: dict[str, int] = field(default_factory=lambda: {"audio": 0, "video": 0})
    varies_with: dict[str, list[str]] = field(default_factory=dict)
    """For each stage whose last bits may depend on its batches or its device, which."""
    engines: dict[str, dict[str, str]] = field(default_factory=dict)
    """For each built-in stage with a choice of what runs its model, the `name` and `precision` that it chose."""
    _totals: Counter[tuple[str, type, str]] = field(default_factory=Counter)

    def __call__(self, name: str, extractor: Extractor, rows: pa.Table) -> tuple[Extractor, Outcome]:
        """Fit the extractor if it needs that, and run it. Returns it as it ran, with its outcome."""
        label = f"{name}, {extractor.progress_label}" if extractor.progress_label else name
        run = partial(extract, label, cache=self.cache, executor=self.executor, hang_seconds=self.hang_seconds)
        if isinstance(extractor, FittedExtractor):
            extractor = fit(name, extractor, rows, self.cache, run, self.lineage)
        if isinstance(extractor, RowExtractor) and (mask := extractor.sampled_rows(rows)) is not None:
            outcome = self._sample(label, extractor, rows, mask)
            while (wider := extractor.wider_sample(rows, outcome.columns)) is not None and (wider & ~mask).any():
                mask = mask | wider
                outcome = self._sample(label, extractor, rows, mask)
            return extractor, outcome
        extraction = run(extractor, rows)
        self._trace(extractor, extraction)
        # A loader that runs again has new rows, which add up. Other extractors of a stage or medium see the same ones.
        same = name, type(extractor), repr(extractor.cached_settings())
        self._totals[same] += extraction.computed
        self.computed[name] = max(self.computed.get(name, 0), self._totals[same])
        if extractor.variations:
            self.varies_with[name] = sorted({*self.varies_with.get(name, ()), *extractor.variations})
        if not extractor.source_digests and (engine := extractor.cached_settings().get("engine")):
            self.engines[name] = engine
        outcome = extraction.outcome
        if isinstance(extractor, FileExtractor):
            self.decoded[extractor.media] = max(self.decoded[extractor.media], self._totals[same])
            files = rows[columns.AUDIO_FILE if extractor.media == "audio" else columns.VIDEO_FILE]
            outcome = replace(outcome, rejections=[replace(each, file=files) for each in outcome.rejections])
        return extractor, outcome

    def _sample(self, label: str, extractor: RowExtractor, rows: pa.Table, mask: np.ndarray) -> Outcome:
        sample = spill.filtered(rows.select(list(extractor.inputs())), mask)
        sampled = extract(label, extractor, sample, self.cache, self.executor, self.hang_seconds)
        keys, places = np.zeros(len(rows), sampled.keys.dtype), pa.array(np.cumsum(mask) - 1, mask=~mask)
        keys[mask] = sampled.keys
        self._trace(extractor, Extraction(Outcome(), 0, keys))
        notes = [f"{label}: could not measure some rows: {each.reason}." for each in sampled.outcome.rejections]
        return Outcome({column: values.take(places) for column, values in sampled.outcome.columns.items()}, notes=notes)

    def _trace(self, extractor: Extractor, extraction: Extraction) -> None:
        index = self.cache.index_folder(extractor).name
        self.lineage.extracted(index, extraction.keys, extractor, self.cache.scratch)
        for rejection in extraction.outcome.rejections:
            self.lineage.needs(index, extraction.keys[pc.indices_nonzero(rejection.mask).to_numpy()])
