"""What the checks of a manifest's inferred column roles share: their verdict, and samples of rows."""

import json
import random
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from prep.core import columns, spill
from prep.sources.tabular.column_types import readable
from prep.sources.tabular.tables import Column, trimmed


@dataclass(frozen=True)
class Doubt:
    """A reading that is probably wrong. It stops a run until the source says what is meant."""

    message: str
    setting: dict[str, Any] = field(default_factory=dict)
    """The options of the source that the data points to, if it is clear."""


@dataclass
class Inferred:
    """How the columns of a source were taken."""

    roles: dict[str, str] = field(default_factory=dict)
    """The manifest's column for each role."""
    settled: set[str] = field(default_factory=set)
    """The roles that the pipeline names or leaves empty, which are never doubted."""
    others: dict[str, str] = field(default_factory=dict)
    """For each column of the rows that passed through, its name in the manifest."""

    def update(self, other: "Inferred") -> None:
        self.roles |= other.roles
        self.settled |= other.settled
        self.others |= other.others


def choice(**roles: str | None) -> str:
    """Write the option `columns` with these roles, for a message to quote."""
    return f"`columns: {{{', '.join(f'{role}: {_in_yaml(name)}' for role, name in roles.items())}}}`"


def _in_yaml(name: str | None) -> str:
    is_plain = name and name.isidentifier() and name.lower() not in ("null", "true", "false")
    return name if name and is_plain else json.dumps(name, ensure_ascii=False)


def spread(rows: pa.Table, count: int, among: np.ndarray | bool = True) -> pa.Table:
    """Sample up to `count` readable rows from all over the table, always the same ones."""
    usable = np.flatnonzero(readable(rows) & among)
    if len(usable) > count:
        usable = usable[sorted(random.Random(0).sample(range(len(usable)), count))]
    return spill.taken(rows, usable)


def filled(column: Column) -> list[str]:
    """The values of a column that are not blank."""
    return trimmed(column).drop_null().to_pylist()


def place(rows: pa.Table, row: int = 0) -> str:
    """A row's file and line, for messages."""
    return f"{rows[columns.SOURCE_FILE][row]}:{rows[columns.SOURCE_LINE][row]}"


def has_text(rows: pa.Table) -> np.ndarray:
    if columns.TEXT not in rows.column_names:
        return np.zeros(len(rows), bool)
    return pc.fill_null(pc.binary_length(rows[columns.TEXT]), 0).to_numpy() > 0
