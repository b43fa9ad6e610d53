"""Leaving the names of rejected rows out of a version's copy, since they may be those of a speaker who withdrew."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import pyarrow as pa

from prep.core import columns
from prep.core.redaction import HIDDEN
from prep.store.publish import REPORT, rejected_lines
from prep.store.versions import REJECTED, Version

_LISTS = ("one_of", "none_of", "matches", "not_matches")
_MEASURES = (columns.DURATION, columns.CONFIDENCE, columns.WER, columns.CER, "alignment_score", "snr", "mos")
_NAMING = {"id": HIDDEN, "source": HIDDEN, "detail": "this copy does not name the row"}


def leaves_out_on_purpose(version: Version) -> bool:
    """Whether `filter` or a reviewer chose its rows. Even a list that matched none names someone."""
    stages = version.info["pipeline"]["stages"]
    filters = [stage["filter"] for stage in stages if "filter" in stage and not _limits_a_measure(stage["filter"])]
    reasons = {"dropped", *(options["reason"] for options in filters)}
    return any(reasons.intersection(split["reasons"]) for split in version.splits.values()) or any(
        options.get(name) for options in filters for name in ("none_of", "none_of_file", "not_matches")
    )


def _limits_a_measure(options: Mapping[str, Any]) -> bool:
    """Whether a filter judges quality, which says nothing of who spoke or what they allow."""
    has_range = options.get("min") is not None or options.get("max") is not None
    return options["column"] in _MEASURES or (has_range and columns.is_detail(options["column"]))


def anonymised(version: Version) -> tuple[dict[str, Any], dict[str, bytes]]:
    """The fields of version.json, and the files, that a copy has in place of the version's own.

    No rejected row keeps its name, as another stage may have rejected a speaker's row before the filter saw it.
    """
    from prep.report.findings import examine_version
    from prep.report.labels import model_label_notes
    from prep.report.page import draw_page

    pipeline = version.info["pipeline"]
    # Any other note may quote an id or a listed value.
    harmless = list(model_label_notes(pa.concat_tables(map(version.rows, version.splits))))
    fields: dict[str, Any] = {
        "pipeline": {**pipeline, "stages": [_without_lists(stage) for stage in pipeline["stages"]]},
        "notes": [note for note in version.info["notes"] if note in harmless],
    }
    report = examine_version(replace(version, info=version.info | fields))  # type: ignore[arg-type]
    rows, rejected = report.corpus.rows, report.rejected
    for name, value in _NAMING.items():
        rejected = rejected.set_column(rejected.column_names.index(name), name, pa.repeat(value, len(rejected)))
    page = draw_page(replace(report, rejected=rejected), lambda row, column: version.read(rows[column][row].as_py()))
    return fields, {REJECTED: b"".join(rejected_lines(rejected)), REPORT: page}


def _without_lists(stage: Mapping[str, Any]) -> Mapping[str, Any]:
    if "filter" not in stage:
        return stage
    return {"filter": stage["filter"] | {name: HIDDEN for name in _LISTS if stage["filter"].get(name)}}
