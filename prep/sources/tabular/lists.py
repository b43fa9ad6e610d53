"""Lists without a header that give each media file's transcript on a line, as corpora and TTS toolkits write them."""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import takewhile

import numpy as np
import pyarrow.compute as pc

from prep.core.errors import PrepError
from prep.io.paths import AnyPath
from prep.sources.paths import MEDIA
from prep.sources.records import MALFORMED, Records
from prep.sources.spec import Source
from prep.sources.tabular.cell_kinds import NUMBER, mostly
from prep.sources.tabular.delimited import read_delimited
from prep.sources.tabular.dialect import Dialect
from prep.sources.tabular.list_columns import MAY_BE_TIMES, Naming, name_columns
from prep.sources.tabular.tables import Column, trimmed
from prep.sources.tabular.text_files import filled_lines

LJSPEECH = ("id", "raw_text", "text")
_SAMPLED_LINES = 400
_KEY = r"[^\s,;:|()\"]+"
# Lines whose text may hold any mark.
_PATTERNS = (
    rf'^\(\s*(?P<id>{_KEY})\s+"(?P<text>.*)"\s*\)$',  # Festival, as in CMU ARCTIC
    rf"^(?P<id>{_KEY})\s*[:,;|]\s*(?P<text>.*)$",  # JSUT
    rf"^(?:<s>)?(?P<text>.*?)(?:</s>)?\s*\((?P<id>{_KEY})\)$",  # sclite and Sphinx
    rf"^(?P<id>{_KEY})(?:\s+|$)(?P<text>.*)$",  # Kaldi, as in AISHELL-1
)
_COMMENT = r"^([#;](\s|[#;]|$)|sep=.$)"
# A list whose first lines all have the pattern loses these marks: AISHELL-3's pinyin, and DataBaker's pauses.
_ANNOTATIONS = {r"^(\p{Han}+ [a-z]+[1-5] ?)+$": r" [a-z]+[1-5] ?", r"\p{Han}#4|^([a-z]+[1-6] ?)+$": r"#[1-4]"}
# GPT-SoVITS and Bert-VITS2 write countries for these.
_COUNTRY_CODES = {"jp": "ja", "kr": "ko"}


@dataclass(frozen=True)
class Layout:
    """How a list's lines split into cells, and what the columns are."""

    naming: Naming
    delimiter: str | None = None
    pattern: str | None = None
    """With a group for each column, where no delimiter is enough to part the cells."""
    quoting: bool | None = None
    has_header: bool = False
    """Whether the first line names the columns, in words that give no roles."""


def _ending_in_text(
    lines: Sequence[str], rows: list[list[str]], mark: str, is_known: Callable[[str], bool] | None
) -> Layout | None:
    """The layout of lines that have codes, and then a sentence whose commas are its own."""
    cells = zip(*(cells[:-1] for cells in rows if cells[1:]), strict=False)
    codes = max(1, len(list(takewhile(lambda column: all(re.fullmatch(r"\S*[0-9_.]\S*", c) for c in column), cells))))
    split = [[cell.strip() for cell in line.split(mark, codes)] for line in lines]
    naming = name_columns([cells for cells in split if len(cells) > codes], is_known)
    if not naming or naming.names[-1] != "text" or "raw_text" in naming.names:
        return None
    groups = "".join(rf"(?P<{name}>[^{mark}]*?)\s*{mark}\s*" for name in naming.names[:-1])
    return Layout(naming, mark, f"^{groups}(?P<text>.*)$")


def _delimited(
    lines: Sequence[str], mark: str, source: Source, is_known: Callable[[str], bool] | None
) -> Layout | None:
    quoting = source.quoting
    if quoting is None and (mark in ",;" or all(line.startswith('"') for line in lines)):
        quoting = True
    split = Dialect(mark, bool(quoting)).split
    rows = [[cell.strip() for cell in split(line.rstrip(f"{mark} "))] for line in lines]
    is_file = re.compile(r"[0-9./]").search
    has_header = (
        len(rows) > 1
        and all(re.fullmatch(r"[^\W\d]+( [^\W\d]+)?", cell) for cell in rows[0])
        and all(any(map(is_file, cells[:2])) for cells in rows[1:])
        and not (is_known and any(map(is_known, rows[0])))
    )
    rows, lines = rows[has_header:], lines[has_header:]
    widths = Counter(len(cells) for cells in rows if len(cells) > 1)
    if 2 * widths.total() <= len(rows):
        return None

    def naming(width: int) -> Naming | None:
        return name_columns([(cells + [""] * width)[:width] for cells in rows if 1 < len(cells) <= width], is_known)

    usual = max(widths, key=lambda width: (widths[width], width))
    found = naming(usual)
    if mark in ",;" and not any(f'{mark}"' in line for line in lines):
        goes_on = re.compile(rf"\w \w[^{mark}]*{mark} +[^\W\d]")
        if len(widths) > 1 or (found and found.doubt) or any(map(goes_on.search, lines)):
            layout = _ending_in_text(lines, rows, mark, is_known)
            return layout and replace(layout, has_header=has_header)
    # LJSpeech's imitators leave the third column out where it would repeat the second.
    if usual == 2 and widths[3] and (wider := naming(3)) and wider.names == LJSPEECH:
        found = wider
    return found and Layout(found, mark, quoting=quoting, has_header=has_header)


