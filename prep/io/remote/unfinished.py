"""Telling an export that is still being written to a bucket, or was stopped, from a whole one."""

from contextlib import suppress

from prep.core.errors import PrepError
from prep.io.paths import Url
from prep.io.remote.client import Refused, concurrently

# Hidden, so that loaders which take every JSON file in a folder for data pass over it.
RECORD = ".prep-export.json"
NOTES = ".prep-export-unfinished"
OWNER = f"{NOTES}/owner"
# How deep in an export its manifests and shards lie.
LEVELS = 3


def refuse_unfinished(place: Url) -> None:
    """Its shards would read as a smaller corpus, with no error."""
    folders = [place, *place.parents[:LEVELS]]
    # Credentials that may not list cannot tell that an object is absent.
    with suppress(Refused):
        for folder, is_marked in zip(folders, concurrently(Url.exists, [f / OWNER for f in folders]), strict=True):
            if is_marked:
                raise PrepError(f"{folder} is an export that has not finished. Wait for it, or export it again.")
