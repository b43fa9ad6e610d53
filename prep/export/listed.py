"""The exports that a pipeline file lists under `exports:`."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator, ConfigDict, Field

from prep.config.pipeline import FolderName, Pipeline
from prep.core import columns
from prep.core.errors import PrepError, suggest
from prep.core.settings import Settings, as_list
from prep.export import FORMATS, format_class
from prep.export.base import Format
from prep.export.writing import Export, check_needs, destination_at, write_export
from prep.guard.readers import check_not_read, places_in
from prep.io.paths import AnyPath, PipelinePlace, within
from prep.store.versions import Version


class Target(Settings):
    """The keys that every entry under `exports:` has. The others are the format's options."""

    model_config = ConfigDict(extra="ignore")

    format: str = Field("hf", description="The toolkit to write for.")
    path: PipelinePlace = Field(description="A folder, on this machine or in a bucket.")
    splits: Annotated[tuple[FolderName, ...], BeforeValidator(as_list)] = Field((), description="By default all.")


@dataclass(frozen=True)
class ListedExport:
    """One validated entry under `exports:`."""

    name: str
    chosen: Format
    path: AnyPath
    splits: Sequence[str]
    place: str

    def write(self, version: Version, workers: int | None) -> Export:
        with _at(self.place, f" The version itself is published, as {version.label}."):
            return write_export(version, self.path, self.name, self.chosen, self.splits, workers)


@contextmanager
def _at(place: str, ending: str = "") -> Iterator[None]:
    try:
        yield
    except PrepError as error:
        raise PrepError(f"{place}: {error}{ending}") from None
    except OSError as error:
        raise PrepError(f"{place}: {error.filename or 'the export'}: {error.strerror or error}.{ending}") from None


def read_exports(pipeline: Pipeline, store: Path) -> list[ListedExport]:
    """Read the pipeline's exports, and check all that can be checked before any work."""
    # Only stages make these. Whether the manifests give the others is not known yet.
    made = {name for entry in pipeline.entries for part in entry.step.parts() for name in part.writes()}
    exports: list[ListedExport] = []
    for position, given in enumerate(pipeline.settings.exports):
        listed = _read_item(pipeline, position, given)
        with _at(listed.place):
            missing = {columns.AUDIO, columns.VIDEO} - made
            check_needs(listed.name, listed.chosen, set(listed.chosen.needs) - missing)
            if within(store.resolve(), listed.path):
                raise PrepError(f"{listed.path} holds the store. Give the export a folder of its own.")
            for other in exports:
                if within(listed.path, other.path) or within(other.path, listed.path):
                    raise PrepError(f"{listed.path} overlaps the export at {other.place}. Give each its own folder.")
            destination_at(listed.path).check_free([store])
            reads = {f"{place}, which this pipeline reads": place for place in places_in(pipeline.resolved())}
            check_not_read(listed.path, reads, "folder")
        exports.append(listed)
    return exports


def _read_item(pipeline: Pipeline, position: int, given: Any) -> ListedExport:
    document, keys = pipeline.document, ("exports", position)
    if not isinstance(given, dict) or "path" not in given:
        raise document.error(keys, "an export needs a `path:`, as in `- {format: hf, path: exports/hf}`.")
    item = document.validate(Target, given, keys)
    if item.format not in FORMATS:
        cause = f"unknown format '{item.format}'. {suggest(item.format, FORMATS.names())}"
        raise document.error([*keys, "format"], cause)
    for split in item.splits:
        if split not in pipeline.settings.splits:
            cause = f"there is no split '{split}'. {suggest(split, pipeline.settings.splits)}"
            raise document.error([*keys, "splits"], cause)
    with _at(document.place([*keys, "format"])):
        kind = format_class(item.format)
    options = {key: value for key, value in given.items() if key not in Target.model_fields}
    for key in options:
        if key not in kind.model_fields:
            hint = suggest(str(key), [*kind.model_fields, *Target.model_fields])
            raise document.error([*keys, key], f"the format {item.format} has no option '{key}'. {hint}")
    chosen = document.validate(kind, options, keys)
    return ListedExport(item.format, chosen, item.path.resolve(), item.splits, document.place(keys))
