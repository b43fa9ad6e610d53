"""How much a manifest may hold. Each limit is far above real use, and keeps a hostile file from taking the machine."""

from typing import TYPE_CHECKING

from prep.core.errors import PrepError
from prep.io.paths import AnyPath, Url
from prep.io.remote import objects

if TYPE_CHECKING:
    from zipfile import ZipFile

# A three-hour recording with every word aligned is a line of about 3 MB.
LINE_CHARACTERS = 32 << 20
# JSON that is not JSON Lines is held whole, and is often written as one line.
DOCUMENT_BYTES = 1 << 30
COLUMNS = 1000
# Real manifests shrink 5 to 50 times.
UNPACKED_RATIO = 500
UNPACKED_BYTES = 128 << 20


def most_unpacked(path: AnyPath) -> int:
    """The most bytes that a compressed file may hold."""
    size = objects.stat(str(path)).size if isinstance(path, Url) else path.stat().st_size
    return max(UNPACKED_BYTES, UNPACKED_RATIO * size)


def unpacks_too_far(path: AnyPath) -> PrepError:
    return PrepError(
        f"{path}: it unpacks to over {UNPACKED_BYTES >> 20} MB and over {UNPACKED_RATIO} times its own size, "
        "which is the limit. If you trust it, unpack it first."
    )


def check_zip(path: AnyPath, archive: "ZipFile") -> None:
    """Raise if a zip's members are too large for its size."""
    if sum(member.file_size for member in archive.infolist()) > most_unpacked(path):
        raise unpacks_too_far(path)


def check_width(path: AnyPath, line: int, columns: int) -> None:
    if columns > COLUMNS:
        raise PrepError(f"{path}:{line}: there are {columns:,} columns, and a manifest may have {COLUMNS:,}.")
