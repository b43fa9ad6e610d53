"""Which rows the checks flag. A version stores only their counts, and finding them again can take seconds."""

from concurrent.futures import Future
from threading import Lock, Thread

import pyarrow as pa

from prep.report.findings import Flagged, examine_version, lacks_speech_column, repeat_checks
from prep.store.versions import Version


class Flags:
    def __init__(self, version: Version, kept: pa.Table) -> None:
        self._version, self._kept = version, kept
        self.counts = {name: rows for name, rows in (version.info.get("findings") or {}).items() if rows}
        self._future: Future[list[Flagged]] = Future()
        self._started = Lock()

    def found(self) -> Future[list[Flagged]]:
        """Return the future result of the checks, which the first call starts in the background."""
        if self._started.acquire(blocking=False):
            Thread(target=self._settle, daemon=True).start()
        return self._future

    def _settle(self) -> None:
        try:
            self._future.set_result(self._examine())
        except Exception as error:
            self._future.set_exception(error)
        pa.default_memory_pool().release_unused()

    def _examine(self) -> list[Flagged]:
        """Run the checks that flagged a row, or all of them if the version lacks that record or a measurement."""
        if self._version.info.get("findings") is None or lacks_speech_column(self._kept):
            return examine_version(self._version).flagged
        return repeat_checks(self._version, self._kept, self.counts)
