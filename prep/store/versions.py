"""Finding and reading published versions."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from prep.errors import PrepError, suggest
from prep.store import references
from prep.store.disk import has_size, map_table

FORMAT = 1
MANIFEST = "version.json"
REJECTED = "rejected.jsonl"
SPLITS = "splits"
PACKS = "packs"
INDEX = "data-00000-of-00001.arrow"
LATEST = "latest"
PREVIEW_SUFFIX = ".preview"


@dataclass(frozen=True)
class Version:
    path: Path
    info: Mapping[str, Any]
    """The content of version.json."""

    @classmethod
    def open(cls, path: Path) -> "Version":
        path = path.resolve()
        try:
            info = json.loads((path / MANIFEST).read_bytes())
            number = info["format"]
        except FileNotFoundError:
            raise PrepError(f"{path} is not a version: it has no {MANIFEST}.") from None
        except (ValueError, KeyError, TypeError):
            raise PrepError(f"{path / MANIFEST} is damaged. Run the pipeline again to rebuild it.") from None
        if number != FORMAT:
            raise PrepError(f"{path} has format {number}, and this prep reads up to format {FORMAT}. Upgrade prep.")
        return cls(path, info)

    def __fspath__(self) -> str:
        return str(self.path)

    @property
    def id(self) -> str:
        return self.info["id"]

    @property
    def name(self) -> str:
        return self.info["name"]

    @property
    def splits(self) -> Mapping[str, Mapping[str, Any]]:
        """For each split: `training`, `read`, `kept`, `rejected`, `seconds` and `reasons`."""
        return self.info["splits"]

    @property
    def sample_rate(self) -> int | None:
        return self.info["sample_rate"]

    def index_path(self, split: str) -> Path:
        if split not in self.splits:
            raise PrepError(f"{self.name}@{self.id} has no split '{split}'. {suggest(split, self.splits)}")
        return self.path / SPLITS / split / INDEX

    def rows(self, split: str) -> pa.Table:
        """The kept rows with their details, memory-mapped. Payload columns hold references."""
        return map_table(self.index_path(split))

    def read(self, reference: Mapping[str, Any]) -> np.ndarray:
        return references.read_array(reference, self.path / PACKS)

    def read_stored(self, reference: Mapping[str, Any]) -> np.ndarray:
        return references.read_stored(reference, self.path / PACKS)

    def missing_files(self) -> list[str]:
        """Files that are gone or have another size, as after a copy that did not finish."""
        return [name for name, size in self.info["files"].items() if not has_size(self.path / name, size)]

    def check_whole(self) -> None:
        if missing := self.missing_files():
            raise PrepError(
                f"{self.path} is incomplete: {len(missing)} file(s) are missing or cut short, such as {missing[0]}. "
                "Copy it again, or run its pipeline to rebuild it."
            )


class Shelf:
    """The versions of one pipeline name in a store."""

    def __init__(self, store: Path, name: str) -> None:
        self.store = store
        self.name = name
        self.folder = store / "versions" / name

    def ids(self) -> list[str]:
        return sorted(path.parent.name for path in self.folder.glob(f"*/{MANIFEST}"))

    def latest_id(self) -> str | None:
        pointer = self.folder / LATEST
        return pointer.read_text().strip() if pointer.is_file() else None

    def is_preview(self, version_id: str) -> bool:
        return (self.folder / (version_id + PREVIEW_SUFFIX)).exists()

    def find(self, wanted: str) -> Version:
        """`latest`, an id, or the start of one."""
        if not self.folder.is_dir():
            names = [shelf.name for shelf in shelves(self.store)]
            hint = suggest(self.name, names) if names else "Build one with `prep run`, or name another store."
            raise PrepError(f"The store {self.store} has no version of '{self.name}'. {hint}")
        if wanted == LATEST:
            latest = self.latest_id()
            if latest is None:
                raise PrepError(f"'{self.name}' has only previews in {self.store}. Run it without --limit.")
            return Version.open(self.folder / latest)
        matches = [known for known in self.ids() if known.startswith(wanted)]
        if len(matches) > 1:
            raise PrepError(f"{self.name}@{wanted} could be {' or '.join(matches)}. Give more of the id.")
        if not matches:
            raise PrepError(f"'{self.name}' has no version {wanted}. {suggest(wanted, [*self.ids(), LATEST])}")
        return Version.open(self.folder / matches[0])


def shelves(store: Path) -> list[Shelf]:
    return [Shelf(store, path.name) for path in sorted(store.glob("versions/*")) if path.is_dir()]
