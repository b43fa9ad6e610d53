"""UTF-8 that was read as Latin-1 or Windows-1252, as in 'cafÃ©'. Python and RE2 read the pattern alike."""

import re

import pyarrow as pa
import pyarrow.compute as pc

from prep.text.batches import batches, utf8_bytes

_BYTES = bytes(range(0x80, 0xC0))
_FOLLOWERS = sorted({*_BYTES.decode("latin-1"), *_BYTES.decode("cp1252", errors="ignore")})
_FOLLOWER = f"[{''.join(_FOLLOWERS)}]"
_CLOSING, _AFTER_SMALL = "”’»…—–", "\xa0\xad«“‘šž"
# These do follow an accented capital in real text, as in “IRMÃ”.
_TELLING_FOLLOWER = f"[{''.join(char for char in _FOLLOWERS if char not in _CLOSING)}]"
# And these follow a small one, as in 'à « Paris »' and 'píšťala'.
_STRANGE_FOLLOWER = f"[{''.join(char for char in _FOLLOWERS if char not in _CLOSING + _AFTER_SMALL)}]"
_CHARACTER = f"(?:[Â-ß]{_FOLLOWER}|[à-ï]{_FOLLOWER}{{2}})"

MOJIBAKE = "|".join(
    [
        f"{_CHARACTER}{{2}}",
        f"[ÂÃ]{_TELLING_FOLLOWER}",
        f"[à-ï]{_STRANGE_FOLLOWER}{{2}}",
        f"[a-z][Â-Þ]{_FOLLOWER}",
        f"â[€\x80]{_FOLLOWER}?",
        "ï»¿|ï¿½|\ufffd",
    ]
)
# For marking, in Python only: the whole of a damaged run, and not the intact letter before it.
DAMAGED_RUN = f"(?:{MOJIBAKE.replace('[a-z]', '(?<=[a-z])')}){_CHARACTER}*"
# Whatever the bytes above 127 may have become, for a row that is known to be damaged and has been cleaned since.
REMAINS = f"(?i:[À-ÿμ{''.join(_FOLLOWERS)}\ufffd]+)"


def find_mojibake(text: str) -> str | None:
    found = re.search(MOJIBAKE, text)
    return found[0] if found else None


def garbled_parts(texts: pa.ChunkedArray) -> pa.ChunkedArray:
    """Each row's first piece of mojibake, or null."""
    parts = []
    for batch in batches(texts, 1 << 22):
        if utf8_bytes(batch)[0].max(initial=0) < 128 or not pc.any(pc.match_substring_regex(batch, MOJIBAKE)).as_py():
            parts.append(pa.nulls(len(batch), pa.string()))
        else:
            parts.append(pc.struct_field(pc.extract_regex(batch, f"(?P<part>{MOJIBAKE})"), "part"))
    return pa.chunked_array(parts, pa.string())