def _matched(lines: Sequence[str], pattern: str, is_known: Callable[[str], bool] | None) -> Layout | None:
    found = filter(None, map(re.compile(pattern).match, map(str.strip, lines)))
    rows = [(match["id"], match["text"].strip()) for match in found]
    if 2 * len(rows) <= len(lines) or not (naming := name_columns(rows, is_known)) or naming.names != ("id", "text"):
        return None
    # The first words of a prose's lines are no names of files.
    keys, texts = [key for key, _ in rows], [text for _, text in rows]
    if not (mostly(re.compile(r"[0-9_/]|\.\w").search, keys) or (is_known and mostly(is_known, keys))):
        return None
    if mostly(re.compile(r"(\S+ )?([0-9]+\.[0-9]+\s+){2}").match, texts):
        naming = naming._replace(doubt=MAY_BE_TIMES)
    elif pattern == _PATTERNS[-1] and (wider := _with_more_columns(rows)):
        return wider
    elif pattern == _PATTERNS[-1] and _may_open_with_speaker(texts):
        naming = naming._replace(doubt="each text may open with its speaker (`header: [audio, speaker, text]`)")
    return Layout(naming, pattern=pattern)


def _is_speaker(word: str, key: str) -> bool:
    is_code_in_key = word != key and key.startswith(word) and re.fullmatch(r"[A-Za-z_-]+[0-9]+", word)
    return bool(is_code_in_key or re.fullmatch(r"(?i)(speaker|spkr?)[-_]?[0-9]+", word))


def _with_more_columns(rows: list[tuple[str, str]]) -> Layout | None:
    """The layout of lines with more cells between spaces: `id speaker text`, wav2letter's `id file size text`."""
    words = [(key, *[*text.split(maxsplit=2), "", ""][:2]) for key, text in rows]
    if all(MEDIA.search(first) for _, first, _ in words):
        has_sizes = all(NUMBER.fullmatch(second) for _, _, second in words)
        names = ("id", "audio", "size", "text") if has_sizes else ("id", "audio", "text")
    elif all(second and _is_speaker(first, key) for key, first, second in words):
        names = ("id", "speaker", "text")
    else:
        return None
    return parted_by_spaces(names)


def parted_by_spaces(names: tuple[str, ...]) -> Layout:
    """The layout of cells between spaces, of which the last takes the rest of the line."""
    cells = "".join(rf"(?P<{name}>[^\s]+)\s+" for name in names[:-1])
    return Layout(Naming(names, has_sentences=True), pattern=f"^{cells}(?P<{names[-1]}>.*)$")


def _may_open_with_speaker(texts: list[str]) -> bool:
    """Whether a few words or numbers open all the texts, and a sentence begins after them."""
    openings = [match for text in texts if (match := re.match(r"(\S+)\s+(\S+)\s", text))]
    if len(texts) < 4 or len(openings) < 0.8 * len(texts) or 2 * len({match[1] for match in openings}) > len(texts):
        return False
    is_apart = sum(not match[1].isupper() and match[2][0].isupper() for match in openings) >= 0.9 * len(openings)
    is_varied = len({match[2] for match in openings}) > len({match[1] for match in openings})
    return (is_apart and is_varied) or all(match[1].isdigit() and not match[2].isdigit() for match in openings)


def find_layout(lines: Sequence[str], source: Source, is_known: Callable[[str], bool] | None = None) -> Layout | None:
    """How a list with these first lines is written. None if it is no list of files and text."""
    lines = [line for line in lines[:_SAMPLED_LINES] if not re.match(_COMMENT, line) and line.strip("|,; \t")]
    if not lines or re.match(r"\s*[{[<](?!s>)", lines[0]):
        return None
    has_tabs = 2 * sum("\t" in line.strip() for line in lines) >= len(lines)
    if has_tabs and not source.delimiter and {line.strip().count("\t") for line in lines} == {0, 1}:
        # Someone has typed a space for a tab.
        return _matched(lines, _PATTERNS[-1], is_known)
    for mark in source.delimiter or ("|\t" if has_tabs else "|,;"):
        layout = _delimited(lines, mark, source, is_known)
        if layout and (mark == "\t" or source.delimiter or not _has_text_in_key(lines, layout)):
            return layout
    if has_tabs or source.delimiter:
        return None
    return next(filter(None, (_matched(lines, pattern, is_known) for pattern in _PATTERNS)), None)


