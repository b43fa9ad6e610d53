"""Letting an extractor learn from training rows before it runs."""

import json
from collections.abc import Callable, Mapping
from typing import ClassVar

import numpy as np
import pyarrow as pa
import xxhash

from prep.core import columns, spill
from prep.core.errors import PrepError
from prep.core.extractors import Extractor, FittedExtractor
from prep.runner.extraction.driver import Extraction
from prep.runner.extraction.tasks import Layout, cache_key
from prep.runner.lineage import Lineage
from prep.store.cache import KEY, Cache, entry_schema
from prep.store.keys import KEY_DTYPE
from prep.store.references import read_array, reference_columns

_LEARNT = "learnt"


class Fits(Extractor):
    """Names the cache index that holds what was learnt, by a key of the settings and the sample's content."""

    version: ClassVar[int] = 1
    measurements: ClassVar[Mapping[str, pa.DataType]] = {_LEARNT: pa.large_binary()}


def fit(
    name: str,
    extractor: FittedExtractor,
    rows: pa.Table,
    cache: Cache,
    run: Callable[..., Extraction],
    lineage: Lineage,
) -> FittedExtractor:
    """Fit an extractor on training rows, or take the fit from the cache. `run` carries out an extractor on rows."""
    sample = extractor.sample(spill.filtered(rows, rows[columns.TRAINING].to_numpy()))
    if sample is None:
        return extractor
    key, index = _key(extractor, sample), cache.index(Fits())
    lineage.needs(cache.index_folder(Fits()).name, np.frombuffer(key, KEY_DTYPE))
    known = index.snapshot().find(np.frombuffer(key, KEY_DTYPE), entry_schema(Fits())).entries[_LEARNT][0]
    if known.is_valid:
        return extractor.fitted(known.as_py())

    features = extractor.features()
    outcome = run(features, sample).outcome
    # Leaving a row out would make the fit depend on a passing fault.
    for rejection in outcome.rejections:
        detail, first = rejection.detail, rejection.mask.to_pylist().index(True)
        raise PrepError(f"{name} cannot be fitted. {detail(first) if callable(detail) else detail}")
    references = outcome.columns[features.payload_column() or ""].to_pylist()
    learnt = extractor.fit([read_array(reference, cache.packs) for reference in references])
    index.add(pa.Table.from_pylist([{KEY: key, _LEARNT: learnt}], entry_schema(Fits())))
    return extractor.fitted(learnt)


def _key(extractor: FittedExtractor, sample: pa.Table) -> bytes:
    kind, features = type(extractor), extractor.features()
    identity = [kind.__module__, kind.__name__, extractor.version, features.version, extractor.cached_settings()]
    identity += [*extractor.own_code, *features.own_code]
    key = xxhash.xxh3_128(json.dumps(identity, sort_keys=True).encode())
    payload_inputs = reference_columns(sample.schema)
    for request in Layout.of(features, sample).requests(sample):
        key.update(cache_key(b"", request, payload_inputs))
    return key.digest()
