"""A source format from another package, which gives plain rows and needs to know nothing of `Records`."""

import logging
from collections.abc import Iterator, Mapping
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

from prep.core.errors import PrepError, Unreadable
from prep.core.plugins import PluginError
from prep.io.paths import AnyPath
from prep.sources.records import Problem, Records, Row

if TYPE_CHECKING:
    from prep.sources.discovery.probe import Probe
    from prep.sources.spec import Source

_BATCH_ROWS = 10_000
log = logging.getLogger(__name__)


class PluggedFormat:
    """Wraps a module or object that has `read(path)`, and may have `recognises(path)` and `SUFFIXES`."""

    def __init__(self, label: str, plugin: Any) -> None:
        if not callable(getattr(plugin, "read", None)):
            raise PluginError("has no function read(path)")
        suffixes = getattr(plugin, "SUFFIXES", ())
        self.SUFFIXES = tuple(map(str.lower, [suffixes] if isinstance(suffixes, str) else suffixes))
        self._label, self._plugin, self._has_warned = label, plugin, False

    def recognises(self, probe: "Probe") -> bool:
        if not hasattr(self._plugin, "recognises"):
            return not probe.is_folder and probe.path.name.lower().endswith(self.SUFFIXES)
        try:
            return bool(self._plugin.recognises(probe.path))
        except Exception as error:
            # It is asked about every corpus, most of which are none of its business.
            if not self._has_warned:
                log.warning("Warning: The %s failed on %s, and is passed over: %r", self._label, probe.path, error)
            self._has_warned = True
            return False

    def read(self, path: AnyPath, source: "Source") -> Iterator[Records]:
        rows, root = self._rows(path), path if path.is_dir() else None
        while batch := list(islice(rows, _BATCH_ROWS)):
            yield Records.of(path, batch, root=root)

    def _rows(self, path: AnyPath) -> Iterator[Row]:
        number = 0
        try:
            for number, row in enumerate(self._plugin.read(path), 1):
                if isinstance(row, Unreadable):
                    yield Row(number, {}, problem=Problem(row.reason, row.detail))
                elif isinstance(row, Mapping):
                    yield Row(number, {key: str(item) if isinstance(item, Path) else item for key, item in row.items()})
                else:
                    raise PluginError(f"{path}: the {self._label} gave a {type(row).__name__}, and a row is a dict.")
        except (PrepError, OSError):
            raise
        except Exception as error:
            raise PluginError(f"{path}: the {self._label} failed after {number:,} row(s): {error!r}") from error
