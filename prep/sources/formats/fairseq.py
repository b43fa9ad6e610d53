"""fairseq's and AV-HuBERT's tsv: a root on the first line, and labels line by line in files beside it."""

import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from prep.core.addresses import without_secrets
from prep.core.errors import PrepError
from prep.core.regex import Regex
from prep.io.paths import AnyPath, as_path
from prep.sources.discovery.probe import Probe
from prep.sources.paths import locate_one
from prep.sources.records import MALFORMED, Records
from prep.sources.spec import Source
from prep.sources.tabular.tables import NO_TEXT, Column, split_cells
from prep.sources.tabular.text_files import filled_lines, find_file, plain_name, read_lines

SAMPLE_RATE = 16000
_AUDIO = ("audio", "samples")
_AUDIO_VISUAL = ("id", "video", "audio", "frames", "samples")
_ROW = Regex(r"[^\t]+(\t[0-9]+|\t[^\t]+\t[^\t]+\t[0-9]+\t[0-9]+)\s*")


def recognises(probe: Probe) -> bool:
    lines = [] if probe.has_header else probe.lines[:6]
    return (
        len(lines) > 1
        and "\t" not in lines[0].strip()
        and 2 * sum(bool(_ROW.fullmatch(line)) for line in lines[1:]) >= len(lines)
    )


def stands_alone(probe: Probe) -> bool:
    """Whether a tsv is a split of its own. An export copies its validation split to valid.tsv."""
    if probe.name != "valid.tsv":
        return True
    folder = Probe(probe.path.parent)
    others = (folder.path / name for name in folder.entries if name.endswith(".tsv") and name != probe.path.name)
    return all(Probe(other).lines != probe.lines for other in others)


def _label_file(listing: AnyPath, suffix: str, folder: AnyPath) -> AnyPath | None:
    return find_file(folder, f"{Path(plain_name(listing)).stem}.{suffix}")


def _label_lines(listing: AnyPath, suffix: str, rows: int, source: Source) -> Column | None:
    path = _label_file(listing, suffix, listing.parent)
    return path and _line_for_each_row(path, listing, rows, source)


def _line_for_each_row(path: AnyPath, listing: AnyPath, rows: int, source: Source) -> Column:
    lines = pc.ascii_trim_whitespace(read_lines(path, source.encoding))
    # An empty line is an empty transcript, so only those past the last row may go.
    if len(lines) < rows or pc.sum(pc.binary_length(lines[rows:])).as_py():
        raise PrepError(
            f"{path}:{min(len(lines), rows) + 1}: the file has {len(lines):,} lines but {listing.name} has {rows:,} "
            "rows, so labels cannot be matched to audio."
        )
    return lines[:rows]


def _unit_files(listing: AnyPath, source: Source) -> Iterator[tuple[str, AnyPath]]:
    """Each column of frame labels, with its file."""
    if not source.units and (beside := _label_file(listing, "km", listing.parent)):
        yield "units", beside
    for column, place in source.units.items():
        if not (path := place if place.is_file() else _label_file(listing, "km", place)):
            raise PrepError(f"`units`: {place} is no label file, and no folder with a .km file for {listing.name}.")
        yield column, path


def _units(path: AnyPath, records: Records, source: Source) -> Column:
    """Read a .km file into lists of ints. Cluster numbers stay, and other symbols get their place in dict.km.txt."""
    lines, suffix = _line_for_each_row(path, records.file, len(records), source), Path(plain_name(path)).suffix
    symbols = pc.ascii_split_whitespace(pc.if_else(pc.equal(lines, ""), NO_TEXT, lines)).cast(
        pa.large_list(pa.string())
    )
    lengths = pc.fill_null(pc.list_value_length(symbols), 0).to_numpy()
    flat = pc.list_flatten(symbols)
    distinct = pc.unique(flat).to_pylist()
    dictionary = find_file(path.parent, f"dict{suffix}.txt")
    known = split_cells(filled_lines(dictionary, source.encoding)[1], 2)[0].to_pylist() if dictionary else distinct
    numbered = [symbol for symbol in known if re.fullmatch(r"[0-9]{1,9}", symbol)]
    by_place = dictionary and len(numbered) < len(known)
    numbers = (
        {symbol: place for place, symbol in enumerate(known)}
        if by_place
        else {symbol: int(symbol) for symbol in numbered}
    )
    values = pa.array([numbers.get(symbol) for symbol in distinct], pa.int32()).take(
        pc.index_in(flat, pa.array(distinct, pa.string()))
    )
    ends = np.cumsum(lengths)
    faulty = np.zeros(len(lines), bool)
    faulty[np.searchsorted(ends, np.flatnonzero(values.is_null().to_numpy()), side="right")] = True
    wanted = f"in {dictionary.name}" if dictionary else "a number"
    records.flag(faulty, "unknown_unit", f"its {suffix} line has a unit that is not {wanted}")
    return pa.ListArray.from_arrays(pa.array(np.concatenate([[0], ends]), pa.int32()), values.combine_chunks())


def _text(records: Records, source: Source) -> Column | None:
    if (words := _label_lines(records.file, "wrd", len(records), source)) is not None:
        return words
    if (letters := _label_lines(records.file, "ltr", len(records), source)) is not None:
        return pc.replace_substring(pc.replace_substring(letters, " ", ""), "|", " ")
    return None


def read(path: AnyPath, source: Source) -> Iterator[Records]:
    numbers, lines = filled_lines(path, source.encoding)
    if len(lines) < 2:
        return
    root, rows = lines[0].as_py(), lines[1:]
    names = _AUDIO_VISUAL if pc.approximate_median(pc.count_substring(rows[:100], "\t")).as_py() > 2 else _AUDIO
    cells = dict(zip(names, split_cells(rows, len(names), "\t"), strict=True))
    records = Records(path, numbers[1:], {name: cells[name] for name in names if name not in ("frames", "samples")})
    counted = pc.fill_null(pc.match_substring_regex(cells["samples"], r"^[0-9]{1,15}$"), False)
    records.flag(pc.invert(counted), MALFORMED, f"expected {', '.join(names)}, separated by tabs")
    samples = pc.if_else(counted, cells["samples"], NO_TEXT).cast(pa.float64())
    records.fields["duration"] = pc.divide(samples, source.sample_rate or SAMPLE_RATE)
    # AV-HuBERT writes "/" and then whole paths, which would make names depend on where the corpus lies.
    if root != "/" or not pc.all(pc.starts_with(cells["audio"], "/")).as_py():
        records.root = as_path(locate_one(without_secrets(root), path.parent, source.swap_prefix)[0])
    if (text := _text(records, source)) is not None:
        records.fields["text"] = text
    if (phones := _label_lines(path, "phn", len(records), source)) is not None:
        records.fields["phones"] = phones
    for column, labels in _unit_files(path, source):
        records.fields[column] = _units(labels, records, source)
    yield records
