"""What a gc reports, on disk and in a bucket alike."""

from dataclasses import dataclass, field

from prep.io.paths import AnyPath
from prep.store.gc.holders import Holder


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
