"""Finding the versions that were built from a file or folder."""

import json
import os
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import xxhash

from prep.core import columns
from prep.core.addresses import is_url
from prep.core.errors import PrepError
from prep.core.settings import user_cache
from prep.guard.places import real
from prep.io.paths import AnyPath, Url, as_path, within
from prep.store.disk import replace_bytes
from prep.store.records import read_records
from prep.store.refs import Refs, store_refs
from prep.store.versions import MANIFEST, Version

_NOTES = "readers"
_FILE_COLUMNS = (columns.SOURCE_FILE, columns.AUDIO_FILE, columns.VIDEO_FILE)
# The clocks of two file servers may differ.
_SLACK_SECONDS = 120

Scanned = set[tuple[AnyPath, int]]
"""The versions that have no row in some path, each with the time of its version.json."""


class _Build(NamedTuple):
    version: Path
    time: float
    places: list[str] | None = None
    """What the run read. None leaves it to version.json."""


def places_in(settings: Any) -> Iterator[str]:
    """The paths and addresses among resolved settings: sources, vocabularies, models, bins and the like."""
    if isinstance(settings, str | Path | Url):
        if (place := str(settings)).startswith("/") or is_url(place):
            yield place
    elif isinstance(settings, Mapping | list | tuple):
        for value in settings.values() if isinstance(settings, Mapping) else settings:
            yield from places_in(value)


def _places_read(info: Mapping[str, Any]) -> list[str]:
    return sorted(set(places_in([info.get("pipeline"), info.get("inputs")])))


def note_build(version: Path, info: Mapping[str, Any]) -> None:
    """Note what a run read in the user's cache, so that commands which work with other stores spare it too."""
    note = json.dumps({"version": str(version), "places": _places_read(info)}).encode()
    folder = user_cache() / _NOTES
    # Without a writable home, only the stores near an output are known.
    with suppress(OSError):
        folder.mkdir(parents=True, exist_ok=True, mode=0o700)
        if (path := folder / xxhash.xxh3_128_hexdigest(note)).exists():
            path.touch()
        else:
            replace_bytes(path, note, folder)


def stores_of(version: Path | None) -> list[Path]:
    refs = Refs.holding(version) if version else None
    return [refs.store] if refs else []


def _builds(target: AnyPath, version: Path | None, since: float) -> Iterator[_Build]:
    """The versions in the command's store and those near the target, and those that the user has built `since`."""
    near = [Path.cwd(), *(() if isinstance(target, Url) else target.parents)]
    homes = {*stores_of(version), *near, *(folder / "build" for folder in near)}
    folders = [version] if version else []
    for home in homes:
        with suppress(OSError):
            folders += [refs.folder / name for refs in store_refs(home) for name in refs.ids()]
    for folder in dict.fromkeys(folders):
        with suppress(OSError):
            yield _Build(folder, os.path.getmtime(folder / MANIFEST))
    with suppress(OSError):
        for entry in list(os.scandir(user_cache() / _NOTES)):
            with suppress(OSError, ValueError, KeyError):
                if (time := entry.stat().st_mtime) >= since:
                    note = json.loads(Path(entry).read_bytes())
                    yield _Build(Path(note["version"]), time, note["places"])


