"""The one place where the bytes of users' files become text.

A byte-order mark decides the encoding. Without one it is the encoding that the user named, or else UTF-8.
"""

import codecs
import json
from collections.abc import Iterable, Iterator
from itertools import chain

import webencodings

from prep.core.errors import PrepError

BAD_BYTES = "\udcff"
"""Stands for bytes that are no text. As a lone surrogate it cannot be encoded, so it cannot be stored unnoticed."""

codecs.register_error("prep.mark", lambda error: (BAD_BYTES, error.end))


class WrongEncoding(UnicodeError):
    """Text is in UTF-16 or UTF-32, and was not named as that."""

    def __init__(self, likely: str) -> None:
        super().__init__(f"it looks like {likely}")
        self.likely = likely


def decode_chunks(chunks: Iterable[bytes], encoding: str | None = None, errors: str = "prep.mark") -> Iterator[str]:
    """Decode a stream piece by piece. By default bad bytes become `BAD_BYTES`, so that a caller can tell their line."""
    head = next(rest := iter(chunks), b"")
    chunks = chain([head], rest)
    # This guess only words a refusal. Nothing is decoded by it.
    likely = json.detect_encoding(head[:4])
    # Names keep Python's meanings. The web's differ (latin-1 is cp1252 there), and are fewer.
    name = codecs.lookup(encoding or "utf-8").name
    if (name, likely) == ("utf-16", "utf-16-be") or (name == "utf-32" and likely not in (name, "utf-8")):
        raise WrongEncoding(likely)
    if name.startswith("utf-32"):
        # The web has no UTF-32, and would take its mark for UTF-16's.
        return codecs.iterdecode(chunks, "utf-32" if likely == "utf-32" else name, errors)
    if name == "utf-16":
        name = "utf-16-le"  # as on Windows, for a file with no mark
    pieces, _ = webencodings.iter_decode(chunks, webencodings.Encoding(name, codecs.lookup(name)), errors)
    first = next(pieces, "")
    if "\0" in first[:2]:
        # UTF-16 with no mark, and UTF-32, can pass for valid text with NULs between its letters.
        raise WrongEncoding(likely) if any(head[:4]) and likely != "utf-8" else UnicodeError("it starts with zeros")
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
