"""Each row's offset, duration and channel."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from prep.core import columns, spill
from prep.core.distinct import numbered
from prep.core.errors import PrepError
from prep.sources.records import Records
from prep.sources.roles import TIME_ROLES
from prep.sources.spec import Source
from prep.sources.tabular.column_types import readable
from prep.sources.tabular.numbers import DecimalEvidence, read_seconds
from prep.sources.tabular.tables import Column, positions, trimmed

SAMPLE_RATES = (8000, 11025, 16000, 22050, 24000, 32000, 44100, 48000, 96000)
# True for a segment that says it reaches its recording's end. The column lasts until the splits are made.
TO_END = "row.to_end"
_USUAL_UNITS = np.array([1000, *SAMPLE_RATES])
# Seconds by which rounding may put the end of a segment past the end of its file.
_OVERHANG = 0.1
# pandas writes 1.0 in a column that has gaps.
_CHANNEL = r"^([0-9]{1,2}(\.0)?|[AB])$"


@dataclass
class SpanNotation:
    """How one manifest writes its times. It is kept from batch to batch, so that all are read alike."""

    decimals: defaultdict[str, DecimalEvidence] = field(default_factory=lambda: defaultdict(DecimalEvidence))
    per_second: float | None = None
    """Of the starts and ends, once durations beside them have shown it."""
    assumed_seconds: bool = False

    def units(self, records: Records, lengths: np.ndarray, seconds: np.ndarray | None) -> np.ndarray | float:
        """Return how many units of `lengths` make a second.

        SpeechBrain and others count start and stop in samples, which a duration beside them gives away.
        """
        with np.errstate(all="ignore"):
            ratios = lengths / (np.nan if seconds is None else seconds)
        known = np.isfinite(ratios) & (ratios > 0)
        if seconds is None or not known.any():
            self.assumed_seconds |= self.per_second is None and bool((lengths > 0).any())
            return self.per_second or 1.0
        usual = float(np.median(ratios[known]))
        if usual < _USUAL_UNITS[0] / 2 and self.per_second is None:
            self.assumed_seconds = True
            return 1.0
        if self.assumed_seconds:
            raise PrepError(
                f"{records.file}:{records.lines[known.argmax()]}: from about here the spans are {usual:,.0f} times as "
                "long as the durations, and the rows above were read as seconds. If all count samples, set "
                "`sample_rate:` on the source."
            )
        ratios = np.where(known, ratios, self.per_second or usual)
        nearest = _USUAL_UNITS[np.abs(ratios[:, None] / _USUAL_UNITS - 1).argmin(axis=1)]
        if len(odd := np.flatnonzero(np.abs(ratios / nearest - 1) > 0.03)):
            raise PrepError(
                f"{records.file}:{records.lines[odd[0]]}: the span is {lengths[odd[0]]:g} long and the duration is "
                f"{seconds[odd[0]]:g}, so its unit is unclear. If it counts samples, set `sample_rate:` on the source."
            )
        self.per_second = self.per_second or float(_USUAL_UNITS[np.abs(usual / _USUAL_UNITS - 1).argmin()])
        return nearest


def read_span(
    records: Records,
    roles: Mapping[str, str],
    source: Source,
    divisor: Callable[[Records, str], float | None],
    notation: SpanNotation,
) -> dict[str, Column]:
    """Read the offset and duration columns in seconds, and reject bad spans.

    `divisor` turns a column into seconds, where its unit is known.
    """
    divisors = {role: divisor(records, roles[role]) for role in TIME_ROLES if role in roles}
    written = {
        role: read_seconds(records, roles[role], _decimal_mark(records, roles[role], source), notation.decimals[role])
        for role in divisors
    }
    offset, duration, end = (written[role] / (divisors[role] or 1) if role in written else None for role in TIME_ROLES)
    span = {}
    if end is not None:
        start = np.zeros(len(end)) if offset is None else offset
        records.flag(np.isnan(start) & (end > 0), "bad_span", "the segment has an end but no start")
        # Kaldi's -1 reaches to the end of the recording.
        if (to_end := written["end"] == -1).any():
            span[TO_END] = pa.array(to_end)
        lengths = np.where(to_end, np.nan, end - start)
        units = 1.0 if divisors["end"] else source.sample_rate or notation.units(records, lengths, duration)
        offset, lengths = start / units, np.round(lengths / units, 9)
        duration = lengths if duration is None else np.where(np.isnan(lengths), duration, lengths)
    if offset is not None:
        records.flag(offset < 0, "bad_span", lambda row: f"the offset is negative: {offset[row]:g} s")
        span[columns.OFFSET] = pa.array(offset + 0.0, mask=np.isnan(offset))
    if offset is not None and duration is not None and (no_length := np.isnan(duration) & ~np.isnan(offset)).any():
        for name in filter(None, map(roles.get, ("duration", "end"))):
            _flag_unknown(records, name, no_length & ~np.asarray(span.get(TO_END, False)))
    if duration is not None:
        if offset is not None:
            empty = (duration <= 0) & ~np.isnan(offset)
            records.flag(empty, "bad_span", lambda row: f"the segment's length is {duration[row]:g} s")
        # A whole file is measured, so a negative duration, which stands for "unknown", costs it nothing.
        span[columns.DURATION] = span[columns.STATED_DURATION] = pa.array(duration, mask=~(duration >= 0))
    return span


def _flag_unknown(records: Records, name: str, no_length: np.ndarray) -> None:
    """Reject segments whose length is written as `n/a` or the like. An empty cell may mean the rest of the file."""
    cells = trimmed(records.fields[name])
    is_written = cells.is_valid().to_numpy(zero_copy_only=False)
    records.flag(no_length & is_written, "bad_span", lambda row: f"the segment's {name} is '{cells[row]}'")


def _decimal_mark(records: Records, name: str, source: Source) -> str | None:
    return records.notations[name].stated if name in records.notations and records.untyped else source.decimal


def recordings(rows: pa.Table, by_channel: bool = False) -> pa.ChunkedArray | None:
    """A key for each row's file and member."""
    if not (files := [name for name in (columns.AUDIO_FILE, columns.VIDEO_FILE) if name in rows.column_names]):
        return None
    members = [name for name in (columns.AUDIO_MEMBER, columns.VIDEO_MEMBER) if name in rows.column_names]
    # Several videos may share one soundtrack, and a call has a speaker on each channel.
    others = [name for name in (columns.AUDIO_CHANNEL, columns.VIDEO_FILE) if by_channel and name in rows.column_names]
    if len(files) == 1 and not members and not others:
        return rows[files[0]]

    def keys(part: pa.Table) -> Column:
        details = [pc.coalesce(*part.select(members).columns, "")] if members else []
        details += [pc.fill_null(part[name].cast(pa.string()), "") for name in others]
        return pc.binary_join_element_wise(pc.coalesce(*part.select(files).columns), *details, "\0")

    return spill.by_slice(keys, rows)


