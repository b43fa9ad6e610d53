"""Opening a file with FFmpeg, through PyAV."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, BinaryIO

import av
from av.container import InputContainer

from prep.core.errors import Unreadable
from prep.io.byte_ranges import Extent, open_window
from prep.io.files import MediaFile
from prep.media.integrity.structure import check_structure

# A playlist names other files or addresses. Their bytes are in no cache key, so none may be opened.
_OPTIONS = {"protocol_whitelist": "none", "err_detect": "crccheck"}
# Old files have tags that are not UTF-8. PyAV 19, which needs Python 3.12, forgives them and has dropped the option.
_ANY_TAGS: dict[str, Any] = {"metadata_errors": "ignore"} if av.__version__.startswith("18.") else {}


def _is_indexed_mp4(stream: BinaryIO) -> bool:
    head = stream.read(4096)
    stream.seek(0)
    return head[4:8] == b"ftyp" and b"mvex" not in head


@contextmanager
def open_container(
    file: MediaFile, options: Mapping[str, str] | None = None, extent: Extent | None = None, known: str | None = None
) -> Iterator[InputContainer]:
    """Open the file, or its bytes in `extent`, in the format that is `known` or else found.

    FFmpeg's errors, on opening or inside the block, become `Unreadable`. I/O errors pass through.
    """
    reason, problem = "undecodable", "it is not audio or video in a known format"
    try:
        with open_window(file, extent) as stream:
            chosen = {**_OPTIONS, **(options or {})}
            if _is_indexed_mp4(stream):
                # FFmpeg would try every format, and then decode a little of every stream. The index says enough.
                chosen["codec_whitelist"], known = "none", "mov"
            with av.open(stream, "r", known, container_options=chosen, **_ANY_TAGS) as opened:
                reason, problem = "corrupt", "it is damaged"
                with open_window(file, extent) as again:
                    check_structure(again, opened.format.name)
                yield opened
    except MemoryError:
        raise
    except av.FFmpegError as error:
        raise Unreadable(reason, f"{problem} ({error.strerror})") from None


def no_decoder(media: str) -> Unreadable:
    advice = "convert it with a program that can, such as the ffmpeg command"
    return Unreadable("unsupported", f"its {media} is in a codec that PyAV's FFmpeg cannot decode; {advice}")
