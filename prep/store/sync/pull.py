"""Copying a version into a store on this machine, from a bucket or another store: a pull, or a push to a folder."""

import json
import os
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path

import pyarrow as pa
import xxhash

from prep.core.errors import PrepError
from prep.io.paths import Url
from prep.io.remote.client import concurrently
from prep.store import versions
from prep.store.cache import Cache
from prep.store.disk import is_intact_pack, named_by_checksum, replace_bytes, unique_name
from prep.store.drafts import Draft
from prep.store.locking import working_in
from prep.store.records import read_records
from prep.store.references import pack_names
from prep.store.refs import Refs, RefsReader, store_refs
from prep.store.repack import Places, in_packs, packs_of, without
from prep.store.secrets import without_stored_secrets
from prep.store.sync import payloads
from prep.store.sync.remote import Progress, Transfer, index_names
from prep.store.sync.source import Source, index_content
from prep.store.verify import verify
from prep.store.version_info import VersionInfo

# In a store's tmp/: which pack each group of payloads became, in transfers that have not finished.
_ARRIVED = "prep-arrived"


def pull_version(source: Source, store: Path, is_latest: bool, show: Progress) -> Transfer:
    """Copy a version into a store, with its tags and any mark as a preview. `is_latest` makes it its name's latest."""
    name, identity, origin = source.info["name"], source.info["id"], source.folder
    theirs = RefsReader(origin.parents[2], name) if isinstance(origin, Url) else Refs.holding(origin)
    is_preview = theirs is not None and theirs.is_marked(identity, "preview")
    tags = [tag for tag, tagged in theirs.tags().items() if tagged == identity] if theirs else []
    refs = Refs(store, name)
    folder = refs.folder / identity
    with working_in(store) as scratch:
        done = Transfer(name, identity, str(folder), not _is_intact(folder) or _is_other_copy(refs, source))
        if done.new:
            draft, info = source.retry_if_moved(partial(_gather, store, Cache(store, scratch), done, show))
        with refs.changing():
            if not folder.exists():
                refs.set_mark(identity, "preview", is_preview)
                draft.commit(folder, info)
            elif done.new:
                draft.amend(folder, info, {}, kept=())
            refs.set_mark(identity, "damaged", False)
            if not is_preview:
                refs.set_mark(identity, "preview", False)
                if is_latest or refs.latest_id() is None:
                    refs.set_latest(identity, scratch)
            for tag in tags:
                if (holder := refs.tags().get(tag, identity)) == identity:
                    refs.set_tag(tag, identity, scratch)
                else:
                    done.notes.append(f"The tag '{tag}' stays with {holder} in {store}. `prep tag --move` moves it.")
        for note in store.glob(f"tmp/{_ARRIVED}-{identity}-*"):
            with suppress(OSError):
                note.unlink()
    return done


def _is_intact(folder: Path) -> bool:
    return (folder / versions.MANIFEST).is_file() and not verify(folder).damaged_files


def _is_other_copy(refs: Refs, source: Source) -> bool:
    """Whether the store's copy names the rejected rows and this one does not, or the reverse.

    A version that a pipeline file has there is no mere copy, and stays as it is.
    """
    identity = source.info["id"]
    if not source.new_fields or any(identity in record.versions for record in read_records(refs)):
        return False
    there, info = versions.Version.open(refs.folder / identity).info, without_stored_secrets(source.info)
    return (
        there["pipeline"] != info["pipeline"] or there["files"][versions.REJECTED] != info["files"][versions.REJECTED]
    )


def _likely_holders(store: Path, name: str, cache: Cache) -> Iterator[Source]:
    """Yield the store's versions: those of this name, newest first, and then the others."""
    for refs in sorted(store_refs(store), key=lambda refs: refs.name != name):
        for version in reversed(refs.versions()[0]):
            with suppress(PrepError, OSError):
                if named_by_checksum(inside := version.path / versions.PACKS):
                    cache.adopt_packs(inside)
                yield Source.open(version.path)


def _is_usable(cache: Cache, pack: str) -> bool:
    """Whether the store has this pack intact and readable. Another user's may be private."""
    return os.access(cache.packs / pack, os.R_OK) and is_intact_pack(cache.packs / pack)


def _gather(store: Path, cache: Cache, done: Transfer, show: Progress, source: Source) -> tuple[Draft, VersionInfo]:
    """Put the payloads that the store lacks into it, and the version's other files into a draft."""
    tables, info = list(source.tables()), without_stored_secrets(source.info)
    wanted = payloads.in_row_order(tables)
    held = payloads.find_held(wanted, info["name"], _likely_holders(store, info["name"], cache))
    packs = sorted(packs_of(held))
    usable = concurrently(partial(_is_usable, cache), packs, payloads.THREADS)
    held = in_packs(held, [pack for pack, is_usable in zip(packs, usable, strict=True) if is_usable])

    def fetch(group: pa.Table) -> pa.Table:
        key = xxhash.xxh3_128_hexdigest(b"".join(group["hash"].to_pylist()))
        note = store / "tmp" / f"{_ARRIVED}-{info['id']}-{key}"
        with suppress(OSError, ValueError):
            name, offsets = json.loads(note.read_bytes())
            if _is_usable(cache, name):
                return payloads.placed(group, name, offsets)
        pack = payloads.make_pack(group, source.packs)
        (path := cache.scratch / unique_name() / Path(pack.file.name).name).parent.mkdir()
        path.write_bytes(pack.data)
        cache.add_pack(path)
        path.unlink(missing_ok=True)
        replace_bytes(note, json.dumps([path.name, pack.payloads["offset"].to_pylist()]).encode(), cache.scratch)
        done.count(pack.file.size, is_pack=True)
        return pack.payloads

    groups = payloads.by_source_pack(without(wanted, held))
    places, draft = Places([*payloads.each_pack("copy", fetch, groups, show), held]), Draft(cache.scratch)

    def copy(name: str) -> None:
        done.count(draft.path(name).write_bytes(source.read(name)))

    list(concurrently(copy, source.plain_files(), payloads.THREADS))
    for name, rows in zip(index_names(info), map(places.follow, tables), strict=True):
        done.count(draft.path(name).write_bytes(index_content(rows)))
        draft.add_packs(pack_names(rows), cache.packs)
    return draft, {**info, "format": versions.FORMAT}
