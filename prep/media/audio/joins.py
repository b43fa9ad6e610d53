"""Files that were joined end to end. Each has its own headers and tags, and perhaps its own format."""

import re
from itertools import pairwise

from prep.io.byte_ranges import Extent, find_all, open_window, read_at, window
from prep.io.files import MediaFile
from prep.media.integrity.headers import Header, check_complete
from prep.media.integrity.tags import untagged

_FLAC = re.compile(rb"fLaC[\0\x80]\0\0\x22")
# An ID3 tag up to its first entry or its padding.
_ID3 = re.compile(rb"ID3[\2-\4]\0[\0\x10\x40\x80][\0-\x7f]{4}(?:[A-Z][A-Z0-9]{2}|\0\0\0)")
_BARE_FRAME = re.compile(rb"\xff[\xe0-\xff]")


def joined_files(file: MediaFile, header: Header) -> list[Header]:
    """The header of each, or just this one if the file is not several."""
    if header.extent is None:
        return [header]
    start, stop = header.extent
    joins = list(header.joins)
    with open_window(file, header.extent) as stream:
        if header.kind == "flac":
            joins = list(find_all(stream, _FLAC, 1))
        elif _BARE_FRAME.match(read_at(stream, 0, 2)):
            reached = 0
            for position in find_all(stream, _ID3):
                # A tag's cover art may hold a tag.
                if position > reached:
                    joins.append(position)
                    rest = Extent(position, stop - start)
                    reached = position + untagged(window(stream, rest), rest.stop - rest.start).start
    if not joins:
        return [header]
    edges = [start, *(start + join for join in joins), stop]
    return [check_complete(file, Extent(*pair)) for pair in pairwise(edges)]
