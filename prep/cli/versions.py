"""`prep versions`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from prep.cli.common import AsJson, Store
from prep.cli.terminal import hours, print_json, print_table
from prep.errors import PrepError


def versions(
    where: Annotated[
        Path | None, typer.Argument(metavar="[STORE|PIPELINE]", help="A store, or a pipeline file. By default ./build.")
    ] = None,
    store: Store = None,
    as_json: AsJson = False,
) -> None:
    """List the versions in a store, oldest first."""
    from prep.config.locate import DEFAULT_STORE, pipeline_shelf
    from prep.store.versions import Version, shelves

    where = where or store or DEFAULT_STORE
    if not where.exists():
        raise PrepError(f"There is no store or pipeline file at {where}. Name one: prep versions STORE")
    listed: list[dict[str, Any]] = []
    for shelf in [pipeline_shelf(where, store)] if where.is_file() else shelves(where):
        found = [Version.open(shelf.folder / version_id) for version_id in shelf.ids()]
        listed += [
            {
                "name": shelf.name,
                "version": version.id,
                "path": version.path,
                "created": version.info["created"],
                "latest": version.id == shelf.latest_id(),
                "preview": shelf.is_preview(version.id),
                "splits": version.splits,
            }
            for version in sorted(found, key=lambda version: version.info["created"])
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
        "latest" if version["latest"] else "preview" if version["preview"] else "",
    ]
