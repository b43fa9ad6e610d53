"""Downloading a task's objects while its earlier ones are decoded."""

from collections.abc import Generator, Sequence
from contextlib import closing, suppress

from prep.executors.base import die_after
from prep.media.fetched import FetchedFile
from prep.media.files import IN_MEMORY_BYTES, Stamp
from prep.remote import objects
from prep.remote.addresses import is_url
from prep.remote.client import CONCURRENCY, concurrently

Place = tuple[str | None, str | None, Stamp | None]


def _fetch(url: str) -> FetchedFile:
    file = FetchedFile(url)
    # The worker meets these again, when it is the row's turn.
    with suppress(OSError):
        file.fetch()
    return file


def fetch_ahead(places: Sequence[Place]) -> Generator[FetchedFile | None, None, None]:
    """For each place its file, if that is a small object or a folder in a bucket. A task's size bounds the memory."""
    objects.forget()
    wanted: dict[int, str] = {}
    has_folders = False
    for number, (path, member, stamp) in enumerate(places):
        if path and stamp and is_url(path):
            if stamp.info:
                objects.remember(path, stamp.info)
            if member is None and stamp.size <= IN_MEMORY_BYTES:
                wanted[number] = path
                has_folders |= not stamp.info
    # A folder's frames are fetched together already.
    with closing(concurrently(_fetch, list(wanted.values()), 2 if has_folders else CONCURRENCY)) as files:
        for number in range(len(places)):
            if number in wanted:
                die_after(0)
            yield next(files) if number in wanted else None
