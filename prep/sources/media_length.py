"""The length of a media file, for the readers that check a manifest's times against it."""

import os

from prep.core.addresses import is_url
from prep.core.errors import Unreadable


def length_of(file: str | None, member: str | None) -> float | None:
    """Return the seconds of audio in a file or its member, or None if they cannot be told."""
    if not file or not (is_url(file) or os.path.isfile(file)):
        return None
    from prep.io.files import MediaFile
    from prep.io.locations import Location
    from prep.io.members import is_computed
    from prep.media.audio.decode import probe_seconds

    try:
        return None if is_computed(member) else probe_seconds(MediaFile(Location(file, member))) or None
    except (Unreadable, OSError, ValueError):
        return None
