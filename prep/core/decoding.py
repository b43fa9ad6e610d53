"""The one place where the bytes of users' files become text.

A byte-order mark decides the encoding. Without one it is the encoding that the user named, or else UTF-8.
"""

import codecs
from collections.abc import Iterable, Iterator
from itertools import chain

import webencodings

from prep.core.errors import PrepError

BAD_BYTES = "\udcff"
"""Stands for bytes that are no text. As a lone surrogate it cannot be encoded, so it cannot be stored unnoticed."""

codecs.register_error("prep.mark", lambda error: (BAD_BYTES, error.end))


def decode_chunks(chunks: Iterable[bytes], encoding: str | None = None, errors: str = "prep.mark") -> Iterator[str]:
    """Decode a stream piece by piece. By default bad bytes become `BAD_BYTES`, so that a caller can tell their line."""
    # Names keep Python's meanings. The web's differ (latin-1 is cp1252 there), and are fewer.
    codec = codecs.lookup(encoding or "utf-8")
    if codec.name.startswith("utf-32"):
        # The web has no UTF-32, and would take its mark for UTF-16's.
        return codecs.iterdecode(chunks, codec.name, errors)
    if codec.name == "utf-16":
        codec = codecs.lookup("utf-16-le")  # as on Windows, for a file with no mark
    pieces, _ = webencodings.iter_decode(chunks, webencodings.Encoding(codec.name, codec), errors)
    first = next(pieces, "")
    if "\0" in first[:2]:
        # UTF-16 with no mark, and UTF-32, can pass for valid text with NULs between its letters.
        raise UnicodeError("it starts with a zero byte, as UTF-16 and UTF-32 do")
    return chain([first], pieces)


def decode(data: bytes, encoding: str | None = None) -> str:
    """Decode a whole file, or raise `UnicodeError`."""
    return "".join(decode_chunks([data], encoding, "strict"))


def decode_file(data: bytes, origin: object) -> str:
    """Decode a file that has no `encoding` option, or raise a `PrepError` that names `origin` and the line."""
    try:
        before, bad, _ = "".join(decode_chunks([data])).partition(BAD_BYTES)
    except UnicodeError:
        before, bad = "", BAD_BYTES
    if bad:
        line = before.count("\n") + 1
        raise PrepError(f"{origin}:{line}: this is not UTF-8 text. Save the file as UTF-8.")
    return before
