"""A report straight from manifests. Media is decoded and measured, and only the rows that a page shows are stored."""

import io
import json
import os
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, redirect_stderr
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import xxhash

from prep.config.init.template import as_name
from prep.config.pipeline import Pipeline, load_pipeline
from prep.core import columns
from prep.core.errors import PrepError, Unreadable
from prep.core.extractors import Extracted, FileExtractor
from prep.core.steps import Step
from prep.executors import local_executor
from prep.io.files import MediaFile
from prep.io.paths import exists
from prep.report.examples import Media
from prep.report.findings import Report, examine
from prep.report.wording import plural
from prep.runner.extraction.cached import CachedExtraction
from prep.runner.extraction.tasks import Layout
from prep.runner.plan import plan
from prep.runner.steps import read_rows, run_plan
from prep.sources.discovery.survey import Survey, survey_corpus
from prep.sources.records import LEFT_OUT
from prep.stages.load_audio import LoadAudio
from prep.stages.load_video import LoadVideo
from prep.stages.load_video.av_offset import MeasureOffset
from prep.store.cache import Cache
from prep.store.locking import working_in
from prep.store.references import read_array


class _KeepsOnlyHash(FileExtractor):
    """Stores a payload's hash in its place, so equal rows still have equal references."""

    def finish(self, result: Extracted) -> Extracted:
        result = super().finish(result)
        if result.payload is None:
            return result
        digest = xxhash.xxh3_128_digest(np.ascontiguousarray(result.payload).data)
        return replace(result, payload=np.frombuffer(digest, np.uint8), encoding=None)


class MeasureAudio(_KeepsOnlyHash, LoadAudio):
    pass


class _MeasureOffsetInFiles(MeasureOffset):
    """Decodes the rows of its sample again, since only their hashes were stored."""

    places: tuple[str, ...] = ()
    """The columns that say where a row's media lies."""

    def adapted(self, rows: pa.Table, earlier: Sequence[Step]) -> Step:
        layouts = (Layout(media, (), ()) for media in ("audio", "video"))
        names = {name for layout in layouts for name in (*layout.location_columns, *layout.request_columns)}
        return self.model_copy(update={"places": tuple(sorted(names.intersection(rows.column_names)))})

    def inputs(self) -> Sequence[str]:
        return (*super().inputs(), *self.places)

    def extract(self, values: Mapping[str, Any]) -> Extracted:
        row, decoded = pa.table({name: [values[name]] for name in self.places}), {}
        for loader in (LoadAudio(sample_rate=values[columns.SAMPLE_RATE], dtype="float32"), LoadVideo()):
            layout = Layout.of(loader, row)
            result = dict(loader.extract(MediaFile(layout.locations(row)[0] or ""), layout.requests(row)))[0]
            if isinstance(result, Unreadable):
                raise result
            decoded[loader.payload_column()] = result.payload
        return super().extract({**values, **decoded})


class MeasureVideo(_KeepsOnlyHash, LoadVideo):
    # Rows that are out of step are to be reported, and not rejected.
    max_drift: float | None = sys.float_info.max

    def offset_meter(self) -> Step:
        return _MeasureOffsetInFiles(scale=None, is_stretched=True)


def _survey(paths: Sequence[str]) -> Survey:
    """Survey the manifests as one corpus. Among several, one whose name says nothing is for training."""
    whole = Survey()
    for survey in map(survey_corpus, paths):
        for split, entries in survey.splits.items():
            whole.splits.setdefault(as_name(split), []).extend(entries)
        whole.sources += survey.sources
        whole.warnings += survey.warnings
    return whole


def _is_at_hand(survey: Survey, column: str) -> bool:
    files = (rows[column].drop_null().to_pylist() for rows in survey.samples)
    return survey.all_have(column) and all(any(map(exists, names)) for names in files)


def _measurers(survey: Survey, sample_rate: int) -> tuple[dict[str, FileExtractor], list[str]]:
    """The stages that measure the media, and a sentence for each kind that is named and cannot be found."""
    kinds = {"audio": columns.AUDIO_FILE, "video": columns.VIDEO_FILE}
    named = ["audio"] * any(columns.AUDIO_FILE in rows.column_names for rows in survey.samples)
    named += ["video"] * survey.all_have(columns.VIDEO_FILE)
    found = [kind for kind in named if _is_at_hand(survey, kinds[kind])]
    stages: dict[str, FileExtractor] = {}
    if "audio" in found and survey.has_audio():
        stages["load_audio"] = MeasureAudio(sample_rate=sample_rate)
    if "video" in found:
        stages["load_video"] = MeasureVideo()
    advice = "so none was checked. To check the manifests alone, add --no-decode."
    return stages, [f"A manifest's {kind} was not found, {advice}" for kind in named if kind not in found]


def _pipeline(survey: Survey, stages: dict[str, FileExtractor], folder: Path) -> Pipeline:
    content = {"splits": survey.splits, "stages": list(stages), "max_unreadable": 1}
    (folder / "report.yaml").write_text(json.dumps(content, default=str, ensure_ascii=False), "utf-8")
    pipeline = load_pipeline(folder / "report.yaml")
    return replace(pipeline, entries=tuple(replace(entry, step=stages[entry.name]) for entry in pipeline.entries))


@contextmanager
def inspect_manifests(
    paths: Sequence[str],
    decode: bool = True,
    store: Path | None = None,
    workers: int | None = None,
    sample_rate: int = 16000,
) -> Iterator[tuple[Report, Media]]:
    """Yield a report on manifests, and a function that decodes a row's media. A `store` caches the measurements."""
    survey = _survey(paths)
    measurers, gaps = _measurers(survey, sample_rate) if decode else ({}, [])
    with tempfile.TemporaryDirectory() as folder, working_in(home := (store or Path(folder)).absolute()) as scratch:
        pipeline, cache = _pipeline(survey, measurers, Path(folder)), Cache(home, scratch)
        ledger, reading = read_rows(pipeline, strict=False)
        gaps += dict.fromkeys(doubt.message for doubt in reading.doubts)

        hang_seconds = pipeline.settings.hang_seconds
        with closing(local_executor(workers)) as executor:
            run_plan(plan(pipeline), ledger, CachedExtraction(cache, executor, hang_seconds))
        one_row = CachedExtraction(cache, local_executor(0), hang_seconds)

        def media(row: int, column: str) -> np.ndarray:
            loader = LoadAudio(sample_rate=sample_rate) if column == columns.AUDIO else LoadVideo()
            with redirect_stderr(io.StringIO()):  # one row needs no progress bar
                _, outcome = one_row(f"load_{column}", loader, ledger.rows.slice(row, 1))
            if outcome.rejections:
                raise PrepError(f"The {column} of {ledger.rows[columns.ID][row]} changed while it was examined.")
            return read_array(outcome.columns[column][0].as_py(), cache.packs)

        stages: list[dict[str, Any]] = [{entry.name: {}} for entry in pipeline.entries]
        notes = [*dict.fromkeys(survey.warnings), *ledger.notes]
        info: dict[str, Any] = {"splits": ledger.summary(), "pipeline": {"stages": stages}, "notes": notes}
        title = ", ".join(Path(os.path.abspath(path)).name for path in paths)
        report = examine(title, ledger.rows, ledger.rejected(), info, None)
        if unusable := sum(each["rows"] for each in report.rejections() if each["reason"] not in LEFT_OUT):
            gaps.append(f"{plural(unusable, 'row')} of the manifests cannot be used.")
        yield replace(report, gaps=gaps), media
