"""Splits that are held out of another by a stable hash."""

import os
from collections import Counter, defaultdict
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xxhash
from pydantic import ConfigDict, Field

from prep.core import columns, spill
from prep.core.distinct import numbered
from prep.core.errors import PrepError, some_of, suggest
from prep.core.settings import Settings
from prep.core.spans import SPAN_SUFFIX
from prep.sources.records import never_transcribed
from prep.sources.roles import find_column
from prep.sources.rows.ids import SHORT_PATH, media_names
from prep.sources.tabular.column_types import readable
from prep.sources.tabular.numbers import in_one_spelling
from prep.sources.tabular.tables import Column, by_name, trimmed
from prep.sources.unicode_names import in_nfc

_LISTED = 10
_FEW_FILES = 1000
_SHARED_FILE = "row.shared_file"


class Holdout(Settings):
    """A split whose rows are moved out of another, in groups that are chosen by a hash of their key."""

    model_config = ConfigDict(populate_by_name=True, serialize_by_alias=True)

    parent: str = Field(alias="from", description="The split to move rows out of.")
    share: float = Field(gt=0, lt=1, description="Of the parent's speakers, or whatever `by` names.")
    by: str | None = Field(
        None, description="Rows that agree in this column stay together. By default the speaker, or else the recording."
    )
    per: str | None = Field(
        None, description="Each value of this column, such as each language, gets rows in this split and keeps some."
    )
    seed: int = Field(0, ge=0, lt=2**64, description="Another seed holds out other rows.")
    whole_recordings: bool | None = Field(
        None,
        description="The rows of one recording stay together, whatever `by` is. By default those that have a "
        "`recording`, that a stage cuts or joins, or that are segments of one file. The last are parted if they all "
        "hang together; with true the run stops instead.",
    )

    def of_recordings(self) -> "Holdout":
        return self.model_copy(update={"whole_recordings": self.whole_recordings is not False})

    def _recordings(self, rows: pa.Table) -> Column | None:
        """The name of each row's recording, or null for a row that need not stay with others."""
        row, names = by_name(rows), []
        given = row.get(columns.RECORDING)
        if self.whole_recordings is not False and given is not None and given.type == pa.string():
            # Rows that were cut from segments name those.
            names.append(pc.replace_substring_regex(trimmed(given), SPAN_SUFFIX, ""))
        if self.whole_recordings:
            names += [each for each in (media_names(row), row.get(columns.ID)) if each is not None]
        elif _SHARED_FILE in row:
            names.append(row[_SHARED_FILE])
        return pc.coalesce(*names) if names else None

    def _column(self, name: str, wanted: str, rows: pa.Table) -> Column:
        shown = [column for column in rows.column_names if not columns.is_detail(column)]
        if not (column := find_column(wanted, shown)):
            raise PrepError(f"Split '{name}': '{self.parent}' has no column '{wanted}'. {suggest(wanted, shown)}")
        if column == columns.AUDIO_PATH and SHORT_PATH in rows.column_names:
            return pc.coalesce(rows[SHORT_PATH], rows[column])
        return trimmed(rows[column])

    def keys(self, name: str, rows: pa.Table) -> Column:
        """The value that each row is grouped by."""
        row = by_name(rows)
        if self.by is None:
            keys = [row.get(columns.SPEAKER), media_names(row), row.get(columns.ID)]
        else:
            # A segment's id changes with its times, which must not move its recording.
            keys = [self._recordings(rows) if self.by == columns.ID else None, self._column(name, self.by, rows)]
        return pc.coalesce(*(key for key in keys if key is not None))

    def _groups(self, name: str, rows: pa.Table) -> tuple[np.ndarray, np.ndarray]:
        """Each row's group, or -1, and for each group a draw from 0 to 1 that depends on its key alone."""
        groups, written = numbered(spill.by_slice(partial(self.keys, name), rows))
        # So that no row moves when 1.0 is saved as 1, or the column turns from numbers to text.
        keys = spill.by_slice(lambda part: in_one_spelling(in_nfc(part.combine_chunks())), written)
        if not keys.equals(written):
            merged, keys = numbered(keys)
            groups = merged[groups]
        if keys.null_count:
            is_key = np.asarray(keys.is_valid())
            groups = np.where(is_key, np.cumsum(is_key, dtype=np.int32) - 1, -1)[groups]
        each = (key for part in spill.slices(keys) for key in part.drop_null().to_pylist())
        hashes = (xxhash.xxh3_64_intdigest(f"{name}\0{key}".encode(), self.seed) for key in each)
        return groups, np.fromiter(hashes, np.uint64, len(keys) - keys.null_count) / 2**64

    def _strata(self, name: str, rows: pa.Table, groups: np.ndarray, draws: np.ndarray) -> dict[Any, np.ndarray]:
        assert self.per is not None
        return _members(spill.by_slice(partial(self._column, name, self.per), rows), rows, groups, draws)

    def choose(self, name: str, rows: pa.Table, share_left: float, notes: list[str] | None = None) -> np.ndarray:
        """Return a mask of the rows that move. `share_left` is what earlier hold-outs left of the parent.

        A group's side depends on its own key alone, unless `per` has to move it.
        """
        notes = [] if notes is None else notes
        if self.whole_recordings and (is_bare := never_transcribed(rows)).any() and not is_bare.all():
            with suppress(PrepError):
                return self._choose_transcribed(name, rows, is_bare, share_left, notes)
        if self.whole_recordings is not None or not len(rows) or (files := _shared_files(rows)) is None:
            return self._choose(name, rows, share_left, notes)
        with suppress(PrepError):
            return self._choose(name, rows.append_column(_SHARED_FILE, files), share_left, notes)
        chosen = self._choose(name, rows, share_left, notes)
        notes.append(
            f"Split '{name}': it shares recordings with '{self.parent}', which has none to spare, "
            "so its scores will be too good."
        )
        return chosen

    def _choose_transcribed(
        self, name: str, rows: pa.Table, is_bare: np.ndarray, share_left: float, notes: list[str]
    ) -> np.ndarray:
        """A score needs transcripts, so a recording without one moves only with its speaker."""
        chosen = np.zeros(len(rows), bool)
        chosen[~is_bare] = self._choose(name, spill.filtered(rows, ~is_bare), share_left, notes)
        keys = self.keys(name, rows)
        return chosen | (is_bare & np.asarray(pc.is_in(keys, keys.filter(chosen).drop_null().unique())))

    def _choose(self, name: str, rows: pa.Table, share_left: float, notes: list[str]) -> np.ndarray:
        groups, draws = self._groups(name, rows)
        chosen = draws < self.share / share_left
        remarks: list[str] = []
        if self._recordings(rows[:1]) is not None:
            groups, draws, chosen = self._choose_recordings(name, rows, groups, draws, share_left, remarks)
        if unknown := np.count_nonzero(groups < 0):
            remarks.append(f"{unknown:,} row(s) have no {self.by} and stay in '{self.parent}'.")
        sources = _members(rows[columns.MIX], rows, groups, draws) if columns.MIX in rows.column_names else {}
        sources.pop(None, None)
        strata = {} if self.per is None else self._strata(name, rows, groups, draws)
        # These need no held-out rows, but training must not lose them whole.
        for members in (*sources.values(), *([strata.pop(None)] if None in strata else [])):
            if len(members) > 1 and chosen[members].all():
                chosen[members[-1]] = False
                remarks.append(
                    f"one {self.by or 'speaker or recording'} was moved back, so that '{self.parent}' keeps rows of "
                    f"{_source_of(rows, groups == members[-1])}."
                )
        remarks += self._balance_strata(chosen, strata)
        for number, members in sources.items():
            own = pc.equal(rows[columns.MIX], number).fill_null(False).to_numpy() if chosen[members].all() else None
            if own is not None and (groups[own] >= 0).all():
                remarks.append(f"it takes all of {_source_of(rows, own)}, so the other sources take its weight.")
        if not chosen.any() or chosen.all():
            raise PrepError(
                f"Split '{name}' would take {'all' if chosen.any() else 'none'} of the {len(draws)} groups of rows "
                f"in '{self.parent}', grouped by {self.by or 'speaker or recording'}. Change `share:` or `seed:`, "
                "or split row by row with `by: id`."
            )
        notes += [f"Split '{name}': {remark}" for remark in remarks]
        return chosen[groups] & (groups >= 0)

    def _choose_recordings(
        self, name: str, rows: pa.Table, groups: np.ndarray, draws: np.ndarray, share_left: float, remarks: list[str]
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The groups and their draws once each recording lies in one, and which of them move."""
        recordings, names = numbered(spill.by_slice(self._recordings, rows))
        recordings = np.where(np.asarray(names.is_valid())[recordings], recordings, -1)
        share = self.share / share_left
        if (recordings < 0).all() or not len(draws):
            return groups, draws, draws < share
        apart, (groups, draws) = len(draws), _merge_by_recording(groups, draws, recordings)
        sizes = _sizes(rows, groups)
        if self.by is None and len(draws) < apart and sizes.max() > 1 - share and len(names) > 1:
            remarks.append("speakers tie nearly all recordings together, so recordings are held out, and not speakers.")
            groups, draws = self.model_copy(update={"by": columns.ID})._groups(name, rows)
            sizes = _sizes(rows, groups)
        if len(draws) == 1 and (groups >= 0).all():
            cause = (
                f"'{self.parent}' is one recording. Add others, or list its parts under each split, with `offset` and "
                "`duration`"
                if len(names) == 1
                else f"the column {self.by or 'speaker'} ties all of '{self.parent}' together. Hold out `by: id`"
            )
            raise PrepError(
                f"Split '{name}' cannot be held out: a recording stays on one side, and {cause}. "
                "`whole_recordings: false` parts the segments that a source lists, but scores will be too good."
            )
        drawn = draws < share
        chosen, most = drawn.copy(), (1 + share) / 2
        while sizes[chosen].sum() > most:
            chosen[np.argmax(sizes * chosen)] = False
        if not chosen.any():
            chosen[np.argmin(draws + (sizes > 2 * share) + (sizes > most) + 3 * (sizes == 0))] = True
        is_forced, held = (chosen != drawn).any(), sizes[chosen].sum()
        if is_forced or not share / 2 <= held <= 2 * share:
            taken = np.count_nonzero(np.bincount(recordings[chosen[groups] & (groups >= 0) & (recordings >= 0)]))
            remarks.append(
                f"it has {taken:,} of {len(names) - names.null_count:,} recordings, about {held:.0%} of "
                f"'{self.parent}' for a share of {self.share:g}, since each stays on one side."
                + " A new recording may change which."
                * bool(is_forced)
            )
        return groups, draws, chosen

    def _balance_strata(self, chosen: np.ndarray, strata: dict[str, np.ndarray]) -> list[str]:
        """Move one group for each value that has all of them on one side. Returns sentences on what was done."""
        values_of = defaultdict(list)
        held = Counter({value: int(chosen[groups].sum()) for value, groups in strata.items()})
        if all(0 < held[value] < len(groups) for value, groups in strata.items()):
            return []
        for value, groups in strata.items():
            for group in groups.tolist():
                values_of[group].append(value)

        def move(group: int, out: bool) -> None:
            chosen[group] = out
            held.update(dict.fromkeys(values_of[group], 1 if out else -1))

        moved, without = set(), []
        # Training comes first: no value may lose all its rows.
        for value, groups in strata.items():
            if held[value] == len(groups):
                move(int(groups[-1]), False)
                moved.add(value)
        for value, groups in strata.items():
            if not held[value]:
                spare = (g for g in groups.tolist() if all(held[v] + 1 < len(strata[v]) for v in values_of[g]))
                if (found := next(spare, None)) is None:
                    without.append(value)
                else:
                    move(found, True)
                    moved.add(value)
        unit, remarks = self.by or "speaker or recording", []
        if forced := sorted(moved.difference(without)):
            remarks.append(
                f"one {unit}{' each' * (len(forced) > 1)} was moved so that both sides have {self.per} "
                f"{_some(forced)}. "
                f"A new {unit} there may take its place."
            )
        if without:
            remarks.append(f"it has no rows of {self.per} {_some(without)}, as '{self.parent}' can spare no {unit}.")
        return remarks


def _members(column: Column, rows: pa.Table, groups: np.ndarray, draws: np.ndarray) -> dict[Any, np.ndarray]:
    """For each value of a column, null too, the groups that have a readable row of it, from the lowest draw."""
    usable = (groups >= 0) & readable(rows)
    codes, values = numbered(column)
    pairs = np.sort(codes[usable].astype(np.int64) << 32 | groups[usable])
    pairs = pairs[np.diff(pairs, prepend=-1) > 0]
    members = np.split(pairs.astype(np.int32), np.searchsorted(pairs, np.arange(1, len(values)) << 32))
    found = {value: each for value, each in zip(values.to_pylist(), members, strict=False) if len(each)}
    order = sorted(found, key=lambda value: (value is None, value))
    return {value: found[value][np.argsort(draws[found[value]])] for value in order}


def _source_of(rows: pa.Table, chosen: np.ndarray) -> str:
    return rows[columns.SOURCE_FILE][int(chosen.argmax())].as_py()


def _shared_files(rows: pa.Table) -> Column | None:
    """The file's name for each row of a file that a source lists in several segments, if there is such a file."""
    if columns.OFFSET not in rows.column_names or media_names(by_name(rows[:1])) is None:
        return None
    names = spill.by_slice(lambda part: media_names(by_name(part)), rows)
    files = numbered(names)[0]
    # Manifests also give whole files an offset of 0, and list one again for each of its tasks.
    starts_late = pc.greater(rows[columns.OFFSET].cast(pa.float64()), 0).fill_null(False).to_numpy()
    is_shared = ((np.bincount(files) > 1) & (np.bincount(files, starts_late) > 0))[files]
    if not (is_shared & names.is_valid().to_numpy()).any():
        return None
    return spill.by_slice(lambda part, stays: pc.if_else(stays, part, None), names, is_shared)


def _sizes(rows: pa.Table, groups: np.ndarray) -> np.ndarray:
    """Each group's share of the seconds, or where those are not known yet, of the files' bytes or of the rows."""
    weights = np.zeros(len(rows))
    if columns.DURATION in rows.column_names:
        weights = np.nan_to_num(np.asarray(rows[columns.DURATION].cast(pa.float64())), posinf=0).clip(0)
    if 2 * np.count_nonzero(weights) <= len(rows) <= _FEW_FILES and columns.AUDIO_FILE in rows.column_names:
        weights = np.array([_bytes_of(path) for path in rows[columns.AUDIO_FILE].to_pylist()], float)
    if 2 * np.count_nonzero(weights) <= len(rows):
        weights = np.ones(len(rows))
    return np.bincount(groups + 1, weights)[1:] / weights.sum()


def _bytes_of(path: str | None) -> int:
    with suppress(OSError, ValueError):
        return os.path.getsize(path or "")
    return 0


def _merge_by_recording(groups: np.ndarray, draws: np.ndarray, recordings: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Join the groups that share a recording. A row with no group follows its recording."""
    is_both = (groups >= 0) & (recordings >= 0)
    # One more, so that -1 finds -1.
    some = np.full(recordings.max() + 2, -1)
    some[recordings[is_both]] = groups[is_both]
    others = some[recordings]
    differs = is_both & (others != groups)
    leaders = np.arange(len(draws))

    def leader(group: int) -> int:
        while leaders[group] != group:
            leaders[group] = leaders[leaders[group]]
            group = leaders[group]
        return group

    for link in np.unique(others[differs] << 32 | groups[differs]).tolist():
        # By the draw's last digits: the order of rows must not count, and the lowest draw would hold out too many.
        first, second = sorted(map(leader, divmod(link, 1 << 32)), key=lambda group: draws[group] * 2**20 % 1)
        leaders[second] = first
    while (leaders != leaders[leaders]).any():
        leaders = leaders[leaders]
    remaining, numbers = np.unique(leaders, return_inverse=True)
    return np.append(numbers, -1)[np.where(groups >= 0, groups, others)], draws[remaining]


def _some(values: list[str]) -> str:
    return some_of([f"{value!r:.40}" for value in values], _LISTED)
