"""Splits that are held out of another by a stable hash."""

from collections import Counter, defaultdict
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xxhash
from pydantic import ConfigDict, Field

from prep.core import columns, spill
from prep.core.distinct import numbered
from prep.core.errors import PrepError, suggest
from prep.core.settings import Settings
from prep.sources.ids import SHORT_PATH, media_names
from prep.sources.roles import find_column
from prep.sources.spellings import in_nfc
from prep.sources.tabular.numbers import in_one_spelling
from prep.sources.tabular.tables import Column, by_name, trimmed

_LISTED = 10


class Holdout(Settings):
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

    def _column(self, name: str, wanted: str, rows: pa.Table) -> Column:
        shown = [column for column in rows.column_names if not columns.is_detail(column)]
        if not (column := find_column(wanted, shown)):
            raise PrepError(f"Split '{name}': '{self.parent}' has no column '{wanted}'. {suggest(wanted, shown)}")
        if column == columns.AUDIO_PATH and SHORT_PATH in rows.column_names:
            return pc.coalesce(rows[SHORT_PATH], rows[column])
        return trimmed(rows[column])

    def keys(self, name: str, rows: pa.Table) -> Column:
        if self.by is not None:
            return self._column(name, self.by, rows)
        row = by_name(rows)
        keys = (row.get(columns.SPEAKER), media_names(row), row.get(columns.ID))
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

    def _strata(self, name: str, rows: pa.Table, groups: np.ndarray, draws: np.ndarray) -> dict[str, np.ndarray]:
        """For each value of `per`, the groups that have a readable row of it, from the lowest draw."""
        assert self.per is not None
        usable = groups >= 0
        if columns.PROBLEM in rows.column_names:
            usable &= rows[columns.PROBLEM].is_null().to_numpy()
        codes, values = numbered(spill.by_slice(partial(self._column, name, self.per), rows))
        usable &= np.asarray(values.is_valid())[codes]
        pairs = np.sort(codes[usable].astype(np.int64) << 32 | groups[usable])
        pairs = pairs[np.diff(pairs, prepend=-1) > 0]
        members = np.split(pairs.astype(np.int32), np.searchsorted(pairs, np.arange(1, len(values)) << 32))
        strata = {value: each for value, each in zip(values.to_pylist(), members, strict=False) if len(each)}
        return {value: strata[value][np.argsort(draws[strata[value]])] for value in sorted(strata)}

    def choose(self, name: str, rows: pa.Table, share_left: float, notes: list[str] | None = None) -> np.ndarray:
        """Which rows move. That depends on a row's own key alone, but for the groups that `per` has to move."""
        groups, draws = self._groups(name, rows)
        chosen = draws < self.share / share_left
        remarks = []
        if unknown := np.count_nonzero(groups < 0):
            remarks.append(f"{unknown:,} row(s) have no {self.by} and stay in '{self.parent}'.")
        if self.per is not None:
            remarks += self._even_out(chosen, self._strata(name, rows, groups, draws))
        if not chosen.any() or chosen.all():
            raise PrepError(
                f"Split '{name}' would take {'all' if chosen.any() else 'none'} of the {len(draws)} groups of rows "
                f"in '{self.parent}', grouped by {self.by or 'speaker or recording'}. Change `share:` or `seed:`, "
                "or split row by row with `by: id`."
            )
        if notes is not None:
            notes += [f"Split '{name}': {remark}" for remark in remarks]
        return chosen[groups] & (groups >= 0)

    def _even_out(self, chosen: np.ndarray, strata: dict[str, np.ndarray]) -> list[str]:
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
                f"one {unit} was moved so that both sides have {self.per} {_some(forced)}. "
                f"A new {unit} there may take its place."
            )
        if without:
            remarks.append(f"it has no rows of {self.per} {_some(without)}, as '{self.parent}' can spare no {unit}.")
        return remarks


def _some(values: list[str]) -> str:
    more = f" and {len(values) - _LISTED:,} more" if len(values) > _LISTED else ""
    return ", ".join(f"{value!r:.40}" for value in values[:_LISTED]) + more
