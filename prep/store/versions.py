"""Reading a published version. docs/format.md specifies it."""

import json
import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import xxhash

from prep.core.errors import PrepError, suggest
from prep.io.paths import AnyPath
from prep.store.disk import matches, size_of
from prep.store.version_info import FileState, SplitSummary, VersionInfo

# Only reading rows imports these, which would take a third of the time of listing, tagging and verifying.
if TYPE_CHECKING:
    import numpy as np
    import pyarrow as pa

FORMAT = 1
MANIFEST = "version.json"
REJECTED = "rejected.jsonl"
SPLITS = "splits"
PACKS = "packs"
INDEX = "data-00000-of-00001.arrow"
OWN_NAMES = (MANIFEST, REJECTED, SPLITS, PACKS)


class NewerFormat(PrepError):
    pass


def packs_among(files: Iterable[str]) -> set[str]:
    return {name.partition("/")[2] for name in files if name.startswith(f"{PACKS}/")}


def _is_intact(manifest: bytes) -> bool:
    """Its last field is the checksum of the rest."""
    fields, _, last = manifest.rpartition(b',\n  "checksum": ')
    return last == b'"%s"\n}\n' % xxhash.xxh3_128_hexdigest(fields + b"\n}\n").encode()


def read_info(path: AnyPath) -> VersionInfo:
    """The version.json in a folder, checked against its own checksum."""
    try:
        info = json.loads(data := (path / MANIFEST).read_bytes())
        number = int(info["format"])
    except FileNotFoundError:
        raise PrepError(f"{path} is not a version: it has no {MANIFEST}.") from None
    except (ValueError, KeyError, TypeError):
        number = 0
    if number > FORMAT:
        raise NewerFormat(f"{path} has format {number}, and this prep reads up to format {FORMAT}. Upgrade prep.")
    if not number or not _is_intact(data):
        raise PrepError(f"{path / MANIFEST} is damaged or was edited. Run the pipeline again to rebuild it.")
    return info


@dataclass(frozen=True)
class Version:
    path: Path
    info: VersionInfo
    """The content of version.json."""

    @classmethod
    def open(cls, path: Path) -> "Version":
        path = path.resolve()
        return cls(path, read_info(path))

    def __fspath__(self) -> str:
        return str(self.path)

    @property
    def id(self) -> str:
        return self.info["id"]

    @property
    def name(self) -> str:
        return self.info["name"]

    @property
    def splits(self) -> Mapping[str, SplitSummary]:
        return self.info["splits"]

    @property
    def sample_rate(self) -> int | None:
        return self.info["sample_rate"]

    def index_path(self, split: str) -> Path:
        if split not in self.splits:
            raise PrepError(f"{self.name}@{self.id} has no split '{split}'. {suggest(split, self.splits)}")
        return self.path / SPLITS / split / INDEX

    def rows(self, split: str) -> "pa.Table":
        """The kept rows with their details, memory-mapped. Payload columns hold references."""
        from prep.store.tables import map_table

        return map_table(self.index_path(split))

    def artefacts(self) -> list[str]:
        """The paths of the tokenizer, the bins and whatever else stages saved."""
        return [name for name in self.info["files"] if name.split("/")[0] not in OWN_NAMES]

    def packs(self) -> set[str]:
        return packs_among(self.info["files"])

    def read_bytes(self, reference: Mapping[str, Any]) -> bytearray:
        from prep.store.tables import read_payload

        return read_payload(reference, self.path / PACKS, map(self.index_path, self.splits))

    def read(self, reference: Mapping[str, Any]) -> "np.ndarray":
        from prep.store.references import user_values

        return user_values(reference, self.read_bytes(reference))

    def read_stored(self, reference: Mapping[str, Any]) -> "np.ndarray":
        from prep.store.references import stored_values

        return stored_values(reference, self.read_bytes(reference))

    def faulty_files(self, read_up_to: float = math.inf) -> list[str]:
        """Files that are gone or have another size, or another checksum if they have at most `read_up_to` bytes.

        Packs are not read, because each payload is checked when it is.
        """

        def is_intact(name: str, states: list[FileState]) -> bool:
            size = size_of(self.path / name)
            if size is None or size not in [state["bytes"] for state in states]:
                return False
            is_read = size <= read_up_to and not name.startswith(f"{PACKS}/")
            return not is_read or matches(self.path / name, [state["xxh3"] for state in states])

        return [name for name, states in self.info["files"].items() if not is_intact(name, states)]

    def check_whole(self, read_up_to: float = math.inf) -> None:
        if not (faulty := self.faulty_files(read_up_to)):
            return
        if (now := Version.open(self.path)).info != self.info:
            # It was compacted or repaired meanwhile.
            now.check_whole(read_up_to)
            return
        raise PrepError(
            f"{self.path} is incomplete or damaged: {len(faulty)} file(s) are missing, cut short or changed, "
            f"such as {faulty[0]}. Copy it again, or run its pipeline to rebuild it."
        )
