"""Fetching a version from a bucket."""

import json
import os
import re
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path

from prep.core.errors import PrepError
from prep.io.paths import Url
from prep.io.remote import objects
from prep.io.remote.ranges import download
from prep.store import versions
from prep.store.cache import Cache
from prep.store.disk import matches, unique_name, working_in
from prep.store.drafts import Draft, render_manifest
from prep.store.names import check_names
from prep.store.packs import link_pack
from prep.store.refs import LATEST, Refs, RefsReader
from prep.store.sync.remote import Progress, RemoteFile, Transfer, in_bucket, move_each, remote_files
from prep.store.verify import verify
from prep.store.version_info import VersionInfo


def _read_manifest(folder: Url, refs: RefsReader[Url]) -> VersionInfo:
    place = folder / versions.MANIFEST
    try:
        info: VersionInfo = json.loads(data := place.read_bytes())
        if info["format"] > versions.FORMAT:
            raise versions.NewerFormat(
                f"{folder} has format {info['format']}, and this prep reads up to {versions.FORMAT}. Upgrade prep."
            )
        check_names(info, place)
        is_named_well = all(
            re.fullmatch("[0-9a-f]{32}", file.digest)
            and file.name != versions.MANIFEST
            and (not file.is_pack or file.name == f"{versions.PACKS}/{file.digest}.arrow")
            for file in remote_files(info)
        )
        is_this_one = (info["name"], info["id"]) == (refs.name, folder.name) and info["id"] in refs.ids()
        if is_named_well and is_this_one and render_manifest(info) == data:
            return info
    except (FileNotFoundError, ValueError, LookupError, TypeError, AttributeError, RecursionError):
        pass
    raise PrepError(f"{place} is missing or damaged. Push the version again.")


def pull_version(remote: str | os.PathLike[str], wanted: str | None, store: Path, show: Progress) -> Transfer:
    """`wanted` is NAME or NAME@ID. Without it, the address ends in it."""
    place = in_bucket(remote)
    place, wanted = (place, wanted) if wanted else (place.parent, place.name)
    name, _, label = wanted.partition("@")
    if not (place / "versions").is_dir():
        raise PrepError(f"Nothing was pushed to {place}. Write `prep pull s3://bucket/store NAME@ID`.")
    theirs, label = RefsReader(place, name), label or LATEST
    info = _read_manifest(theirs.find(label), theirs)
    refs, identity = Refs(store, name), info["id"]
    folder = refs.folder / identity
    is_preview = theirs.is_marked(identity, "preview")
    tags = [tag for tag, tagged in theirs.tags().items() if tagged == identity]
    with working_in(store) as scratch:
        done = Transfer(name, identity, str(folder), not _is_intact(folder))
        draft = Draft(scratch)
        if done.new:
            fetch = partial(_fetch, place, draft, Cache(store, scratch), _packs_of_versions(store))
            move_each("pull", fetch, remote_files(info), done, show)
        with refs.changing():
            if not folder.exists():
                refs.set_mark(identity, "preview", is_preview)
                draft.commit(folder, info)
            elif done.new:
                draft.amend(folder, info, {}, kept=())
            refs.set_mark(identity, "damaged", False)
            if not is_preview:
                refs.set_mark(identity, "preview", False)
                if label == LATEST or refs.latest_id() is None:
                    refs.set_latest(identity, scratch)
            for tag in tags:
                if (holder := refs.tags().get(tag, identity)) == identity:
                    refs.set_tag(tag, identity, scratch)
                else:
                    done.notes.append(f"The tag '{tag}' stays with {holder} here. `prep tag --move` moves it.")
    return done


def _is_intact(folder: Path) -> bool:
    return (folder / versions.MANIFEST).is_file() and not verify(folder).damaged_files


def _packs_of_versions(store: Path) -> dict[str, Path]:
    """Versions outlive the cache, so they may hold packs that it lacks."""
    return {path.name: path for path in store.glob(f"versions/*/*/{versions.PACKS}/*")}


def _fetch(remote: Url, draft: Draft, cache: Cache, held: Mapping[str, Path], file: RemoteFile) -> bool:
    target = draft.path(file.name)
    if not file.is_pack:
        _download(remote, file, target)
        return True
    for path in (cache.packs / target.name, held.get(target.name)):
        if path and matches(path, [file.digest]):
            link_pack(path, target)
            return False
    # Each pack goes into the cache as it arrives, so that a pull that stops keeps it.
    pack = cache.scratch / unique_name() / target.name
    pack.parent.mkdir()
    _download(remote, file, pack)
    pack.chmod(0o444)
    cache.add_pack(pack)
    link_pack(cache.packs / pack.name, target)
    return True


def _download(remote: Url, file: RemoteFile, target: Path) -> None:
    address = file.address(remote)
    # The second try tells damage on the way from damage in the bucket.
    for _ in range(2):
        with suppress(FileNotFoundError), open(target, "wb") as copy:
            if objects.stat(address).size == file.size:
                download(address, copy)
        if matches(target, [file.digest]):
            return
    raise PrepError(
        f"{address} is missing or damaged, so the version was not pulled. Mend it with `prep push --check` "
        "from a store that has the version."
    )
