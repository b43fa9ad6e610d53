"""Each row's offset, duration and channel."""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from prep import columns
from prep.errors import PrepError
from prep.sources.numbers import read_seconds
from prep.sources.records import Records
from prep.sources.roles import TIME_ROLES, units_per_second
from prep.sources.spec import Source
from prep.sources.tables import Column, positions, trimmed

# Milliseconds, then sample rates.
_USUAL_UNITS = np.array([1000, 8000, 11025, 16000, 22050, 24000, 32000, 44100, 48000, 96000])
# Seconds by which rounding may put the end of a segment past the end of its file.
_OVERHANG = 0.1
# pandas writes 1.0 in a column that has gaps.
_CHANNEL = r"^([0-9]{1,2}(\.0)?|[AB])$"


def _units_of_span(records: Records, lengths: np.ndarray, seconds: np.ndarray | None) -> np.ndarray | float:
    """SpeechBrain and others count start and stop in samples, which a duration beside them gives away."""
    if seconds is None:
        return 1.0
    with np.errstate(all="ignore"):
        ratios = lengths / seconds
    known = np.isfinite(ratios) & (ratios > 0)
    if not known.any() or np.median(ratios[known]) < _USUAL_UNITS[0] / 2:
        return 1.0
    ratios = np.where(known, ratios, np.median(ratios[known]))
    nearest = _USUAL_UNITS[np.abs(ratios[:, None] / _USUAL_UNITS - 1).argmin(axis=1)]
    if len(odd := np.flatnonzero(np.abs(ratios / nearest - 1) > 0.03)):
        raise PrepError(
            f"{records.file}:{records.lines[odd[0]]}: the span is {lengths[odd[0]]:g} long and the duration is "
            f"{seconds[odd[0]]:g}, so its unit is unclear. If it counts samples, set `sample_rate:` on the source."
        )
    return nearest


def read_span(records: Records, roles: Mapping[str, str], source: Source) -> dict[str, Column]:
    times = {
        role: read_seconds(records, roles[role], source.decimal) / units_per_second(roles[role])
        for role in TIME_ROLES
        if role in roles
    }
    offset, duration, end = (times.get(role) for role in TIME_ROLES)
    if end is not None:
        start = np.zeros(len(end)) if offset is None else offset
        records.flag(np.isnan(start) & (end > 0), "bad_span", "the segment has an end but no start")
        # Kaldi's -1 reaches to the end of the recording.
        lengths = np.where(end == -1, np.nan, end - start)
        units = source.sample_rate or _units_of_span(records, lengths, duration)
        offset, lengths = start / units, np.round(lengths / units, 9)
        duration = lengths if duration is None else np.where(np.isnan(lengths), duration, lengths)
    span = {}
    if offset is not None:
        records.flag(offset < 0, "bad_span", lambda row: f"the offset is negative: {offset[row]:g} s")
        span[columns.OFFSET] = pa.array(offset + 0.0, mask=np.isnan(offset))
    if duration is not None:
        if offset is not None:
            empty = (duration <= 0) & ~np.isnan(offset)
            records.flag(empty, "bad_span", lambda row: f"the segment's length is {duration[row]:g} s")
        # A whole file is measured, so a negative duration, which stands for "unknown", costs it nothing.
        span[columns.DURATION] = span[columns.STATED_DURATION] = pa.array(duration, mask=~(duration >= 0))
    return span


def lacks_offset(rows: pa.Table) -> np.ndarray | None:
    """Which rows have no offset, and cannot be whole files either, as other rows reach further into their file."""
    names = rows.column_names
    if columns.OFFSET not in names or columns.DURATION not in names or not rows[columns.OFFSET].null_count:
        return None
    files = [rows[name] for name in (columns.AUDIO_FILE, columns.VIDEO_FILE) if name in names]
    offsets, lengths = rows[columns.OFFSET].to_numpy(), rows[columns.DURATION].to_numpy()
    usable = pc.is_null(rows[columns.PROBLEM]).to_numpy() if columns.PROBLEM in names else True
    segments, wholes = ~np.isnan(offsets) & usable, np.isnan(offsets) & (lengths > 0) & usable
    if not (files and segments.any() and wholes.any()):
        return None
    keys = pc.coalesce(*files)
    if members := [rows[name] for name in (columns.AUDIO_MEMBER, columns.VIDEO_MEMBER) if name in names]:
        keys = pc.binary_join_element_wise(keys, pc.coalesce(*members, ""), "\0")
    # Only files with rows of both kinds count, so the rarer kind names them all. The last place is for the others.
    shared = pc.unique(keys.filter(min(segments, wholes, key=np.count_nonzero))).drop_null()
    file = pc.fill_null(pc.index_in(keys, shared), len(shared)).to_numpy()
    reach, is_cut = np.zeros(len(shared) + 1), np.zeros(len(shared) + 1, bool)
    np.maximum.at(reach, file, (np.nan_to_num(offsets) + np.nan_to_num(lengths)) * usable)
    is_cut[file[segments]], is_cut[-1] = True, False
    lacking = wholes & is_cut[file] & (lengths + _OVERHANG < reach[file])
    return lacking if lacking.any() else None


def holds_channels(records: Records, name: str, earlier: bool | None) -> bool | None:
    """A column called `channel` may as well name broadcasters. `earlier` is the answer for the batches before."""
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
    text = trimmed(records.fields[name])
    valid = pc.match_substring_regex(text, _CHANNEL)
    if len(positions(pc.invert(valid))):
        records.flag(pc.invert(valid), "bad_span", lambda row: f"{name} is '{text[row]}', not a number from 0, A or B")
        text = pc.if_else(valid, text, None)
    return pc.replace_substring(pc.replace_substring(text, "A", "0"), "B", "1").cast(pa.float32()).cast(pa.int32())
