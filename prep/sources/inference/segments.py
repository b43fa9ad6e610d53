"""Whether rows that share a whole file were meant as its segments, and whether a duration is really an end."""

from itertools import permutations

import numpy as np
import pyarrow as pa

from prep.core import columns, spill
from prep.core.distinct import are_distinct, numbered
from prep.core.regex import Regex
from prep.sources.inference.doubts import Doubt, Inferred, choice, filled, has_text, place
from prep.sources.paths import MEDIA
from prep.sources.rows.spans import recordings
from prep.sources.tabular.column_types import readable
from prep.sources.tabular.numbers import rough_seconds

# Columns are judged on the first rows, since those of one file mostly stand together.
_SAMPLE = 5000
_MOST_COLUMNS = 12
_CHANCE_ROWS = 8
_RARE_SHARE = 0.2
_OVERLAP_SHARE = 0.25
_NAMES_TIME = Regex(
    r"(?i)start|begin|onset|offset|time|stamp|span|range|interval|(^|_)(end|stop|pos|position|from|to|t|sec|ms)($|_)"
)
# When a row was written, as 2020-01-31, 31/01/2020 or seconds since 1970.
_DATE = Regex(r"[0-9]{4}-[0-9]{2}-|[0-9]{1,2}[./][0-9]{1,2}[./][0-9]{4}|1[0-9]{9}")
# Such as 0:02-0:04, [2.0, 4.0] or {"start": 2, "end": 4}.
_RANGE = Regex(r'[\[(]?[0-9][0-9:.,]* ?(-+>?|–|,|;| |to) ?[0-9][0-9:.,]*[\])]?|\{.*"(start|begin|offset).*')


def _are_consecutive(files: np.ndarray, starts: np.ndarray, ends: np.ndarray) -> bool:
    """Whether these look like segments: nearly all have a length, and most end about where the next begins."""
    order = np.lexsort((starts, files))
    files, starts, ends = files[order], starts[order], ends[order]
    same, lengths = files[1:] == files[:-1], ends - starts
    apart = (starts[1:] > starts[:-1]) & (ends[:-1] - starts[1:] <= _OVERLAP_SHARE * lengths[:-1])
    return bool(same.any() and np.mean((lengths > 0) & (starts >= 0)) >= 0.8 and apart[same].mean() >= 0.7)


def _span_columns(rows: pa.Table, files: np.ndarray, inferred: Inferred) -> dict[str, str] | None:
    """The columns that would cut these rows into segments."""
    times = {name: rough_seconds(rows[label]) for label, name in inferred.others.items()}
    times = dict(
        [(name, values) for name, values in times.items() if np.isfinite(values).mean() >= 0.8][:_MOST_COLUMNS]
    )
    pairs = list(permutations(times, 2))
    for start, end in pairs:
        if _are_consecutive(files, times[start], times[end]):
            return {"offset": start, "end": end}
    if columns.DURATION in rows.column_names:
        lengths = rows[columns.DURATION].to_numpy()
        # The length of a whole file is the same in all its rows.
        if len(set(zip(files.tolist(), lengths.tolist(), strict=True))) > len(set(files.tolist())):
            for start, starts in times.items():
                if _are_consecutive(files, starts, starts + lengths):
                    return {"offset": start}
    for start, length in pairs:
        # A counter and a constant fit too.
        if np.ptp(times[length]) and _are_consecutive(files, times[start], times[start] + times[length]):
            return {"offset": start, "duration": length}
    return None


def _varying(rows: pa.Table, files: np.ndarray, inferred: Inferred) -> dict[str, list[str]]:
    """The columns that tell most rows of a file apart, with their values."""
    found = {}
    for label, name in inferred.others.items():
        values = filled(rows[label])
        if len(values) == len(rows) and len(set(zip(files.tolist(), values, strict=True))) >= 0.9 * len(rows):
            found[name] = values
    return found


def _sharing_rows(rows: pa.Table) -> tuple[np.ndarray, np.ndarray] | None:
    """The positions of the rows that take the same whole file as another, and a number for each one's file."""
    whole = readable(rows)
    if columns.OFFSET in rows.column_names:
        whole = whole & rows[columns.OFFSET].is_null().to_numpy()
    if not whole.any() or (keys := recordings(rows, by_channel=True)) is None:
        return None
    whole = whole & keys.is_valid().to_numpy()
    if are_distinct(keys := spill.filtered(keys, whole)):
        return None
    files = numbered(keys)[0]
    shared = np.bincount(files)[files] > 1
    return np.flatnonzero(whole)[shared], files[shared]


