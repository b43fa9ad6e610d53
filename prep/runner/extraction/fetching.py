"""Downloading a task's objects while its earlier ones are decoded."""

from collections.abc import Generator, Sequence
from contextlib import closing, suppress

from prep.executors.base import die_after
from prep.io.fetched import FetchedFile
from prep.io.files import IN_MEMORY_BYTES
from prep.io.remote import objects
from prep.io.remote.client import CONCURRENCY, concurrently
from prep.runner.extraction.tasks import Job


def _fetch(url: str) -> FetchedFile:
    file = FetchedFile(url)
    # The worker meets these again, when it is the row's turn.
    with suppress(OSError):
        file.fetch()
    return file


def fetch_ahead(jobs: Sequence[Job]) -> Generator[FetchedFile | None, None, None]:
    """Yield each job's file if that is a small object or a folder in a bucket. A task's size bounds the memory."""
    objects.forget()
    wanted: dict[int, str] = {}
    has_folders = False
    for number, job in enumerate(jobs):
        if job.location and job.location.is_remote and (stat_signature := job.stat_signature):
            path, member = job.location
            if stat_signature.info:
                objects.remember(path, stat_signature.info)
            if member is None and stat_signature.size <= IN_MEMORY_BYTES:
                wanted[number] = path
                has_folders |= not stat_signature.info
    # A folder's frames are fetched together already.
    with closing(concurrently(_fetch, list(wanted.values()), 2 if has_folders else CONCURRENCY)) as files:
        for number in range(len(jobs)):
            if number in wanted:
                die_after(0)
            yield next(files) if number in wanted else None
