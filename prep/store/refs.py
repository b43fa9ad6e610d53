"""The versions of one pipeline name in a store, and what is noted beside them: the latest, tags and marks."""

import os
import re
import unicodedata
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Generic, Literal, TypeVar

from prep.core.errors import PrepError, suggest
from prep.core.regex import Regex
from prep.io.locks import locked
from prep.io.paths import AnyPath, Url
from prep.store.disk import make_folder, replace_bytes
from prep.store.names import VERSION_ID, is_name
from prep.store.version_info import VersionInfo
from prep.store.versions import Version, read_info

LATEST = "latest"
_ID = Regex(VERSION_ID)
# With fewer digits, a mistyped or removed tag such as `2` would often name some other version.
_SHORTEST_ID = 4
Mark = Literal["preview", "damaged"]
Store = TypeVar("Store", Path, Url)


def as_tag(text: str) -> str:
    """Normalise a tag, whether a keyboard or a file system gave its accents composed or apart."""
    return unicodedata.normalize("NFC", text)


def _id_in(pointer: AnyPath) -> str | None:
    """Read the id in `latest` or a tag. None for a user's own file, in a `versions` folder that predates the store."""
    try:
        found = pointer.read_bytes().strip().decode("latin-1") if pointer.is_file() else ""
    except PermissionError:  # Another user's, who keeps that version private too.
        return None
    return found if _ID.fullmatch(found) else None


def _point(pointer: Path, version_id: str, scratch: Path) -> None:
    """Write an id to `latest` or a tag, but never over a user's own file."""
    # One that was cut short or changed by a bit is ours, and is mended.
    data = pointer.read_bytes() if pointer.is_file() and os.access(pointer, os.R_OK) else b""
    if pointer.is_dir() or len(data) > 17 or len(re.findall(rb"[^0-9a-f\0\n]", data)) > 1:
        raise PrepError(f"{pointer} is in the way, and prep did not write it. Move it, or use another store.")
    replace_bytes(pointer, f"{version_id}\n".encode(), scratch)


class RefsReader(Generic[Store]):
    """Reads the ids, tags and marks of one pipeline name, in a store on this machine or in a bucket."""

    def __init__(self, store: Store, name: str) -> None:
        self.store: Store = store
        self.name = name
        self.folder: Store = store / "versions" / name
        self._tags: Store = self.folder / "tags"

    def ids(self) -> list[str]:
        return sorted(path.name for path in self.folder.glob("*") if _ID.fullmatch(path.name))

    def latest_id(self) -> str | None:
        return _id_in(self.folder / LATEST)

    def is_marked(self, version_id: str, mark: Mark) -> bool:
        return (self.folder / f"{version_id}.{mark}").exists()

    def tags(self) -> dict[str, str]:
        """Version ids by tag."""
        paths = (path for path in sorted(self._tags.glob("*")) if is_name(path.name))
        return {as_tag(path.name): version_id for path in paths if (version_id := _id_in(path))}

    def find(self, wanted: str) -> Store:
        """The folder for `latest`, a tag, an id, or the start of one."""
        if not self.ids():
            names = [name for name in pipeline_names(self.store) if RefsReader(self.store, name).ids()]
            hint = suggest(self.name, names) if names else "Build one with `prep run`, or name another store."
            raise PrepError(f"The store {self.store} has no version of '{self.name}'. {hint}")
        if named := self.latest_id() if wanted == LATEST else self.tags().get(as_tag(wanted)):
            return self.named(wanted, named)
        if wanted == LATEST:
            if full := [known for known in self.ids() if not self.is_marked(known, "preview")]:
                raise PrepError(f"No version of '{self.name}' is the latest. Name one, such as {self.name}@{full[0]}.")
            raise PrepError(f"'{self.name}' has only previews in {self.store}. Run it without --limit.")
        matches = [known for known in self.ids() if known.startswith(wanted) and len(wanted) >= _SHORTEST_ID]
        if len(matches) > 1:
            raise PrepError(f"{self.name}@{wanted} could be {' or '.join(matches)}. Give more of the id.")
        if not matches:
            choices = [*self.ids(), *self.tags(), LATEST]
            raise PrepError(f"'{self.name}' has no version {wanted}. {suggest(wanted, choices)}")
        return self.folder / matches[0]

    def named(self, label: str, version_id: str) -> Store:
        """The folder of the version that `latest` or a tag stands for."""
        if version_id not in self.ids():
            raise PrepError(f"{self.name}@{label} is {version_id}, which was moved or deleted from {self.folder}.")
        return self.folder / version_id

    def infos(self) -> tuple[list[tuple[Store, VersionInfo]], list[PrepError]]:
        """The folder and version.json of each version that opens, oldest first, and why each of the others does not."""
        opened, errors = [], []
        for folder in ((self.folder / version_id).resolve() for version_id in self.ids()):
            try:
                opened.append((folder, read_info(folder)))
            except PrepError as error:
                errors.append(error)
        return sorted(opened, key=lambda pair: pair[1]["created"]), errors


class Refs(RefsReader[Path]):
    """The refs of a store on this machine, where they can also be changed."""

    @classmethod
    def holding(cls, folder: Path) -> "Refs | None":
        """The refs of the store that a version's folder lies in, unless it was copied out of its store."""
        is_in_store = len(folder.parents) > 2 and folder.parents[1].name == "versions" and _ID.fullmatch(folder.name)
        return cls(folder.parents[2], folder.parent.name) if is_in_store else None

    def changing(self) -> AbstractContextManager[None]:
        """Lock the refs of the whole store for a change."""
        make_folder(self.folder)
        return locked(self.store / "versions" / ".lock")

    def set_latest(self, version_id: str | None, scratch: Path) -> None:
        if version_id is None:
            (self.folder / LATEST).unlink(missing_ok=True)
        elif not os.access(self.folder / LATEST, os.R_OK) or self.latest_id() != version_id:
            _point(self.folder / LATEST, version_id, scratch)

    def set_mark(self, version_id: str, mark: Mark, on: bool) -> None:
        path = self.folder / f"{version_id}.{mark}"
        if on:
            path.touch()
        else:
            path.unlink(missing_ok=True)

    def set_tag(self, tag: str, version_id: str | None, scratch: Path) -> None:
        """Point a tag at a version, or with None remove it."""
        if not is_name(tag) or tag == LATEST or _ID.fullmatch(tag):
            raise PrepError(
                f"'{tag}' cannot be a tag. Use up to 100 letters, digits, '_', '-' and '.', but not {LATEST} or an id."
            )
        spellings = [path for path in self._tags.glob("*") if as_tag(path.name) == as_tag(tag)]
        pointer = spellings[0] if spellings else self._tags / as_tag(tag)
        if version_id is None:
            pointer.unlink()
        else:
            make_folder(self._tags)
            _point(pointer, version_id, scratch)

    def versions(self) -> tuple[list[Version], list[PrepError]]:
        """The versions that open, oldest first, and why each of the others does not."""
        opened, errors = self.infos()
        return [Version.at(*pair) for pair in opened], errors


def pipeline_names(store: AnyPath) -> list[str]:
    return sorted(path.name for path in store.glob("versions/*") if path.is_dir())


def store_refs(store: Path) -> list[Refs]:
    return [Refs(store, name) for name in pipeline_names(store)]