def _texts_differ(rows: pa.Table, at: np.ndarray, files: np.ndarray) -> np.ndarray:
    """For the rows at these positions, whether their file has several transcripts."""
    if not (labelled := has_text(rows)[at]).any():
        return labelled
    texts, theirs = numbered(spill.taken(rows[columns.TEXT], at[labelled]))[0], files[labelled]
    one_text, has_several = np.zeros(files.max() + 1, texts.dtype), np.zeros(files.max() + 1, bool)
    one_text[theirs] = texts
    has_several[theirs[texts != one_text[theirs]]] = True
    return labelled & has_several[files]


def _doubt_shared_files(rows: pa.Table, inferred: Inferred, notes: list[str]) -> Doubt | None:
    """Doubt rows that take the same whole file, if other columns could make them segments."""
    if not (sharing := _sharing_rows(rows)):
        return None
    at, files = sharing
    if have_texts := (differ := _texts_differ(rows, at, files)).any():
        at, files = at[differ], files[differ]
    count, is_rare = len(at), len(at) < _RARE_SHARE * len(rows)
    rows, files = spill.taken(rows, at[:_SAMPLE]), files[:_SAMPLE]
    cause = f"{place(rows)}: several rows take the whole of one file"
    cause += ", each with another transcript" if have_texts else ""
    as_meant = f"If each row is the whole file, write {choice(offset=None)}."
    # In a large manifest, a few repeated files fit some pair of numbers by chance.
    roles = _span_columns(rows, files, inferred) if count > _CHANCE_ROWS or not is_rare else None
    # In ratings of a clip, the listener's number and the score fit a start and a length.
    if roles and (have_texts or "duration" not in roles):
        names = " and ".join(f"'{name}'" for name in roles.values())
        advice = f"To cut them by {names}, write {choice(**roles)} on the source."
        return Doubt(f"{cause}. {advice} {as_meant}", {"columns": roles})
    if not have_texts:
        return None
    for name, values in () if is_rare else _varying(rows, files, inferred).items():
        if "audio" not in inferred.settled and all(map(MEDIA.search, values)):
            advice = f"If '{name}' names each row's own audio, write {choice(audio=name)} on the source."
            return Doubt(f"{cause}. {advice} {as_meant}", {"columns": {"audio": name}})
        if _DATE.match(values[0]):
            continue
        if _NAMES_TIME.search(name) or all(len(value) < 200 and _RANGE.fullmatch(value) for value in values):
            advice = f"If '{name}' places them, give each row a start and an end, in columns of their own"
            return Doubt(f"{cause}. {advice}, and name those with `columns: {{offset: NAME, end: NAME}}`. {as_meant}")
    notes.append(f"{cause} ({count:,} rows). Segments need a start and an end: `columns: {{offset: NAME, end: NAME}}`.")
    return None


def _duration_is_end(rows: pa.Table, inferred: Inferred) -> Doubt | None:
    """Doubt a duration that is really an end: as a length, it would run over the file's next segments."""
    if "duration" in inferred.settled or "end" in inferred.roles or not {"offset", "duration"} <= inferred.roles.keys():
        return None
    rows = rows.filter(readable(rows))
    if (keys := recordings(rows)) is None:
        return None
    files = numbered(keys)[0]
    starts, values = rows[columns.OFFSET].to_numpy(), rows[columns.DURATION].to_numpy()
    if len(files) - len(set(files.tolist())) < 3 or not (values > starts).all():
        return None
    if _are_consecutive(files, starts, starts + values) or not _are_consecutive(files, starts, values):
        return None
    name = inferred.roles["duration"]
    return Doubt(
        f"{place(rows)}: the column '{name}' looks like each segment's end, since as a length it runs over the next "
        f"segments. Write {choice(end=name)} on the source if it is, and {choice(duration=name)} if it is not.",
        {"columns": {"end": name}},
    )


def doubt_spans(rows: pa.Table, inferred: Inferred, notes: list[str]) -> Doubt | None:
    """Check the columns that were taken, or not taken, for the rows' times."""
    return _duration_is_end(rows[:_SAMPLE], inferred) or (
        None if "offset" in inferred.settled else _doubt_shared_files(rows, inferred, notes)
    )
