"""What a gc reports, on disk and in a bucket alike."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field

import pyarrow as pa

from prep.core.errors import PrepError
from prep.io.paths import AnyPath
from prep.store.gc.holders import Holder

RowSearch = Callable[[Iterable[tuple[str, str, pa.Table]]], list[Holder]]
"""`holders.holding`, with the ids and speakers that were asked about."""

ReadSplits = Callable[[], Mapping[str, pa.Table]]
"""Reads a version's rows, by split."""


def label_of(folder: AnyPath) -> str:
    """NAME@ID for a version's folder."""
    return f"{folder.parent.name}@{folder.name}"


@dataclass
class GcResult:
    """Its fields are the keys of `prep gc --json`."""

    deleted: list[str] = field(default_factory=list)
    """Versions, as NAME@ID."""
    dropped_packs: int = 0
    compacted_packs: int = 0
    freed_bytes: int = 0
    notes: list[str] = field(default_factory=list)
    holding: list[Holder] | None = None
    """The kept versions that hold the rows that were asked about, if any were."""

    def note_not_erased(self, cause: object) -> None:
        self.notes.append(f"Not erased: {cause}")

    def note_pinned(self, cause: object) -> None:
        """Note a version that gc cannot rewrite, and whose packs therefore stay whole."""
        self.notes.append(f"Left as it is, with all that its packs hold: {cause}")

    def find_holders(self, search: RowSearch, kept: Mapping[AnyPath, ReadSplits], damage: type[PrepError]) -> None:
        """Search the kept versions, which are given by folder. One whose reader raises `damage` gets a note."""

        def splits() -> Iterator[tuple[str, str, pa.Table]]:
            for folder, read in kept.items():
                try:
                    tables = read()
                except damage as error:
                    self.notes.append(f"{label_of(folder)} could not be searched, and may hold those rows: {error}")
                else:
                    yield from ((label_of(folder), split, rows) for split, rows in tables.items())

        self.holding = search(splits())
