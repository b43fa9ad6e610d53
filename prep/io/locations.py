"""Where a row's media lies."""

from typing import NamedTuple

from prep.core.addresses import is_url


class Location(NamedTuple):
    """A file or a folder of frames, on disk or in a bucket, and perhaps a part of it."""

    path: str
    """A path on this machine, or an address such as `s3://bucket/key`, which no `Path` can hold."""
    member: str | None = None
    """How to get at media that lies inside the file (see `prep.io.members`)."""

    @property
    def is_remote(self) -> bool:
        return is_url(self.path)
