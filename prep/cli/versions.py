"""`prep versions`."""

from typing import Any

from prep.cli.common import AsJson, Store, StoreOrPipeline
from prep.cli.terminal import hours, print_json, print_notes, print_table


def versions(where: StoreOrPipeline = None, store: Store = None, as_json: AsJson = False) -> None:
    """List the versions in a store, oldest first."""
    from prep.config.locate import find_shelves

    listed: list[dict[str, Any]] = []
    for shelf in find_shelves(where, store, in_bucket=True)[1]:
        (found, errors), tags = shelf.versions(), shelf.tags()
        print_notes(errors)
        listed += [
            {
                "name": shelf.name,
                "version": version.id,
                "path": version.path,
                "created": version.info["created"],
                "latest": version.id == shelf.latest_id(),
                "preview": shelf.is_marked(version.id, "preview"),
                "damaged": shelf.is_marked(version.id, "damaged"),
                "tags": [tag for tag, tagged in tags.items() if tagged == version.id],
                "splits": version.splits,
            }
            for version in found
        ]
    if as_json:
        print_json({"versions": listed})
    elif listed:
        print_table(["version", "created (UTC)", "kept", "rejected", "hours", ""], map(_cells, listed), right=[2, 3, 4])
    else:
        print("No versions yet. `prep run PIPELINE` builds one.")


def _cells(version: dict[str, Any]) -> list[str]:
    splits = version["splits"].values()
    return [
        f"{version['name']}@{version['version']}",
        version["created"][:19].replace("T", " "),
        *(f"{sum(split[count] for split in splits):,}" for count in ("kept", "rejected")),
        hours(sum(split["seconds"] or 0 for split in splits) or None),
        ", ".join([mark for mark in ("latest", "preview", "damaged") if version[mark]] + version["tags"]),
    ]
