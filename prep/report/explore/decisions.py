"""The page's decisions. The corrections file is their only home, so tabs, processes and editors see the same."""

import json
import os
import unicodedata
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from threading import Event, Lock, Thread
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import yaml

from prep.core import columns
from prep.core.errors import PrepError
from prep.core.settings import local_path
from prep.guard.corrections import Review, check_corrections
from prep.io.corrections import Correction, Corrections, journal_of, merged
from prep.io.files import stat_signature
from prep.report.explore.table import RowTable
from prep.store.versions import Version

Standing = dict[str, list[Correction]]
_USUAL_FILE = "corrections.jsonl"
_MAKERS_OF_ROWS = ("segment", "align", "join_segments")
_LISTED = 5
_WATCH_SECONDS = 0.5


class Changed(PrepError):
    """The file says something else of a row than the page that asks had seen."""


def decision_on(standing: Standing, row_id: str, split: str | None) -> dict[str, Any]:
    """Summarise a row's corrections: their `kind`, any new `text`, and a `state` that changes whenever they do."""
    lines = [line for line in standing.get(unicodedata.normalize("NFC", row_id), ()) if line.is_for(split)]
    values, drop = merged(lines)
    kind = "drop" if drop else "edit" if values else "keep" if lines else "none"
    state = json.dumps([line.fields() for line in lines], sort_keys=True)
    return {"kind": kind, "text": values.get(columns.TEXT), "state": state}


def _is_corrections_file(path: Path) -> bool:
    """Tell a corrections file by its name or journal. Any empty file and many a manifest would pass by content."""
    return path.is_file() and (path.name == _USUAL_FILE or journal_of(path).is_file())


class Decisions:
    """Reads and records a reviewer's decisions in the corrections file."""

    def __init__(self, version: Version, pipeline: Path | None, file: Path | None) -> None:
        self._version, self._pipeline = version, pipeline
        self._folder = (pipeline.parent if pipeline else Path()).absolute()
        usual = [self._folder / _USUAL_FILE]
        self.path = file.expanduser().absolute() if file else (self._applied_files() or usual)[-1]
        self._review, self._deciding = Review(self.path, version), Lock()
        self._last: tuple[bytes, Corrections, Standing] | None = None
        # Without `file`, a version in a folder that is read-only can still be looked at.
        if file:
            check_corrections(self.path, version)

    def _stages(self) -> list[dict[str, Any]]:
        """Return the stages of the pipeline file as it stands, or else those that made the version."""
        if self._pipeline:
            from prep.config.pipeline import read_settings

            try:
                stages = read_settings(self._pipeline)[0].stages
                return [stage if isinstance(stage, dict) else {stage: None} for stage in stages]
            except (PrepError, OSError):
                pass  # It is being edited.
        return self._version.info["pipeline"]["stages"]

    def _applied_files(self) -> list[Path]:
        options = [stage["correct"] or {} for stage in self._stages() if "correct" in stage]
        files = [each.get("file", _USUAL_FILE) if isinstance(each, dict) else each for each in options]
        paths = [local_path(str(file), self._folder) for file in files]
        # A version from someone else must not choose where this user's decisions are written.
        return [path for path in paths if self._pipeline or _is_corrections_file(path)]

    def _read(self) -> tuple[Corrections, Standing]:
        try:
            signature = stat_signature(str(self.path))
        except FileNotFoundError:
            return Corrections(self.path, [], []), {}
        if (last := self._last) is None or last[0] != signature.digest:
            corrections = self._review.read()
            last = signature.digest, corrections, corrections.standing()
            self._last = last if signature.settled else None
        return last[1:]

    @contextmanager
    def watching(self) -> Iterator[None]:
        """Keep reading the file, so that what an editor saves over is written back though no page asks."""

        def watch() -> None:
            while True:
                is_last = stopped.wait(_WATCH_SECONDS)
                with suppress(OSError, PrepError):
                    self._read()
                if is_last:
                    return

        stopped = Event()
        (watcher := Thread(target=watch, daemon=True)).start()
        try:
            yield
        finally:
            stopped.set()
            watcher.join()

    def standing(self) -> Standing:
        return self._read()[1]

    def mask(self, table: RowTable, kind: str) -> np.ndarray:
        """The rows whose decision is of this kind."""
        standing, mask = self.standing(), np.full(len(table.rows), kind == "none")
        ids = pa.array({unicodedata.normalize(form, each) for each in standing for form in ("NFC", "NFD")}, pa.string())
        is_named = pc.is_in(table.rows[columns.ID], ids)
        named = table.rows.select([columns.ID, columns.SPLIT]).filter(is_named).to_pydict()
        kinds = (decision_on(standing, *row)["kind"] for row in zip(*named.values(), strict=True))
        mask[np.asarray(is_named)] = [each == kind for each in kinds]
        return mask

    def decide(self, table: RowTable, number: int, action: Any, text: Any, seen: Any) -> str:
        """Write a decision down, unless the row's state is other than `seen`. Returns its new state."""
        row_id, split = table.value(columns.ID, number), table.value(columns.SPLIT, number)
        if action not in ("keep", "drop", "edit", "undo") or (action == "edit" and not isinstance(text, str)):
            raise PrepError("A decision is keep, drop, undo, or edit with a text.")
        was = table.value(columns.TEXT, number) if number < table.kept and action != "undo" else None
        values = {columns.TEXT: text.strip()} if action == "edit" else {}
        correction = Correction(row_id, split, values, {"keep": False, "drop": True}.get(action), was, action == "undo")
        with self._deciding:
            if decision_on(self.standing(), row_id, split)["state"] != seen:
                raise Changed(f"Another tab or an editor has changed the decision on {row_id}. It is shown now.")
            self._review.record(correction)
            corrections, standing = self._read()
            if (state := decision_on(standing, row_id, split)["state"]) == seen and action != "undo":
                raise PrepError(f"{self.path} cannot be read back. {' '.join(corrections.faults[:1])}")
            return state

    def about(self) -> dict[str, Any]:
        corrections, standing = self._read()
        rows = {(row_id, line.split) for row_id, lines in standing.items() for line in lines}
        rows -= {(row_id, None) for row_id, split in rows if split}
        counts = Counter(decision_on(standing, *row)["kind"] for row in rows)
        name = os.path.relpath(self.path, self._folder) if self._pipeline else str(self.path)
        options = yaml.safe_dump({"file": name}, default_flow_style=True, allow_unicode=True, width=1 << 20)
        return {
            "file": str(self.path),
            "counts": {kind: counts[kind] for kind in ("keep", "edit", "drop")},
            "line": f"- correct: {options.strip()}",
            "place": self._place(),
            "faults": corrections.faults[:_LISTED],
            "missing": [json.dumps(line.fields(), ensure_ascii=False) for line in corrections.missing()],
        }

    def _place(self) -> str:
        if self.path.resolve() in [path.resolve() for path in self._applied_files()]:
            return "The pipeline has this line, so the next prep run applies them:"
        makers = [name for stage in self._stages() for name in stage if name in _MAKERS_OF_ROWS]
        place = f"after {makers[-1]}" if makers else "first"
        return f"To apply them, put this line {place} under stages, and run the pipeline again:"
