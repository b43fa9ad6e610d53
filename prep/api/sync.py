"""`prep.push`, `prep.pull`, and `prep gc` on a bucket."""

import os
import shlex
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
from prep.store.records import read_records
from prep.store.refs import LATEST, Refs, store_refs
from prep.store.sync.pull import pull_version
from prep.store.sync.push import is_latest_at_home, push_version, without_secrets
from prep.store.sync.remote import Transfer, find_pushed, in_bucket
from prep.store.sync.source import Source
from prep.store.versions import MANIFEST, PACKS, Version

if TYPE_CHECKING:
    from prep.store.gc.holders import Search
    from prep.store.gc.result import GcResult

Place = str | os.PathLike[str]
_show = partial(progress_bar, unit="packs")


def push(
    version: Place, remote: Place, *, store: Place | None = None, check: bool = False, name_rejected: bool = False
) -> Transfer:
    """Send a version to a store in a bucket, or to a folder that `prep.load` then opens, as `prep push` does."""
    from prep.report.anonymous import anonymised, leaves_out_on_purpose

    found, place = find_version(version, store, must_be_current=True), absolute(os.fspath(remote))
    if isinstance(place, Path):
        _check_folder(found, place)
    else:
        check_place(in_bucket(remote))
    source, notes = without_secrets(found)
    if leaves_out_on_purpose(found):
        # Either kind of copy takes the place of the other.
        fields, files = ({"pipeline": source.info["pipeline"]}, {}) if name_rejected else anonymised(found)
        source = source.replacing(fields, files)
    if isinstance(place, Path):
        done = _push_to_folder(found, source, place)
    else:
        done = push_version(found, source, place, check, _show)
    if source.new_files and done.files:
        notes.append("The copy counts the rejected rows but names none. For a backup that does, add --name-rejected.")
    done.notes[:0] = notes
    return done


def _check_folder(version: Version, folder: Path) -> None:
    check_copy(on_this_machine(folder))
    if (home := Refs.holding(version.path)) and real(home.store) == real(folder):
        raise PrepError(f"{folder} is the store that holds this version. Name a new folder for its copy.")


def _push_to_folder(version: Version, source: Source, folder: Path) -> Transfer:
    done = pull_version(source, folder, is_latest_at_home(version), _show)
    done.path = str(folder)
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
    if done.new and isinstance(place, Url) and not refs:
        done.notes += _note_deleted(source, Refs(folder, done.name))
    return done


def _note_deleted(source: Source, here: Refs) -> list[str]:
    """A version that the sender deleted may hold a speaker who withdrew."""
    if read_records(here):  # Versions that were built here were never the bucket's.
        return []
    others = sorted(set(here.ids()) - {source.info["id"]})
    gone = [f"{here.name}@{other}" for other in others if not (source.folder.parent / other / MANIFEST).exists()]
    note = (
        f"{here.store} also holds {', '.join(gone)}, which the bucket does not. If rows were withdrawn, erase them "
        f"with `prep gc {shlex.quote(str(here.store))} --delete {' --delete '.join(gone)}`, and export again."
    )
    return [note] * bool(gone)


def gc_bucket(
    remote: str,
    delete: Collection[str],
    keep_last: int | None,
    previews: bool,
    dry_run: bool,
    search: "Search | None",
) -> "GcResult":
    """Run `prep gc` on a store in a bucket, and erase what this machine has streamed of the deleted versions."""
    from prep.store.gc.bucket import Choice, collect_garbage
    from prep.store.streaming.version import erase_deleted

    # A pipeline file or a folder names the version that it does on this machine.
    here = {name: find_version(name) for name in delete if pipeline_in(name) or ("/" in name and not is_url(name))}
    delete = [here[name].label if name in here else name for name in delete]
    # A bucket has no record of pipeline files. As on disk, versions from the same sources count as one pipeline's.
    choice = Choice(delete, keep_last, previews, lambda info: tuple(source_paths(info["pipeline"])))
    done = collect_garbage(store := in_bucket(remote), choice, dry_run, search)
    if not dry_run and (streamed := erase_deleted(store)):
        done.notes.append(
            f"Emptied your cache of streamed rows, which had read {', '.join(streamed)}. "
            "On any other machine that did, run `prep gc --downloads`."
        )
    return done
