"""Finding the sources of a pipeline that are no manifests, and giving each its reader."""

import os
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from prep.config.document import Document
from prep.config.readers.tables import TableReader
from prep.config.recognition import holds_versions, kind_of
from prep.core.errors import PrepError
from prep.sources.spec import Source
from prep.store.locking import reading_in
from prep.store.refs import Refs

if TYPE_CHECKING:
    from prep.config.pipeline import PipelineSettings

Named = dict[str, str]
"""For each name that may come to stand for another version, such as a tag: the id that it stood for."""


def _each_source(settings: "PipelineSettings", change: Callable[[str, Source], Source]) -> "PipelineSettings":
    splits = {
        name: split.model_copy(update={"sources": tuple(change(name, source) for source in split.sources)})
        for name, split in settings.splits.items()
    }
    return settings.model_copy(update={"splits": splits})


def with_readers(
    settings: "PipelineSettings", document: Document, store: Path, written: Collection[str]
) -> tuple["PipelineSettings", Named]:
    """Give a reader to each source that is a table or a version. Stages write the columns `written`.

    The path of a source that names a version becomes that version's folder.
    """
    named: Named = {}

    def find(split: str, source: Source) -> Source:
        path = Path(source.path)
        if path.name in document.tables:
            return source.read_by(TableReader(document.tables[path.name], path.name[1:-1], written))
        # Only YAML can be a pipeline here: JSON with the key `splits` is more often a corpus's.
        if source.format or (os.path.isfile(path) and path.suffix.lower() not in (".yaml", ".yml")):
            return source
        if (kind := kind_of(source.path)) != "version" and not (kind == "pipeline" and os.path.isfile(path)):
            return source
        from prep.config.locate import find_version, pipeline_in
        from prep.config.readers.versions import VersionReader

        try:
            file = pipeline_in(path)
            if not (file or path.exists()) and path.parent == document.folder and not holds_versions(path.parent):
                path = store / path.name
            is_own = file.resolve() == document.path.resolve() if file else path == store / f"{settings.name}@latest"
            if is_own and path.name.partition("@")[2] in ("", "latest"):
                raise PrepError("a pipeline that read its own latest version would never settle. Name an id or a tag.")
            version = find_version(path, must_be_current=True)
        except PrepError as error:
            raise document.error(["splits", split], str(error)) from None
        except OSError as error:
            raise document.error(["splits", split], f"{path}: {error.strerror}.") from None
        if not path.is_dir():
            named[str(path)] = version.id
        return source.read_by(VersionReader(version, split, written), path=str(version.path))

    return _each_source(settings, find), named


@contextmanager
def holding_sources(settings: "PipelineSettings") -> Iterator[None]:
    """Keep gc out of the stores whose versions are sources, since their rows are read from where they lie now."""
    readers = (source.reader for split in settings.splits.values() for source in split.sources)
    folders = {version.path for reader in readers if (version := getattr(reader, "version", None))}
    with ExitStack() as stack:
        for refs in filter(None, map(Refs.holding, folders)):
            stack.enter_context(reading_in(refs.store))
        yield


def with_scratch(settings: "PipelineSettings", scratch: Path) -> "PipelineSettings":
    """Give tables in memory the folder that they are copied to."""

    def give(_: str, source: Source) -> Source:
        reader = source.reader
        return source.read_by(replace(reader, scratch=scratch)) if isinstance(reader, TableReader) else source

    return _each_source(settings, give)
