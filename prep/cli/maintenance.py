"""`prep verify`, `prep tag` and `prep gc`."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from prep.cli.common import DEFAULT_PIPELINE, AsJson, FirstVersion, Store, StoreOrPipeline, VersionName
from prep.cli.terminal import megabytes, print_json, print_notes, print_table, printable
from prep.core.errors import PrepError

if TYPE_CHECKING:
    from prep.store.gc.holders import Search
    from prep.store.gc.result import GcResult

_ROWS_SHOWN = 50
_IDS_SHOWN = 5
_DOWNLOADS = ("archives", "copies", "recordings", "streams", "unpacked")


def verify(version: VersionName = DEFAULT_PIPELINE, store: Store = None, as_json: AsJson = False) -> None:
    """Check every byte of a version against its checksums."""
    from prep.config.locate import find_folder, say
    from prep.store import verify as checks
    from prep.store.refs import Refs

    folder = find_folder(version, store, say)
    verdict = checks.verify(folder)
    if as_json:
        print_json({"path": folder, "ok": not verdict.damaged_files, **asdict(verdict)})
    elif not verdict.damaged_files:
        print(f"{printable(str(folder))} is intact: {verdict.files:,} files, {megabytes(verdict.bytes)}.")
    else:
        print_table(["damaged file"], [[name] for name in verdict.damaged_files])
        if rows := verdict.damaged_rows:
            print()
            print_table(
                ["damaged row", "split", "column"], [[r["id"], r["split"], r["column"]] for r in rows[:_ROWS_SHOWN]]
            )
        if len(rows) > _ROWS_SHOWN:
            print(f"and {len(rows) - _ROWS_SHOWN:,} more, which --json lists")
    refs = Refs.holding(folder)
    if not verdict.damaged_files:
        if refs is not None:
            # It may have been restored from a copy. A read-only store keeps the mark.
            with suppress(OSError):
                refs.set_mark(folder.name, "damaged", False)
        return
    if refs is None:
        raise PrepError("The version is damaged. Copy it again from its store.")
    from prep.store.repair import prepare_repair

    try:
        prepare_repair(refs, folder.name, verdict.damaged_files)
    except OSError as error:
        raise PrepError(f"The version is damaged, and its store cannot be written to ({error.strerror}).") from None
    raise PrepError("The version is damaged. Run its pipeline again to rebuild what is listed.")


def tag(
    version: FirstVersion,
    name: Annotated[str, typer.Argument(metavar="TAG", help="Then the version is also NAME@TAG.")],
    remove: Annotated[bool, typer.Option("--remove", help="Take the tag off.")] = False,
    move: Annotated[bool, typer.Option("--move", help="Take the tag from the version that has it.")] = False,
    store: Store = None,
) -> None:
    """Name a version, and keep `prep gc` from ever deleting it."""
    from prep.config.locate import find_version, history_of
    from prep.store.locking import working_in
    from prep.store.refs import Refs, as_tag

    found = find_version(version, store)
    refs = Refs.holding(found.path)
    if refs is None:
        raise PrepError(f"{found.path} is in no store, so it cannot have tags.")
    with working_in(refs.store) as scratch, refs.changing():
        holder = refs.tags().get(as_tag(name))
        if not found.path.exists():
            raise PrepError(f"{refs.name}@{found.id} has just been deleted.")
        if remove and holder != found.id:
            raise PrepError(f"{refs.name}@{found.id} has no tag '{name}'.")
        if holder and (own := history_of(version, store)) and (owner := own.owner_of(holder)):
            raise PrepError(
                f"{owner} is also called '{refs.name}', and one of its versions has the tag '{name}'. "
                "Choose another tag, or give each file a `name` of its own."
            )
        if holder not in (None, found.id) and not move:
            raise PrepError(f"{refs.name}@{holder} has the tag '{name}'. Add --move to take it from there.")
        refs.set_tag(name, None if remove else found.id, scratch)
    print(f"{refs.name}@{found.id} is {'no longer' if remove else 'also'} {refs.name}@{name}")


def _clear_downloads(dry_run: bool) -> int:
    import shutil

    from prep.core.settings import user_cache

    files = [path for kind in _DOWNLOADS for path in user_cache().glob(f"{kind}/**/*") if path.is_file()]
    freed = sum(path.lstat().st_size for path in files)
    if not dry_run:
        # An unpacked zip counts as whole for as long as its folder is there.
        for folder in list(user_cache().glob("unpacked/*")):
            shutil.rmtree(folder.replace(folder.with_name(f".{folder.name}")), ignore_errors=True)
        for path in files:
            path.unlink(missing_ok=True)
    return freed


def _gc_on_disk(
    where: Path | None,
    store: Path | None,
    delete: Sequence[str],
    keep_last: int | None,
    previews: bool,
    dry_run: bool,
    search: "Search | None",
) -> "GcResult":
    from prep.config.locate import find_folder, find_refs, refuse, say
    from prep.store.gc.disk import collect_garbage
    from prep.store.refs import Refs

    home, chosen, own = find_refs(where, store)
    folders = [
        find_folder(name, None, say) if Path(name).is_file() else find_folder(name, home, refuse) for name in delete
    ]
    for folder in folders:
        refs = Refs.holding(folder.resolve())
        if refs is None or refs.store != home.resolve():
            raise PrepError(f"{folder} is not a version in the store {home}.")

    spared: list[str] = []

    def choose() -> list[Path]:
        if not (folders or keep_last or previews):
            return []
        from prep.config.retention import choose_versions

        return choose_versions(home, chosen, own.path if own else None, folders, keep_last, previews, spared)

    result = collect_garbage(home, choose, dry_run, search)
    result.notes += spared
    return result


def gc(
    where: StoreOrPipeline = None,
    delete: Annotated[list[str] | None, typer.Option(metavar="VERSION", help="Delete this version.")] = None,
    keep_last: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="Delete all but the N newest versions of each pipeline.")
    ] = None,
    previews: Annotated[bool, typer.Option("--previews", help="Delete the versions that --limit made.")] = False,
    downloads: Annotated[
        bool, typer.Option("--downloads", help="Delete the copies of media in ~/.cache/prep. Stop all runs first.")
    ] = False,
    holding_id: Annotated[
        list[str] | None, typer.Option(metavar="ID", help="Say which kept versions hold this row or recording.")
    ] = None,
    holding_speaker: Annotated[
        list[str] | None, typer.Option(metavar="SPEAKER", help="Say which kept versions hold this speaker's rows.")
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Say what would be freed, and change nothing.")] = False,
    store: Store = None,
    as_json: AsJson = False,
) -> None:
    """Erase the rows that no version holds, on disk or in a bucket. No version is deleted unless asked for."""
    from prep.config.recognition import DEFAULT_STORE
    from prep.core.addresses import bucket_address
    from prep.store.gc.holders import Search
    from prep.store.gc.result import GcResult

    is_asked = holding_id or holding_speaker
    search = Search(holding_id or (), holding_speaker or ()) if is_asked else None
    if address := bucket_address(str(where or store)):
        from prep.api.sync import gc_bucket

        result = gc_bucket(address, delete or (), keep_last, previews, dry_run, search)
    elif downloads and not (where or store or delete or is_asked or DEFAULT_STORE.exists()):
        # A machine that only streams has no store.
        result = GcResult()
    else:
        result = _gc_on_disk(where, store, delete or (), keep_last, previews, dry_run, search)
    if downloads:
        result.freed_bytes += _clear_downloads(dry_run)
    if search:
        result.holding = search.held
        result.notes += search.notes()
    print_notes(result.notes)
    if as_json:
        print_json({"dry_run": dry_run, **asdict(result)})
        return
    for name in result.deleted:
        print(f"{'Would delete' if dry_run else 'Deleted'} {name}")
    print(
        f"{'Would free' if dry_run else 'Freed'} {megabytes(result.freed_bytes)}: "
        f"{result.dropped_packs:,} pack(s) unused, {result.compacted_packs:,} partly used."
    )
    if result.holding:
        print_table(["still held by", "split", "rows", "such as"], [_holder_line(**each) for each in result.holding])
    elif search and search.doubts():
        print("None of those rows was found, which does not show that they are gone: see the notes.")
    elif search:
        print("No kept version holds those rows.")
    if search:
        print(
            "gc does not reach the corpus's manifests and recordings, a corrections file and its hidden journal, "
            "exports, models, or other stores, such as those that pulled a version."
        )


def _holder_line(version: str, split: str, ids: list[str]) -> list[str]:
    return [version, split, f"{len(ids):,}", ", ".join(ids[:_IDS_SHOWN])]
