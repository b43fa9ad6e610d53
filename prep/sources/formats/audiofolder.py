"""A folder with one manifest in it, such as the metadata.csv of a Hugging Face audiofolder."""

from collections.abc import Iterator

from prep.core.errors import PrepError
from prep.io.outputs import is_output_file
from prep.io.paths import AnyPath
from prep.sources.discovery.manifests import is_keyed_table
from prep.sources.discovery.probe import Probe
from prep.sources.reading import manifests
from prep.sources.records import Records
from prep.sources.spec import Source
from prep.sources.tabular.text_files import find_file

_STEMS = ("metadata", "manifest")
_SUFFIXES = ("csv", "tsv", "jsonl", "json", "parquet")


def _listings(probe: Probe) -> list[AnyPath]:
    stems = {name.partition(".")[0].lower() for name in probe.entries}
    files = (find_file(probe.path, f"{stem}.{suffix}") for stem in _STEMS if stem in stems for suffix in _SUFFIXES)
    # A metadata.json is as often a description of the corpus.
    return [file for file in files if file and file.name != "metadata.json" and not is_output_file(file)]


def recognises(probe: Probe) -> bool:
    return any(
        file.suffix == ".parquet" or not is_keyed_table(Probe(file, probe.encoding)) for file in _listings(probe)
    )


def read(path: AnyPath, source: Source) -> Iterator[Records]:
    listings = _listings(Probe(path)) if path.is_dir() else [path]
    if len(listings) != 1:
        found = ", ".join(file.name for file in listings) or "none"
        raise PrepError(f"{path}: expected one metadata or manifest file and found {found}. Name one as the source.")
    for manifest in manifests(source.model_copy(update={"path": str(listings[0]), "format": None})):
        yield from manifest.records()