def _files_of(rows: pa.Table, chosen: np.ndarray) -> tuple[np.ndarray, int]:
    """A number for each row's file. Files that have no chosen row all get the count of those that do."""
    if (keys := recordings(rows)) is None:
        return np.zeros(len(rows), int), 0
    codes, files = numbered(keys)
    is_chosen = (np.bincount(codes, chosen) > 0) & np.asarray(files.is_valid())
    count = int(np.count_nonzero(is_chosen))
    return np.where(is_chosen, np.cumsum(is_chosen, dtype=np.int32) - 1, count)[codes], count


def _times(rows: pa.Table) -> tuple[np.ndarray, np.ndarray]:
    lengths = rows[columns.DURATION].to_numpy() if columns.DURATION in rows.column_names else np.full(len(rows), np.nan)
    return rows[columns.OFFSET].to_numpy(), lengths


def lacks_offset(rows: pa.Table) -> np.ndarray | None:
    """Which rows have no offset and cannot be whole files, as other rows of their file reach further or say more."""
    if columns.OFFSET not in rows.column_names or not rows[columns.OFFSET].null_count:
        return None
    (offsets, lengths), usable = _times(rows), readable(rows)
    segments, wholes = ~np.isnan(offsets) & usable, np.isnan(offsets) & usable
    if not (segments.any() and wholes.any()):
        return None
    # Only files with rows of both kinds count, so the rarer kind names them all.
    file, others = _files_of(rows, min(segments, wholes, key=np.count_nonzero))
    reach, cuts = np.zeros(others + 1), np.bincount(file[segments], minlength=others + 1)
    np.maximum.at(reach, file, (np.nan_to_num(offsets) + np.nan_to_num(lengths)) * usable)
    cuts[others] = 0
    lacking = wholes & (cuts[file] > 0) & (lengths > 0) & (lengths + _OVERHANG < reach[file])
    if columns.TEXT in rows.column_names:
        sizes = pc.fill_null(pc.binary_length(rows[columns.TEXT]), 0).to_numpy()
        said = np.bincount(file[segments], sizes[segments], others + 1)
        lacking |= wholes & ~(lengths > 0) & (cuts[file] > 2) & (sizes > 0) & (2 * sizes < said[file])
    return lacking if lacking.any() else None


