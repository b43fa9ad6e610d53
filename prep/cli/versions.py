"""`prep versions`."""

import os
from collections.abc import Sequence
from typing import Any

from prep.cli.common import AsJson, Store, StoreOrPipeline
from prep.cli.terminal import hours, print_json, print_notes, print_table


def versions(where: StoreOrPipeline = None, store: Store = None, as_json: AsJson = False) -> None:
    """List the versions in a store, oldest first."""
    from prep.config.locate import describe_change, find_refs
    from prep.core.addresses import bucket_address
    from prep.io.paths import Url
    from prep.store.records import read_records
    from prep.store.refs import Refs, RefsReader

    listed: list[dict[str, Any]] = []
    store_refs: Sequence[Refs | RefsReader[Url]]
    if address := bucket_address(str(where or store)):
        from prep.store.sync.remote import pushed_refs

        store_refs, own = pushed_refs(Url(address)), None
    else:
        _, store_refs, own = find_refs(where, store)
    if own and (change := describe_change(own)):
        print_notes([change])
    for refs in store_refs:
        (found, errors), tags = refs.infos(), refs.tags()
        print_notes(errors)
        records, files = [], {}
        if isinstance(refs, Refs):
            records = read_records(refs)
            files = {path: record for record in records if (path := record.path(refs))}
        latest = {own.latest} if own else {refs.latest_id(), *(record.latest for record in records)}
        listed += [
            {
                "name": refs.name,
                "version": info["id"],
                "path": folder,
                "created": info["created"],
                "latest": info["id"] in latest,
                "preview": refs.is_marked(info["id"], "preview"),
                "damaged": refs.is_marked(info["id"], "damaged"),
                "tags": [tag for tag, tagged in tags.items() if tagged == info["id"]],
                "pipelines": [path for path, record in files.items() if info["id"] in record.ids],
                "splits": info["splits"],
            }
            for folder, info in found
            if own is None or info["id"] in own.ids
        ]
    if as_json:
        print_json({"versions": listed})
    elif listed:
        # Files are shown where a name does not tell them apart.
        files_and_names = {(path, version["name"]) for version in listed for path in version["pipelines"]}
        is_shared = own is None and len(files_and_names) > len({name for _, name in files_and_names})
        rows = [_cells(version, is_shared) for version in listed]
        print_table(["version", "created (UTC)", "kept", "rejected", "hours", ""], rows, right=[2, 3, 4])
    else:
        print("No versions yet. `prep run PIPELINE` builds one.")


def _cells(version: dict[str, Any], with_files: bool) -> list[str]:
    files = [f"from {os.path.relpath(path)}" for path in version["pipelines"] if with_files]
    splits = version["splits"].values()
    return [
        f"{version['name']}@{version['version']}",
        version["created"][:19].replace("T", " "),
        *(f"{sum(split[count] for split in splits):,}" for count in ("kept", "rejected")),
        hours(sum(split["seconds"] or 0 for split in splits) or None),
        ", ".join([mark for mark in ("latest", "preview", "damaged") if version[mark]] + version["tags"] + files),
    ]
