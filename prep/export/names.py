"""File and tar member names for ids, which can be any text."""

import re

import pyarrow as pa
import pyarrow.compute as pc
import xxhash

# No dots, because WebDataset ends a key at the first. `~` is left out, so that no id looks like a derived name.
_PLAIN = re.compile(r"[A-Za-z0-9][A-Za-z0-9_-]{0,79}")
# Windows' devices, and NeMo's mark for a segment of another member.
_SPECIAL = re.compile(r"con|prn|aux|nul|com\d|lpt\d|.*-sub\d+", re.IGNORECASE)


def file_name(row_id: str, clashes: bool = False) -> str:
    """The id itself where every file system and reader takes it, else its readable part and a hash."""
    if not clashes and _PLAIN.fullmatch(row_id) and not _SPECIAL.fullmatch(row_id):
        return row_id
    readable = re.sub(r"[^A-Za-z0-9_-]+", "_", row_id)[-60:].strip("_-") or "row"
    return f"{readable}~{xxhash.xxh3_64_hexdigest(row_id.encode())}"


def is_derived(name: str) -> bool:
    """Whether `file_name` could have made this name from another id."""
    return bool(re.search(r"~[0-9a-f]{16}$", name, re.IGNORECASE))


def case_clashes(ids: pa.ChunkedArray) -> pa.ChunkedArray:
    """Whether each id differs from another in letter case alone."""
    lowered = pc.utf8_lower(ids)
    counts = pc.value_counts(lowered)
    return pc.is_in(lowered, counts.field("values").filter(pc.greater(counts.field("counts"), 1)))
