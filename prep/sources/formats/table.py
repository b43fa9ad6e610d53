"""CSV, TSV, JSON Lines (NeMo's manifests among them) and JSON arrays."""

from collections.abc import Iterator
from pathlib import Path

from prep.sources.delimited import read_delimited
from prep.sources.json_files import read_json_records
from prep.sources.probe import Probe
from prep.sources.records import Records
from prep.sources.spec import Source

_JSON = (".json", ".jsonl", ".ndjson")
SUFFIXES = (".csv", ".tsv", *_JSON)


def recognises(probe: Probe) -> bool:
    return not probe.is_folder


def read(path: Path, source: Source) -> Iterator[Records]:
    probe = Probe(path, source.encoding)
    if probe.record or probe.suffix in _JSON:
        yield from read_json_records(path, source.encoding)
    elif probe.lines:
        yield from read_delimited(path, source)
