"""Stopping a step that cannot fit on the disk, before the bulk of its work.

What a row will take is not known until it is decoded, nor whether a file that was moved is in the cache. So a few
rows run first, as part of the real work, and what they add to the store stands for the rest.
"""

import os
import shutil
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from prep.core import columns
from prep.core.errors import PrepError, Unreadable
from prep.core.extractors import Extractor
from prep.runner.extraction.tasks import Layout
from prep.store.cache import PAYLOAD, entry_schema
from prep.store.cache.index import Snapshot

SWITCH = "PREP_CHECK_DISK"
# The most bytes that one byte of input plausibly becomes. With this much room, no row is tried.
_MOST_GROWTH = {"audio": 64, "video": 1000, None: 64}
# For each round: the most files to try, and by what factor the estimate must then exceed the room.
_ROUNDS = ((4, 3.0), (40, 1.05))
_LEAST_FILES = 16
_COPIES_COMPARED = 8


@dataclass(frozen=True)
class DiskCheck:
    """Estimates from a sample of rows whether a step's payloads fit on the disk."""

    label: str
    extractor: Extractor
    layout: Layout
    rows: pa.Table
    signatures: np.ndarray | None
    packs: Path
    compute: Callable[[np.ndarray], tuple[Snapshot, np.ndarray]]
    """Runs the rows at some positions. Gives the entries that the step has added so far, and those rows' keys."""

    def run(self, misses: np.ndarray) -> np.ndarray:
        """Raise if the rows at `misses` cannot fit. Returns those of them that are still to be run."""
        if len(misses) < 2 * _ROUNDS[0][0] or not self.extractor.payload_column() or os.getenv(SWITCH) == "0":
            return misses
        weights = self._input_bytes(misses)
        # Some network and FUSE file systems report no sizes at all.
        if (
            not (disk := shutil.disk_usage(self.packs)).total
            or weights.sum() * _MOST_GROWTH[self.layout.media] <= disk.free
        ):
            return misses
        groups = self._groups(misses)
        group_weights = np.bincount(groups, weights)
        is_left, tried, growths = np.ones(len(misses), bool), [], []
        for count, margin in _ROUNDS:
            if np.count_nonzero(group_weights) < _ROUNDS[0][0]:
                break
            chosen = _by_weight(group_weights, min(count, max(2, len(group_weights) // 4)))
            for group, size in zip(chosen, self._added_bytes(misses, groups, chosen), strict=True):
                tried.append(misses[np.argmax(groups == group)])
                growths.append(size / group_weights[group])
            group_weights[chosen] = 0
            is_left &= ~np.isin(groups, chosen)
            rest, free = group_weights.sum(), shutil.disk_usage(self.packs).free
            if _lower_bound(np.array(growths)) * rest > margin * free:
                distinct = np.array(growths) / [self._copies(row, misses) for row in tried]
                if _lower_bound(distinct) * rest > margin * free:
                    raise PrepError(self._refusal(int(is_left.sum()), distinct.mean() * rest, free))
            if 2 * max(growths) * rest < free and min(growths) > 0:
                break
        return misses[is_left]

    def _input_bytes(self, misses: np.ndarray) -> np.ndarray:
        """Each row's share of its file, or the size of its input arrays."""
        if self.signatures is None:
            sizes = [pc.struct_field(self.rows[name], "size").fill_null(0) for name in self.layout.payload_inputs]
            return sum((size.to_numpy()[misses] for size in sizes), np.ones(len(misses)))
        _, files, sharing = np.unique(self.signatures["path"][misses], return_inverse=True, return_counts=True)
        return self.signatures["size"][misses] / sharing[files] + 1

    def _groups(self, misses: np.ndarray) -> np.ndarray:
        """Number the rows by file, since a file's rows are decoded together. With few files, each row stands alone."""
        if self.signatures is not None:
            files, numbers = np.unique(self.signatures["digest"][misses], return_inverse=True)
            if len(files) >= _LEAST_FILES:
                return numbers
        elif self.layout.payload_inputs:
            # Rows with equal inputs must run together, to get one result.
            hashes = pc.struct_field(self.rows[self.layout.payload_inputs[0]], "hash").take(misses)
            return pc.index_in(hashes, pc.unique(hashes)).to_numpy().astype(np.int64)
        return np.arange(len(misses))

    def _added_bytes(self, misses: np.ndarray, groups: np.ndarray, chosen: np.ndarray) -> np.ndarray:
        """Run these groups. A row that turns out to be cached or unreadable adds nothing."""
        is_chosen = np.isin(groups, chosen)
        added, keys = self.compute(misses[is_chosen])
        entries, _ = added.find(keys, pa.schema([entry_schema(self.extractor).field(PAYLOAD)]))
        sizes = pc.struct_field(entries[PAYLOAD], "size").fill_null(0).to_numpy()
        _, firsts = np.unique(keys, return_index=True)
        return np.bincount(groups[is_chosen][firsts], sizes[firsts], chosen.max() + 1)[chosen]

    def _copies(self, row: int, misses: np.ndarray) -> float:
        """About how many rows have the same whole file as this one, under any name. They are stored once."""
        from prep.io.files import MediaFile

        if self.signatures is None:
            return 1
        alike = misses[self.signatures["size"][misses] == self.signatures["size"][row]]
        others = alike[alike != row]
        compared = self.rows.take([row, *others[:: max(1, -(-len(others) // _COPIES_COMPARED))]])
        places, requests = self.layout.locations(compared), self.layout.requests(compared)
        with suppress(OSError, Unreadable):
            peers = [place for place, request in zip(places, requests, strict=True) if place and request == requests[0]]
            if len(peers) > 1:
                own, *hashes = (MediaFile(place).content_hash() for place in peers)
                return 1 + len(others) * hashes.count(own) / (len(places) - 1)
        return 1

    def _refusal(self, count: int, needed: float, free: int) -> str:
        options = self.extractor.cached_settings()
        fixes = ["free some space, as with `prep gc`", "set `output:` to a larger disk"]
        if self.extractor.payload_column() == columns.VIDEO:
            fixes.insert(0, "store less with `load_video: {codec: h264}`, and far less with `crf: 18` (lossy)")
        elif self.extractor.payload_column() == columns.AUDIO and options.get("dtype") != "opus":
            same = "" if options.get("dtype") == "source" else "`load_audio: {dtype: source}` (the same samples) or "
            fixes.insert(0, f"store less with {same}`load_audio: {{dtype: opus}}` (lossy)")
        return (
            f"{self.label} cannot fit on the disk: its {count:,} rows that are not cached need about "
            f"{_amount(needed)}, and {self.packs.parent} has {_amount(free)} free. "
            f"To go on, {'; or '.join(fixes)}. On a file system that compresses or grows, set {SWITCH}=0."
        )


def _by_weight(weights: np.ndarray, count: int) -> np.ndarray:
    """Draw without replacement, each as likely as it is heavy, and the same in every run."""
    return np.random.default_rng(0).choice(len(weights), count, replace=False, p=weights / weights.sum())


def _lower_bound(values: np.ndarray) -> float:
    """Three standard errors under the mean."""
    return float(values.mean() - 3 * values.std(ddof=1) / np.sqrt(len(values)))


def _amount(size: float) -> str:
    return f"{size / 1e9:,.1f} GB" if size >= 1e9 else f"{size / 1e6:,.1f} MB"
