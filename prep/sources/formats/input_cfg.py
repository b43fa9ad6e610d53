"""NeMo's input_cfg YAML, alone or in a training config."""

from collections.abc import Iterator

import pyarrow as pa

from prep.core import columns
from prep.io.paths import AnyPath
from prep.sources.discovery.probe import Probe
from prep.sources.reading import manifests
from prep.sources.records import Records
from prep.sources.spec import Source

SUFFIXES = (".yaml", ".yml")


def recognises(probe: Probe) -> bool:
    return probe.suffix in SUFFIXES


def splits(probe: Probe) -> list[str]:
    from prep.sources.toolkits.nemo_input_cfg import config_splits, read_config

    return list(config_splits(read_config(probe.path)))


def _leaf_records(parts: list[Source], outer: Source) -> Iterator[Records]:
    for part in parts:
        given = {name: getattr(part, name) for name in ("path", "format", "tars")}
        for manifest in manifests(outer.model_copy(update={**given, "split": None})):
            for records in manifest.records():
                records.tags, records.roles = part.tags, {**records.roles, **part.columns}
                yield records


def read(path: AnyPath, source: Source) -> Iterator[Records]:
    from prep.sources.toolkits.nemo_input_cfg import read_input_cfg

    leaves = [(leaf.weight, leaf.sources()) for leaf in read_input_cfg(path, source.split)]
    for number, (weight, parts) in enumerate(leaves):
        if weight is None:
            yield from _leaf_records(parts, source)
            continue
        batches = list(_leaf_records(parts, source))
        rows = sum(map(len, batches))
        for records in batches:
            records.details[columns.WEIGHT] = pa.repeat(weight / rows, len(records))
            records.details[columns.MIX] = pa.repeat(pa.scalar(number, pa.int32()), len(records))
            records.details[columns.MIX_WEIGHT] = pa.repeat(float(weight), len(records))
            yield records
