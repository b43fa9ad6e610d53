"""A run's part in the report: drawing the page of a new version, and knowing when it is stale."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pyarrow as pa

from prep.checks import revision
from prep.core import columns
from prep.report.findings import BINS_FILE, ctc_frames, examine, tokenizer_types
from prep.runner.ledger import Ledger
from prep.store.identity import version_id
from prep.store.references import read_array
from prep.store.version_info import BuildInfo, ReportInfo, SplitSummary

_PLACES = (".file", "_file", ".member", ".line")


def measurements_digest(
    rows: pa.Table,
    rejected: pa.Table,
    pipeline: Mapping[str, Any],
    splits: Mapping[str, SplitSummary],
    mix: object = None,
) -> str:
    """A hash of what the report depends on and the version's id does not, such as a manifest's stated durations."""
    names = [name for name in rows.column_names if columns.is_detail(name) and not name.endswith(_PLACES)]
    details = rows.select(names).rename_columns([f"_{name}" for name in names])
    recordings = [split["recordings"] for split in splits.values() if "recordings" in split]
    others = str((revision(), ctc_frames(pipeline), *recordings, *([] if mix is None else [mix])))
    return version_id(details, rejected.slice(0, 0), {"checks": others.encode()})


def draw_report(
    rows: pa.Table, rejected: pa.Table, info: BuildInfo, ledger: Ledger, packs: Path, title: str
) -> tuple[bytes, ReportInfo]:
    """Draw the page, and return it with what to add to version.json. A fault here must not cost the version."""
    from prep.report.page import draw_failure, draw_page

    added: ReportInfo = {"findings": None}
    try:
        files = ledger.files
        report = examine(title, rows, rejected, info, files.get(BINS_FILE), tokenizer_types(files), lambda: files)
        added["findings"] = report.counts()
        if report.broken:  # A plug-in's check raised, so the next run tries again.
            ledger.notes += report.broken.values()
            added["measurements"] = None
        return draw_page(report, lambda row, column: read_array(rows[column][row].as_py(), packs)), added
    except Exception as error:
        ledger.notes.append(f"The report could not be drawn, and the next run will try again: {error!r}")
        return draw_failure(title, ledger.notes[-1]), {**added, "measurements": None}
