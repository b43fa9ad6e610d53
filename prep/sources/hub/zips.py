"""A split's zips, unpacked once into prep's cache, since no reader can seek in their members."""

import zipfile
import zlib
from contextlib import suppress
from pathlib import Path

import xxhash

from prep.core.errors import PrepError
from prep.core.settings import user_cache
from prep.sources import limits
from prep.sources.hub.repository import Repository, written_whole


def _members(path: Path) -> list[str]:
    with zipfile.ZipFile(path) as archive:
        limits.check_zip(path, archive)
        names = [info.filename for info in archive.infolist() if not info.is_dir()]
    # macOS adds a hidden twin of each file.
    return [name for name in names if not Path(name).name.startswith(".")]


def _unpack(top: Path, zips: list[str], target: Path) -> None:
    name, members = zips[0], {}
    try:
        for name in zips:
            members[name] = _members(top / name)
        places = [Path(name).parent / member for name in zips for member in members[name]]
        clash = len(set(places)) < len(places)
        for name in zips:
            with zipfile.ZipFile(top / name) as archive:
                archive.extractall(target / (name if clash else Path(name).parent), members[name])
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
        raise PrepError(f"{top / name} cannot be unpacked: {error}") from None


def unpacked(repository: Repository, zips: list[str], others: list[str]) -> Repository:
    """A folder with the `others`, and each zip's files where it lay. Zips that share a name get a folder each."""
    if not isinstance(top := repository.folder, Path):
        raise PrepError(f"{top / zips[0]} is a zip in a bucket. Unpack it there, or download the repository.")
    repository.fetch(names := [*zips, *others])
    signatures = [(str(top / name), (status := (top / name).stat()).st_size, status.st_mtime_ns) for name in names]
    folder = user_cache() / "unpacked" / xxhash.xxh3_128_hexdigest(ascii(signatures).encode())
    try:
        if not folder.exists():
            with written_whole(folder) as target:
                target.mkdir()
                _unpack(top, zips, target)
                for name in others:
                    (target / name).parent.mkdir(parents=True, exist_ok=True)
                    with suppress(FileExistsError):
                        (target / name).symlink_to(top / name)
    except OSError:
        # Another run may have finished first.
        if not folder.exists():
            raise
    found = Repository(folder)
    found.name = repository.name
    return found
