"""A run's part in the report: noting what later steps would hide, and drawing the page of a new version."""

import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from prep import columns
from prep.checks import REVISION
from prep.checks.mojibake import garbled_parts
from prep.config.pipeline import Entry, Pipeline
from prep.report.findings import BINS_FILE, ctc_frames, examine
from prep.runner.ledger import Ledger
from prep.stage import Outcome, Stage
from prep.store.identity import version_id
from prep.store.references import read_array

_PLACES = (".file", "_file", ".member", ".line")


class _NoteMojibake(Stage):
    """Before clean_text, which turns 'cafÃ©' into a harmless-looking 'cafã'."""

    def writes(self) -> Sequence[str]:
        return (columns.GARBLED,)

    def run(self, rows: pa.Table) -> Outcome:
        if columns.TEXT not in rows.column_names:
            return Outcome()
        parts = garbled_parts(rows[columns.TEXT])
        return Outcome({columns.GARBLED: parts} if parts.null_count < len(parts) else {})


class _CountUnknown(Stage):
    """After tokenize, whose files say which labels stand for unknown text."""

    ledger: Any
    trust_remote_code: bool

    def writes(self) -> Sequence[str]:
        return (columns.UNKNOWN_TOKENS,)

    def run(self, rows: pa.Table) -> Outcome:
        from prep.text.tokenizers import load_tokenizer
        from prep.text.tokenizers.unknowns import unknown_counts

        with tempfile.TemporaryDirectory() as folder:
            for name in (name for name in self.ledger.files if name.startswith("tokenizer/")):
                Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
                Path(folder, name).write_bytes(self.ledger.files[name])
            tokenizer = load_tokenizer(Path(folder, "tokenizer"), trust_remote_code=self.trust_remote_code)
        chunks = [unknown_counts(chunk, tokenizer).astype(np.int32) for chunk in rows[columns.LABELS].chunks]
        return Outcome({columns.UNKNOWN_TOKENS: pa.chunked_array(chunks)} if any(map(np.any, chunks)) else {})


def with_noting(pipeline: Pipeline, ledger: Ledger) -> Pipeline:
    """The pipeline, and the steps that add the columns which checks need."""
    entries = [Entry("read", _NoteMojibake(), str(pipeline.document.path))]
    for entry in pipeline.entries:
        entries.append(entry)
        if entry.name == "tokenize":
            options = entry.step.model_dump()
            trusts = any(each and each["trust_remote_code"] for each in (options, *options["languages"].values()))
            entries.append(replace(entry, step=_CountUnknown(ledger=ledger, trust_remote_code=trusts)))
    return replace(pipeline, entries=tuple(entries))


def measurements_digest(rows: pa.Table, rejected: pa.Table, pipeline: Mapping[str, Any]) -> str:
    """A hash of what the report depends on and the version's id does not, such as a manifest's stated durations."""
    names = [name for name in rows.column_names if columns.is_detail(name) and not name.endswith(_PLACES)]
    details = rows.select(names).rename_columns([f"_{name}" for name in names])
    return version_id(details, rejected.slice(0, 0), {"checks": str((REVISION, ctc_frames(pipeline))).encode()})


def draw_report(
    rows: pa.Table, rejected: pa.Table, info: Mapping[str, Any], ledger: Ledger, packs: Path, title: str
) -> tuple[bytes, dict[str, Any]]:
    """The page, and what to add to version.json. A fault here must not cost the version."""
    from prep.report.page import draw_failure, draw_page

    added: dict[str, Any] = {"findings": None}
    try:
        report = examine(title, rows, rejected, info, ledger.files.get(BINS_FILE))
        added["findings"] = report.counts()
        return draw_page(report, lambda row, column: read_array(rows[column][row].as_py(), packs)), added
    except Exception as error:
        ledger.notes.append(f"The report could not be drawn, and the next run will try again: {error!r}")
        return draw_failure(title, ledger.notes[-1]), added | {"measurements": None}
