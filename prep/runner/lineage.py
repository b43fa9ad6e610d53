"""Tracing a run's kept rows back to the cache entries that they came through, so that gc can erase all others."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from prep.core import columns
from prep.core.extractors import Extractor
from prep.store.disk import unique_name
from prep.store.keys import KEY_DTYPE


class _Extraction(NamedTuple):
    folder: str
    keys: Path
    is_media: bool
    has_content: bool


class _Replacement(NamedTuple):
    old_rows: int
    origins: np.ndarray
    is_cut: bool

    def before(self, flags: np.ndarray) -> np.ndarray:
        """For each old row, whether any of the new rows that it went into has the flag."""
        leaders, found = np.zeros(self.old_rows, np.int64), np.zeros(self.old_rows, bool)
        leaders[self.origins] = self.origins
        found[self.origins[flags]] = True
        return found[np.maximum.accumulate(leaders)]


class Lineage:
    """What happened to the rows from the first extractor on. A run with none costs nothing."""

    def __init__(self) -> None:
        self._events: list[_Extraction | _Replacement | np.ndarray] = []
        self._unowned: list[tuple[str, np.ndarray]] = []

    def extracted(self, index: str, keys: np.ndarray, extractor: Extractor, scratch: Path) -> None:
        """Note the key that each row has in this extractor's index."""
        (path := scratch / unique_name()).write_bytes(keys.view(np.uint8).data)
        payload, kinds = extractor.payload_column(), extractor.measurements.values()
        has_content = payload is not None or any(word in str(kind) for kind in kinds for word in ("string", "binary"))
        self._events.append(_Extraction(index, path, payload in (columns.AUDIO, columns.VIDEO), has_content))

    def needs(self, index: str, keys: np.ndarray) -> None:
        """Note entries that stay with the version, whichever rows it keeps: a fit, or why a file is unreadable."""
        if len(keys):
            self._unowned.append((index, keys))

    def filtered(self, keep: np.ndarray) -> None:
        if self._events:
            self._events.append(keep)

    def replaced(self, count: int, origins: np.ndarray, is_cut: bool) -> None:
        """Note that `count` rows gave way to new ones.

        One that is no row's origin was merged into the one before it.
        """
        if self._events:
            self._events.append(_Replacement(count, origins, is_cut))

    def used_keys(self, kept_rows: int) -> Iterator[tuple[str, np.ndarray]]:
        """Yield names of indexes, each with keys of the kept rows or of the rows that they were made from."""
        yield from self._unowned
        # For each row at that point: whether any row made from it was kept, and whether any was dropped.
        is_used, has_lost, was_cut = np.ones(kept_rows, bool), np.zeros(kept_rows, bool), False
        for event in reversed(self._events):
            if isinstance(event, _Extraction):
                # A whole recording's samples include all that lies between its segments. Its features and its
                # hypothesis give away a segment that was dropped, as mere numbers such as times of speech do not.
                if not (event.is_media and was_cut):
                    stays = is_used & ~has_lost if event.has_content else is_used
                    yield event.folder, np.fromfile(event.keys, KEY_DTYPE)[stays]
            elif isinstance(event, _Replacement):
                is_used, has_lost, was_cut = event.before(is_used), event.before(has_lost), was_cut or event.is_cut
            else:
                used, lost = np.zeros(len(event), bool), ~event
                used[event], lost[event] = is_used, has_lost
                is_used, has_lost = used, lost
