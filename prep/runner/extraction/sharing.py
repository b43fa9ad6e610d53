"""Asking whether several workers can share the rows of one long file."""

from typing import NamedTuple

from prep.core.extractors import FileExtractor
from prep.executors import Executor
from prep.executors.base import die_after
from prep.io.files import MediaFile
from prep.io.locations import Location


class _Question(NamedTuple):
    extractor: FileExtractor
    location: Location
    hang_seconds: float


def shareable(
    extractor: FileExtractor, executor: Executor, hang_seconds: float, locations: list[Location]
) -> set[Location]:
    """Find the files that several workers can share. Workers open them, since a file may crash its decoder."""
    if type(extractor).can_share is FileExtractor.can_share:
        return set(locations)
    # Each worker would fetch all of a remote file, and so would the one that looks.
    questions = [_Question(extractor, location, hang_seconds) for location in locations if not location.is_remote]
    return set(filter(None, executor.map(_answer, questions, on_loss=lambda question: ())))


def _answer(question: _Question) -> Location | None:
    extractor, location, hang_seconds = question
    try:
        die_after(hang_seconds)
        return location if extractor.can_share(MediaFile(location)) else None
    except Exception:
        # The job that reads the file meets the same fault, and reports it for each row.
        return None
    finally:
        die_after(0)
