"""`prep.run`: from a pipeline file to a published version."""

import json
import os
from collections.abc import Collection, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import pyarrow as pa

from prep.config.pipeline import Pipeline
from prep.config.readers.attach import holding_sources
from prep.core import columns
from prep.core.errors import PrepError
from prep.core.extractors import Extractor
from prep.core.redaction import redacted, secrets_in_environment
from prep.core.settings import on_this_machine
from prep.core.spill import spilling_to
from prep.executors import Executor
from prep.guard.places import check_store
from prep.guard.readers import note_build
from prep.runner.extraction.cached import CachedExtraction
from prep.runner.extraction.cluster import choose_executor
from prep.runner.ledger import Ledger
from prep.runner.plan import plan
from prep.runner.provenance import Provenance
from prep.runner.reporting import draw_report, measurements_digest
from prep.runner.secrets import redacted_files, redacting_errors
from prep.runner.steps import read_rows, run_plan
from prep.store.cache import Cache
from prep.store.cache.used_keys import note_keys
from prep.store.locking import working_in
from prep.store.publish import REPORT, publish
from prep.store.refs import Refs
from prep.store.secrets import redacted_column
from prep.store.version_info import BuildInfo, CorpusErrorRates, FindingCounts, SplitSummary
from prep.store.versions import Version

if TYPE_CHECKING:
    from prep.export.writing import Export

_FIRST_COLUMNS = (columns.ID, columns.TEXT, columns.LABELS, columns.DURATION, columns.AUDIO, columns.VIDEO)


@dataclass(frozen=True)
class Result:
    """What a run made. `prep.load` takes it as it is."""

    name: str
    version: str
    path: Path
    splits: Mapping[str, SplitSummary]
    """For each split: `training`, `read`, `kept`, `rejected`, `seconds`, `reasons`, and any `recordings`."""
    decoded: Mapping[str, int]
    """The rows whose `audio` and `video` this run really decoded."""
    computed: Mapping[str, int]
    """For each cached stage, the rows that the cache could not answer."""
    notes: Sequence[str]
    new: bool
    """False if the store already held this version."""
    preview: bool
    findings: FindingCounts | None
    """For each check that ran, the rows that it flagged. None if the checks failed to run."""
    report: Path
    exports: Sequence["Export"] = ()
    """Those that the pipeline lists. A preview writes none."""
    error_rates: CorpusErrorRates | None = None
    """The corpus's `wer` and `cer`, where `transcribe` has scored transcripts."""

    def __fspath__(self) -> str:
        return str(self.path)


def run(
    loaded: Pipeline,
    *,
    output: str | os.PathLike[str] | None = None,
    workers: int | None = None,
    limit: int | None = None,
    executor: str = "local",
    address: str | None = None,
) -> Result:
    """Build and publish a version of a loaded pipeline, and write its exports."""
    if limit is not None and limit < 1:
        raise PrepError(f"The limit must be at least 1, not {limit}.")
    store = loaded.settings.output if output is None else on_this_machine(Path(output)).expanduser().absolute()
    check_store(store)
    exports = []
    if loaded.settings.exports:
        from prep.export.listed import read_exports

        exports = read_exports(loaded, store)
    secrets = loaded.secrets | secrets_in_environment()
    with (
        redacting_errors(secrets),
        holding_sources(loaded.settings),
        spilling_to(store, frugal=any(isinstance(entry.step, Extractor) for entry in plan(loaded))),
        closing(choose_executor(executor, address, workers, loaded)) as chosen,
    ):
        result = _build(loaded, store, chosen, limit, secrets)
    # Exports are written on this machine, which a cluster's count of workers would swamp.
    workers = workers if executor == "local" else None
    if exports and result.preview:
        return replace(result, notes=[*result.notes, "A preview writes no exports."])
    return replace(result, exports=[export.write(Version.open(result.path), workers) for export in exports])


