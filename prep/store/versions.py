"""Reading a published version. docs/format.md specifies it."""

import json
import math
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, cast

import xxhash

from prep.core.errors import PrepError, suggest
from prep.io.paths import AnyPath, SomePath, Url
from prep.store.disk import matches, size_of
from prep.store.pack_reader import Bytes, PackFolder, PackReader, Reference
from prep.store.version_info import FileState, SplitSummary, VersionInfo

# Only reading rows imports these, which would take a third of the time of listing, tagging and verifying.
if TYPE_CHECKING:
    import numpy as np
    import pyarrow as pa

FORMAT = 2
MANIFEST = "version.json"
REJECTED = "rejected.jsonl"
SPLITS = "splits"
PACKS = "packs"
INDEX = "data-00000-of-00001.arrow"
OWN_NAMES = (MANIFEST, REJECTED, SPLITS, PACKS)


class NewerFormat(PrepError):
    pass


class AwayFromStore(PrepError):
    """A version's folder was copied or moved without the packs of its store."""


def _how_to_copy(info: VersionInfo) -> str:
    return (
        "A version's media stays in the store that built it. To copy a version with its media, "
        f"run `prep push {info['name']}@{info['id']} FOLDER` with that store, and open FOLDER."
    )


def locate(folder: SomePath, info: VersionInfo, name: str) -> SomePath:
    """Where one of a version's `files` lies, or with `PACKS` their folder."""
    store, is_media = folder.parent.parent.parent, name.partition("/")[0] == PACKS
    if isinstance(folder, Url):
        # A bucket cannot rename, so every file is named after its checksum and writing version.json is the commit.
        return cast(SomePath, store / (name if is_media else f"files/{info['files'][name][-1]['xxh3']}"))
    return cast(SomePath, (store if is_media and info["format"] > 1 else folder) / name)


def index_name(split: str) -> str:
    """The path of a split's index among a version's `files`."""
    return f"{SPLITS}/{split}/{INDEX}"


def packs_among(files: Iterable[str]) -> set[str]:
    return {name.partition("/")[2] for name in files if name.startswith(f"{PACKS}/")}


def _is_intact(manifest: bytes) -> bool:
    """Check version.json against its last field, which is the checksum of the rest."""
    fields, _, last = manifest.rpartition(b',\n  "checksum": ')
    return last == b'"%s"\n}\n' % xxhash.xxh3_128_hexdigest(fields + b"\n}\n").encode()


def read_info(path: AnyPath) -> VersionInfo:
    """Read the version.json in a folder, and check it against its own checksum."""
    try:
        info = json.loads(data := (path / MANIFEST).read_bytes())
        number = int(info["format"])
    except FileNotFoundError:
        raise PrepError(f"{path} is not a version: it has no {MANIFEST}.") from None
    except PermissionError:
        raise PrepError(f"{path} is another user's, and you may not read it.") from None
    except (ValueError, KeyError, TypeError):
        number = 0
    if number > FORMAT:
        raise NewerFormat(f"{path} has format {number}, and this prep reads up to format {FORMAT}. Upgrade prep.")
    if not number or not _is_intact(data):
        raise PrepError(f"{path / MANIFEST} is damaged or was edited. Run the pipeline again to rebuild it.")
    return info


@dataclass(frozen=True)
class Version:
    """A published version, opened for reading."""

    path: Path
    info: VersionInfo
    """The content of version.json."""
    reader: PackReader

    @classmethod
    def at(cls, path: Path, info: VersionInfo) -> "Version":
        """The version in a folder on this machine, whose version.json has been read."""
        return cls(path, info, PackFolder(str(locate(path, info, PACKS))))

    @classmethod
    def open(cls, path: Path) -> "Version":
        """Open the version in a folder, and find its store's packs."""
        info = read_info(real := path.resolve())
        if info["format"] == 1 or not packs_among(info["files"]):
            return cls.at(real, info)
        # A store may hold a link to the folder, or to its `versions`.
        for folder in (real, Path(os.path.abspath(path))):
            if folder.parent.parent.name == "versions" and locate(folder, info, PACKS).is_dir():
                return cls.at(folder, info)
        raise AwayFromStore(f"{real} has no store's {PACKS}/ beside it. {_how_to_copy(info)}")

    def reopened(self) -> "Version":
        """Open the version again. gc and repair change where its payloads lie."""
        return Version.open(self.path)

    def locate(self, name: str) -> Path:
        return locate(self.path, self.info, name)

    def __fspath__(self) -> str:
        return str(self.path)

    @property
    def id(self) -> str:
        return self.info["id"]

    @property
    def name(self) -> str:
        return self.info["name"]

    @property
    def label(self) -> str:
        """NAME@ID, as commands take it."""
        return f"{self.name}@{self.id}"

    @property
    def splits(self) -> Mapping[str, SplitSummary]:
        return self.info["splits"]

    @property
    def sample_rate(self) -> int | None:
        return self.info["sample_rate"]

    def index_path(self, split: str) -> Path:
        if split not in self.splits:
            raise PrepError(f"{self.label} has no split '{split}'. {suggest(split, self.splits)}")
        return self.path / index_name(split)

    def rows(self, split: str) -> "pa.Table":
        """The kept rows with their details, memory-mapped. Payload columns hold references."""
        from prep.store.tables import map_table

        return map_table(self.index_path(split))

    def artefacts(self) -> list[str]:
        """The paths of the tokenizer, the bins and whatever else stages saved."""
        return [name for name in self.info["files"] if name.split("/")[0] not in OWN_NAMES]

    def packs(self) -> set[str]:
        return packs_among(self.info["files"])

    def read_bytes(self, reference: Reference) -> Bytes:
        """Read and check a payload, also if gc or a repair has moved it since the reference was taken."""
        from prep.store.references import Damaged, read_bytes

        try:
            return read_bytes(reference, self.reader)
        except Damaged:
            from prep.store.moved import read_moved

            if (data := read_moved(self, reference)) is None:
                raise
            return data

    def read(self, reference: Reference) -> "np.ndarray":
        from prep.store.references import user_values

        return user_values(reference, self.read_bytes(reference))

    def read_stored(self, reference: Reference) -> "np.ndarray":
        from prep.store.references import stored_values

        return stored_values(reference, self.read_bytes(reference))

    def faulty_files(self, read_up_to: float = math.inf) -> list[str]:
        """Files that are gone or have another size, or another checksum if they have at most `read_up_to` bytes.

        Packs are not read, because each payload is checked when it is.
        """

        def is_intact(name: str, states: list[FileState]) -> bool:
            size = size_of(path := self.locate(name))
            if size is None or size not in [state["bytes"] for state in states]:
                return False
            is_read = size <= read_up_to and not name.startswith(f"{PACKS}/")
            return not is_read or matches(path, [state["xxh3"] for state in states])

        return [name for name, states in self.info["files"].items() if not is_intact(name, states)]

    def check_whole(self, read_up_to: float = math.inf) -> None:
        """Raise if the version has `faulty_files`."""
        if not (faulty := self.faulty_files(read_up_to)):
            return
        if (now := self.reopened()).info != self.info:
            # It was compacted or repaired meanwhile.
            now.check_whole(read_up_to)
            return
        lacks_media = self.info["format"] > 1 and packs_among(faulty)
        raise PrepError(
            f"{self.path} is incomplete or damaged: {len(faulty)} file(s) are missing, cut short or changed, "
            f"such as {faulty[0]}. "
            + (
                f"Run its pipeline to rebuild it. {_how_to_copy(self.info)}"
                if lacks_media
                else "Copy it again, or run its pipeline to rebuild it."
            )
        )