def _has_text_in_key(lines: Sequence[str], layout: Layout) -> bool:
    """Whether the delimiter belongs to the sentence, as in `utt1 one, two`."""
    if layout.naming.names[0] != "id":
        return False
    keys = [line.partition(layout.delimiter or "")[0].strip() for line in lines]
    sign = r"\t|^\S*[0-9]\S*( \S+){3}" if layout.delimiter == "|" else r"\s|\w:\w\w"
    return mostly(lambda key: re.search(sign, key) and not re.search(r"^[^\t]*\.\w{2,4}\"?$", key), keys)


class UnclearColumns(PrepError):
    """A list of transcripts whose data does not tell which column is which."""


def refuse_doubt(path: AnyPath, layout: Layout) -> None:
    naming = layout.naming
    if naming.doubt and layout.has_header:
        raise UnclearColumns(
            f"{path}:1: the header has none of the usual names, and {naming.doubt}. Make this file the source, and say "
            "which column is which, as in `columns: {audio: NAME, text: NAME, offset: NAME, end: NAME}`."
        )
    if naming.doubt:
        guess = ", ".join("audio" if name == "id" and "audio" not in naming.names else name for name in naming.names)
        raise UnclearColumns(
            f"{path}:1: the list has no header, and {naming.doubt}. Make this file the source, and name its columns "
            f"in their order, as in `header: [{guess}]`. Other names are speaker, start, end and duration."
        )


def _read_matching(path: AnyPath, pattern: str, encoding: str | None) -> Records:
    numbers, lines = filled_lines(path, encoding)
    # Python's \s, by which the pattern was chosen, takes in the spaces of other scripts.
    parts = pc.extract_regex(lines, pattern.replace(r"\s+", r"[\s\p{Z}]+").replace(r"[^\s", r"[^\s\p{Z}"))
    records = Records(path, numbers, {name: pc.struct_field(parts, name) for name in re.compile(pattern).groupindex})
    records.flag(pc.is_null(parts), MALFORMED, "the line is not a file's name and its transcript")
    return records


def _without_comments(records: Records, path: AnyPath, encoding: str | None) -> None:
    """Drop comment lines. They have too few cells or none that fit, so only a list with such rows is read again."""
    if (
        records.problems
        or pc.any(pc.match_substring_regex(next(iter(records.fields.values())), "^([#;]|sep=)")).as_py()
    ):
        numbers, lines = filled_lines(path, encoding)
        comments = numbers[pc.match_substring_regex(lines, _COMMENT).to_numpy()]
        records.keep(np.flatnonzero(~np.isin(records.lines, comments)))


def _language_codes(written: Column) -> Column:
    codes = pc.replace_substring(pc.utf8_lower(written), "_", "-")
    for country, language in _COUNTRY_CODES.items():
        codes = pc.replace_substring_regex(codes, f"^ *{country} *$", language)
    return codes


def read_list(path: AnyPath, layout: Layout, source: Source) -> Iterator[Records]:
    """The list's rows, under the layout's names."""
    names = layout.naming.names
    if layout.pattern:
        batches = iter([_read_matching(path, layout.pattern, source.encoding)])
    else:
        # A row is rejected only for lacking a column that has a role.
        needed = {"text": "raw_text"} if "raw_text" in names else {}
        options = {"header": names, "delimiter": layout.delimiter, "quoting": layout.quoting, "columns": needed}
        batches = read_delimited(path, source.model_copy(update=options), quoting_by_default=False)
    for number, records in enumerate(batches):
        _without_comments(records, path, source.encoding)
        if layout.has_header and not number:
            records.keep(np.arange(1, len(records)))
        fields = records.fields
        if not source.header:
            if "raw_text" in fields:
                fields["text"] = pc.coalesce(trimmed(fields["text"]), fields["raw_text"])
            if "lang" in fields:
                fields["lang"] = _language_codes(fields["lang"])
            for sign, marks in _ANNOTATIONS.items():
                if pc.all(pc.match_substring_regex(fields["text"][:20], sign)).as_py():
                    fields["text"] = pc.replace_substring_regex(fields["text"], marks, "")
        yield records