class Replaced:
    """A file or folder that is about to be replaced. It is recognised through links and under any other name."""

    def __init__(self, path: AnyPath) -> None:
        self.path = real(path)
        self._holds_folder, self._holds_real = cache(self.holds), cache(self._is_or_holds)
        self._leading_here = cache(lambda folder: list(self._entries_of(folder)))
        self._identity = None if isinstance(self.path, Url) else _identity(self.path)

    def holds(self, place: str) -> bool:
        """Whether a path, or all that a pattern can match, is this or lies in it."""
        if is_url(place) or isinstance(self.path, Url):
            return within(as_path(place), self.path)
        if "\0" in place:
            return False
        return self._holds_real(os.path.realpath(os.path.expanduser(place)))

    def _is_or_holds(self, path: str) -> bool:
        if path == str(self.path) or (self._identity and self._identity == _identity(path)):
            return True
        return (parent := os.path.dirname(path)) != path and self._holds_real(parent)

    def holds_rows_of(self, version: Version) -> bool:
        """Whether any row has its manifest or media here. Each folder is listed once, and no file is looked at."""
        import pyarrow as pa
        import pyarrow.compute as pc

        for rows in map(version.rows, version.splits):
            for name in set(_FILE_COLUMNS) & set(rows.column_names):
                files = rows[name].cast(pa.string()).drop_null()
                parts = pc.split_pattern(files, "/", max_splits=1, reverse=True)
                folders = pc.unique(pc.list_element(parts, 0)).to_pylist()
                if any(map(self._holds_folder, folders)):
                    return True
                leading_here = [str(self.path), *(path for folder in folders for path in self._leading_here(folder))]
                if pc.any(pc.is_in(files, pa.array(leading_here))).as_py():
                    return True
        return False

    def _entries_of(self, folder: str) -> Iterator[str]:
        """Those in a folder outside the target that are the target, or links into it."""
        if is_url(folder) or isinstance(self.path, Url):
            return
        with suppress(OSError), os.scandir(folder or "/") as entries:
            for entry in entries:
                path = entry.path
                if entry.is_symlink():
                    path = os.path.join(folder, os.readlink(path))
                    path = os.path.realpath(path) if os.path.islink(path) else path
                elif entry.name != self.path.name:
                    continue
                parent, name = os.path.split(path)
                if self._holds_folder(parent) or (name == self.path.name and self.holds(path)):
                    yield entry.path


def _identity(path: Path | str) -> tuple[int, int] | None:
    try:
        state = os.stat(path)
    except OSError:
        return None
    return state.st_dev, state.st_ino


def reader_of(
    path: AnyPath,
    version: Path | None = None,
    *,
    written: float = 0,
    media: bool = True,
    staying: Collection[AnyPath] = (),
    scanned: Scanned | None = None,
) -> Version | None:
    """A version that was built from a file, or from anything in a folder but what is `staying`.

    `version` is the one that the command works on. Rows are looked through only where the path may hold `media`, and
    only in versions that were built after it was `written`. Calls for one path that share `scanned` do so once.
    """
    target, since = Replaced(path), written - _SLACK_SECONDS
    others, former = list(map(Replaced, staying)), cache(partial(_former_places, target.path))
    scanned = set() if scanned is None else scanned
    for build in _builds(target.path, version, since):
        with suppress(PrepError, OSError):
            found = Version.open(build.version)
            # What stays has no former place to tell it by.
            targets = [target] if staying else [target, *former(found.path.parent)]
            for place in _places_read(found.info) if build.places is None else build.places:
                if any(each.holds(place) for each in targets) and not any(other.holds(place) for other in others):
                    return found
            state = found.path, os.stat(found.path / MANIFEST).st_mtime_ns
            if media and build.time >= since and state not in scanned:
                if any(each.holds_rows_of(found) for each in targets):
                    return found
                scanned.add(state)
    return None


def _former_places(path: AnyPath, versions: Path) -> list[Replaced]:
    """Where a path lay when the versions in a folder were built, if their project has been moved or copied since."""
    if isinstance(path, Url):
        return []
    refs, places = Refs(versions.parent.parent, versions.name), set()
    for record in read_records(refs):
        then, now = Path(record.file[1]), record.path(refs)
        while now and now.name and now.name == then.name:
            then, now = then.parent, now.parent
        if now and now != then and path.is_relative_to(now):
            places.add(then / path.relative_to(now))
    return list(map(Replaced, places))


def check_unread(path: AnyPath, version: Path | None = None, role: str = "a source", **options: Any) -> None:
    """Raise if `reader_of`, which takes the options, finds a version."""
    if reader := reader_of(path, version, **options):
        raise PrepError(
            f"{path} is {role}: the version {reader.path} was built from it, so it is not replaced. "
            "Name another place, or move it away yourself if that version no longer needs it."
        )


def check_not_read(path: AnyPath, reads: Mapping[str, str | AnyPath], noun: str, remark: str = "") -> None:
    """Raise if a file or folder holds one of a command's own inputs, which `reads` gives by the user's name for it."""
    replaced = Replaced(path)
    for name, place in reads.items():
        if replaced.holds(str(place)):
            raise PrepError(f"{path} is a source{remark}, so it is not replaced. Name another {noun} than {name}.")
