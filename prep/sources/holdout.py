"""Splits that are held out of another by a stable hash."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xxhash
from pydantic import ConfigDict, Field

from prep import columns
from prep.errors import PrepError, suggest
from prep.settings import Settings
from prep.sources.roles import find_column
from prep.sources.tables import Column, trimmed

_DEFAULT_KEYS = (columns.SPEAKER, columns.AUDIO_PATH, columns.VIDEO_PATH, columns.ID)


class Holdout(Settings):
    model_config = ConfigDict(populate_by_name=True, serialize_by_alias=True)

    parent: str = Field(alias="from", description="The split to move rows out of.")
    share: float = Field(gt=0, lt=1, description="Of the parent's speakers, or whatever `by` names.")
    by: str | None = Field(
        None, description="Rows that agree in this column stay together. By default the speaker, or else the recording."
    )
    seed: int = Field(0, ge=0, lt=2**64, description="Another seed holds out other rows.")

    def keys(self, name: str, rows: pa.Table) -> Column:
        if self.by is None:
            return pc.coalesce(*(rows[key] for key in _DEFAULT_KEYS if key in rows.column_names))
        shown = [column for column in rows.column_names if not columns.is_detail(column)]
        if not (column := find_column(self.by, shown)):
            raise PrepError(f"Split '{name}': '{self.parent}' has no column '{self.by}'. {suggest(self.by, shown)}")
        return trimmed(rows[column])

    def choose(self, name: str, rows: pa.Table, share_left: float) -> np.ndarray:
        """Which rows move. That depends on a row's own key alone, so new rows move no old one."""
        keys = self.keys(name, rows)
        distinct = pc.unique(keys).drop_null()
        hashes = (xxhash.xxh3_64_intdigest(f"{name}\0{key}".encode(), self.seed) for key in distinct.to_pylist())
        chosen = np.fromiter(hashes, np.uint64, len(distinct)) / 2**64 < self.share / share_left
        if not chosen.any() or chosen.all():
            raise PrepError(
                f"Split '{name}' would take {'all' if chosen.any() else 'none'} of the {len(distinct)} groups of rows "
                f"in '{self.parent}', grouped by {self.by or 'speaker or recording'}. Change `share:` or `seed:`, "
                "or split row by row with `by: id`."
            )
        return pc.is_in(keys, distinct.filter(chosen)).to_numpy(zero_copy_only=False)