def _build(pipeline: Pipeline, store: Path, executor: Executor, limit: int | None, secrets: Collection[str]) -> Result:
    ledger, reading = read_rows(pipeline, limit)
    refs, preview = Refs(store, pipeline.settings.name), limit is not None
    provenance = Provenance(pipeline, refs, reading, ledger.rows)
    with working_in(store) as scratch:
        cache = Cache(store, scratch)
        extraction = CachedExtraction(cache, executor, pipeline.settings.hang_seconds, ledger.lineage)
        run_plan(plan(pipeline), ledger, extraction)
        rows, splits = _final_rows(ledger), _summary(ledger, extraction)
        rejected, files = (
            redacted_column(ledger.rejected(), "detail", secrets),
            redacted_files(ledger.files, pipeline.secrets),
        )
        ledger.notes[:] = [redacted(note, secrets) for note in ledger.notes]
        resolved, mix = pipeline.resolved(), pipeline.settings.train.get("mix")
        info: BuildInfo = {
            "splits": splits,
            "sample_rate": rows[columns.SAMPLE_RATE][0].as_py() if columns.SAMPLE_RATE in rows.column_names else None,
            "notes": ledger.notes,
            "pipeline": resolved,
            "inputs": reading.inputs,
            "varies_with": extraction.varies_with,
            "measurements": measurements_digest(rows, rejected, resolved, splits, mix),
        }
        if mix is not None:
            info["mix"] = json.loads(json.dumps(mix, default=str))
        if extraction.engines:
            info["engines"] = extraction.engines
        if {columns.CHARACTERS, columns.MODEL_LABELLED}.intersection(rows.column_names):
            _describe_labels(rows, info)
        # A correction's id that no row has may be that of an erased row, so it is printed and not stored.
        printed = list(ledger.notes)
        ledger.notes[:] = map(_without_absent_id, printed)
        draw = partial(draw_report, rows, rejected, info, ledger, cache.packs)
        record = partial(provenance.record, scratch, preview)
        version, is_new = publish(refs, cache, rows, rejected, files, info, preview, draw, record)
        ledger.notes[: len(printed)] = printed
        note_keys(store, version.id, ledger.lineage.used_keys(len(rows)), scratch)
        if len(rejected):
            from prep.store.cache.rejected_rows import note_rejected

            note_rejected(refs, version.id, *ledger.rejections.content(), scratch)
    note_build(version.path, info)
    return Result(
        name=refs.name,
        version=version.id,
        path=version.path,
        splits=splits,
        decoded=extraction.decoded,
        computed=extraction.computed,
        notes=ledger.notes,
        new=is_new,
        preview=preview,
        findings=version.info["findings"],
        report=version.path / REPORT,
        error_rates=info.get("error_rates"),
    )


def _without_absent_id(note: str) -> str:
    start, found, _ = note.partition("no row has the id ")
    return f"{start}no row has its id." if found else note


def _summary(ledger: Ledger, extraction: CachedExtraction) -> dict[str, SplitSummary]:
    splits = ledger.summary()
    if ledger.coverage:
        # Apart from the plan's, as it rejects no row and decodes none.
        apart = CachedExtraction(extraction.cache, extraction.executor, extraction.hang_seconds)
        for name, totals in ledger.coverage.totals(ledger.rows, lambda *given: apart("read", *given)[1]).items():
            splits[name]["recordings"] = totals
    return splits


def _describe_labels(rows: pa.Table, info: BuildInfo) -> None:
    from prep.report.labels import error_rates, model_label_notes

    info["notes"].extend(model_label_notes(rows))
    if rates := error_rates(rows):
        info["error_rates"] = rates


def _final_rows(ledger: Ledger) -> pa.Table:
    """Choose and order the columns to publish."""
    names = ledger.rows.column_names
    # Loaded media counts by its content, so its path becomes a detail, and renaming a file changes no id.
    paths = {columns.AUDIO_PATH: columns.AUDIO, columns.VIDEO_PATH: columns.VIDEO}
    kept = [name for name in names if paths.get(name) not in names]
    first = [name for name in _FIRST_COLUMNS if name in kept]
    return ledger.rows.select(first + sorted((name for name in kept if name not in first), key=columns.is_detail))
