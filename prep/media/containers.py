"""Opening a file with FFmpeg, through PyAV."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import av
from av.container import InputContainer

from prep.errors import Unreadable
from prep.media.files import MediaFile

# A playlist names other files or addresses. Their bytes are in no cache key, so none may be opened.
_OPTIONS = {"protocol_whitelist": "none", "err_detect": "crccheck"}


@contextmanager
def open_container(file: MediaFile, options: Mapping[str, str] | None = None) -> Iterator[InputContainer]:
    """FFmpeg's errors, on opening or inside the block, become `Unreadable`. I/O errors pass through."""
    reason, problem = "undecodable", "it is not audio or video in a known format"
    try:
        with (
            file.open() as stream,
            av.open(stream, "r", container_options={**_OPTIONS, **(options or {})}, metadata_errors="ignore") as opened,
        ):
            reason, problem = "corrupt", "it is damaged"
            yield opened
    except MemoryError:
        raise
    except av.FFmpegError as error:
        raise Unreadable(reason, f"{problem} ({error.strerror})") from None
