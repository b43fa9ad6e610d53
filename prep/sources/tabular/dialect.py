"""How one delimited file is written: where its header is, what separates cells, and what a quote means."""

from collections.abc import Iterable, Sequence

import pyarrow.compute as pc

from prep.core.addresses import without_secrets
from prep.core.errors import PrepError
from prep.io.csv_dialect import DELIMITERS, Dialect
from prep.io.paths import AnyPath
from prep.sources.roles import USUAL_KEYS, name_key
from prep.sources.spec import Source
from prep.sources.tabular.text_files import Block

# How far down a header may stand.
TITLE_LINES = 50
HEADER_CHARACTERS = 10_000


def find_header(path: AnyPath, head: Sequence[str], source: Source) -> tuple[int, str]:
    """The position and delimiter of the line that names the most columns that we know."""
    dialects = {mark: Dialect(mark) for mark in source.delimiter or DELIMITERS}
    head = [line[:HEADER_CHARACTERS] for line in head]
    if source.header:
        fits = {mark: sum(len(dialects[mark].split(line)) == len(source.header) for line in head) for mark in dialects}
        return -1, max(fits, key=fits.__getitem__)
    known = USUAL_KEYS | {name_key(name) for name in source.columns.values() if name}
    candidates = []
    for position, line in enumerate(head):
        for mark, dialect in dialects.items():
            cells = dialect.split(line)
            if not (named := len(known.intersection(map(name_key, cells)))):
                continue
            # One word can be a title or a transcript too, but then the next line is seldom as wide.
            below = next((other for other in head[position + 1 :] if other.strip()), line)
            candidates.append((named, len(dialect.split(below)) == len(cells), -position, len(cells), mark))
    if not candidates:
        first, text = next((number, text) for number, text in enumerate(head, 1) if text.strip() or number == len(head))
        raise PrepError(
            f"{path}:{first}: found no header that names a column such as audio, path or text; the file starts with "
            f"{without_secrets(text)[:80]!r}. Say which column is which, as in "
            "`columns: {audio: clip, text: words}`, or name the columns of a file without a header, as in "
            "`header: [audio, text]`."
        )
    _, _, position, _, mark = max(candidates)
    return -position, mark


def uses_quoting(blocks: Iterable[Block], header: str, delimiter: str, by_default: bool) -> bool:
    """Whether quotes are CSV's or plain text. Tab- and bar-separated files come both ways."""
    if delimiter not in "\t|" or '"' in header:
        return True
    mark = Dialect(delimiter).escaped
    doubled = rf'(^|{mark})"[^"{mark}]*""'
    bare = rf'[^" {mark}] *" *[^" \n{mark}]|(^|{mark}) *[^" {mark}][^"{mark}]*"[^"{mark}]+"'
    votes = 0
    for lines in (block.lines_with(b'"') for block in blocks if b'"' in block.data):
        votes += pc.match_substring_regex(lines, doubled).true_count - pc.match_substring_regex(lines, bare).true_count
    return votes > 0 if votes else by_default