def lacks_end(rows: pa.Table) -> np.ndarray | None:
    """Which segments have no length and would run over one that begins later in the same file."""
    names = rows.column_names
    if columns.OFFSET not in names or (columns.DURATION in names and not rows[columns.DURATION].null_count):
        return None
    offsets, lengths = _times(rows)
    segments = ~np.isnan(offsets)
    open_ended = segments & np.isnan(lengths) & readable(rows)
    if TO_END in names:
        open_ended &= ~pc.fill_null(rows[TO_END], False).to_numpy()
    if not open_ended.any():
        return None
    file, others = _files_of(rows, open_ended)
    latest = np.zeros(others + 1)
    np.maximum.at(latest, file[segments], offsets[segments])
    latest[others] = 0
    lacking = open_ended & (offsets < latest[file])
    return lacking if lacking.any() else None


def holds_channels(records: Records, name: str, earlier: bool | None) -> bool | None:
    """Whether a column has audio channels, and not broadcasters. `earlier` is the answer for the batches before."""
    text = trimmed(records.fields[name])
    if earlier is False or text.null_count == len(text):
        return earlier
    if not len(others := positions(pc.invert(pc.match_substring_regex(text, _CHANNEL)))):
        return True
    cause = f"{records.file}:{records.lines[others[0]]}: {name} is {text[others[0]].as_py()!r:.80}"
    if earlier:
        raise PrepError(
            f"{cause}, where the rows above have audio channels. If they are, write `columns: {{channel: {name}}}` "
            "on the source, and if not, `columns: {channel: null}`."
        )
    if len(positions(pc.match_substring_regex(text, f"{_CHANNEL}|(?i)^(left|right|[lrab])$"))):
        records.notes.append(f"{cause}, not a number from 0, A or B, so that column picks no audio channel in any row.")
    return False


def read_channel(records: Records, name: str) -> Column:
    """Read channel numbers from 0, with A and B for 0 and 1."""
    text = trimmed(records.fields[name])
    valid = pc.match_substring_regex(text, _CHANNEL)
    if len(positions(pc.invert(valid))):
        records.flag(pc.invert(valid), "bad_span", lambda row: f"{name} is '{text[row]}', not a number from 0, A or B")
        text = pc.if_else(valid, text, None)
    return pc.replace_substring(pc.replace_substring(text, "A", "0"), "B", "1").cast(pa.float32()).cast(pa.int32())
