"""`prep.push`, `prep.pull`, and `prep gc` on a bucket."""

import os
from collections.abc import Collection
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from prep.config.changes import source_paths
from prep.config.history import History
from prep.config.locate import DEFAULT_STORE, find_folder, find_version, pipeline_in
from prep.config.recognition import PUSHED, holds_versions
from prep.core.addresses import is_url
from prep.core.errors import PrepError
from prep.core.progress import progress_bar
from prep.core.settings import on_this_machine
from prep.guard.places import check_copy, check_place, check_store, real
from prep.io.paths import Url, absolute
from prep.store.disk import named_by_checksum, replace_bytes
from prep.store.locking import working_in
from prep.store.refs import LATEST, Refs, store_refs
from prep.store.sync.pull import pull_version
from prep.store.sync.push import is_latest_at_home, push_version, without_secrets
from prep.store.sync.remote import Transfer, find_pushed, in_bucket
from prep.store.sync.source import Source
from prep.store.versions import PACKS, Version

if TYPE_CHECKING:
    from prep.store.gc.result import GcResult, RowSearch

Place = str | os.PathLike[str]
_show = partial(progress_bar, unit="packs")


def push(version: Place, remote: Place, *, store: Place | None = None, check: bool = False) -> Transfer:
    """Send a version to a store in a bucket, or to a folder that `prep.load` then opens, as `prep push` does."""
    found = find_version(version, store, must_be_current=True)
    if isinstance(place := absolute(os.fspath(remote)), Path):
        done = _push_to_folder(found, place)
    else:
        check_place(in_bucket(remote))
        done = push_version(found, place, check, _show)
    if named := _filtered_rows(found):
        done.notes.append(
            f"The copy has no media of the {named:,} row(s) that `filter` rejected, but rejected.jsonl gives their ids "
            "and the values that ruled them out. To leave no trace, choose rows with the source's `where:` instead."
        )
    return done


def _filtered_rows(version: Version) -> int:
    """How many rows the stage `filter` rejected. They may be kept from the copy's readers on purpose."""
    reasons = {stage["filter"]["reason"] for stage in version.info["pipeline"]["stages"] if "filter" in stage}
    return sum(split["reasons"].get(reason, 0) for split in version.info["splits"].values() for reason in reasons)


def _push_to_folder(version: Version, folder: Path) -> Transfer:
    check_copy(on_this_machine(folder))
    if (home := Refs.holding(version.path)) and real(home.store) == real(folder):
        raise PrepError(f"{folder} is the store that holds this version. Name a new folder for its copy.")
    source, notes = without_secrets(version)
    done = pull_version(source, folder, is_latest_at_home(version), _show)
    done.path, done.notes = str(folder), notes + done.notes
    label = f"{done.name}@{done.version}"
    with working_in(folder) as scratch:
        replace_bytes(folder / PUSHED, f"{label}\n".encode(), scratch)
    held = [f"{refs.name}@{known}" for refs in store_refs(folder) for known in refs.ids()]
    if others := [other for other in held if other != label]:
        done.notes.append(
            f"{folder} also holds {others[0]}{f' and {len(others) - 1} more' * (len(others) > 1)}, with the media. "
            "To hand over this version alone, push it to a new folder, or delete the rest with `prep gc --delete`."
        )
    elif {pack.name for pack in named_by_checksum(folder / PACKS)} != Version.open(find_folder(folder)).packs():
        from prep.store.gc.disk import collect_garbage

        # A push of another version was stopped here.
        done.notes += collect_garbage(folder, list, dry_run=False).notes
    return done


def _find_in_folder(place: Path, wanted: str | None) -> Source:
    if not wanted and place.is_dir():
        return Source.open(find_folder(place))
    store, wanted = (place, wanted) if wanted else (place.parent, place.name)
    if not holds_versions(store):
        raise PrepError(f"Nothing was pushed to {place}. Name a store in a bucket, or a folder that `prep push` made.")
    name, _, label = wanted.partition("@")
    return Source.open(Refs(store, name).find(label or LATEST))


def pull(remote: Place, version: str | None = None, *, store: Place | None = None) -> Transfer:
    """Fetch NAME or NAME@ID into a store, or a pipeline file's, as `prep pull` does. `prep.load` takes the result."""
    home = on_this_machine(Path(store or DEFAULT_STORE)).expanduser()
    refs = History.open(home).refs if home.is_file() else None
    check_store(folder := refs.store if refs else home.absolute())
    place = absolute(os.fspath(remote))
    source = Source(*find_pushed(remote, version)) if isinstance(place, Url) else _find_in_folder(place, version)
    wanted = version or place.name
    is_latest = wanted.partition("@")[2] in ("", LATEST) and wanted != source.info["id"]
    done = pull_version(source, folder, is_latest, _show)
    if refs and done.name == refs.name:
        with working_in(refs.store) as scratch, refs.changing():
            History.open(home).add(done.version, scratch, is_latest=refs.latest_id() == done.version)
    return done


def gc_bucket(
    remote: str,
    delete: Collection[str],
    keep_last: int | None,
    previews: bool,
    dry_run: bool,
    search: "RowSearch | None",
) -> "GcResult":
    from prep.store.gc.bucket import Choice, collect_garbage
    from prep.store.streaming.version import erase_deleted

    # A pipeline file or a folder names the version that it does on this machine.
    here = {name: find_version(name) for name in delete if pipeline_in(name) or ("/" in name and not is_url(name))}
    delete = [f"{here[name].name}@{here[name].id}" if name in here else name for name in delete]
    # A bucket has no record of pipeline files. As on disk, versions from the same sources count as one pipeline's.
    choice = Choice(delete, keep_last, previews, lambda info: tuple(source_paths(info["pipeline"])))
    done = collect_garbage(store := in_bucket(remote), choice, dry_run, search)
    if not dry_run and (streamed := erase_deleted(store)):
        done.notes.append(
            f"Emptied your cache of streamed rows, which had read {', '.join(streamed)}. "
            "On any other machine that did, run `prep gc --downloads`."
        )
    return done
