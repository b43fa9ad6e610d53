"""Reading a pipeline's rows and taking them through its plan."""

import logging
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Protocol

import pyarrow as pa

from prep.config.order import check_order
from prep.config.pipeline import Entry, Pipeline
from prep.core import columns, spill
from prep.core.errors import PrepError
from prep.core.extractors import Extractor
from prep.core.segments import Cutter, Merger, RowMaker
from prep.core.steps import Filter, Outcome, Stage, Step
from prep.runner.ledger import Ledger
from prep.runner.plan import in_written_order
from prep.runner.row_checks import sparing_untranscribed, unread_rows
from prep.runner.segments.new_rows import names_recordings
from prep.sources.splits import Reading, Split, read_splits

if TYPE_CHECKING:
    from prep.store.cache import Cache

logger = logging.getLogger(__name__)

_OURS = (columns.TEXT, columns.DURATION, columns.OFFSET, columns.SPEAKER, columns.LANG, columns.ID)
_SHOWN_DOUBTS = 5


class Extract(Protocol):
    cache: "Cache"

    def __call__(self, name: str, extractor: Extractor, rows: pa.Table) -> tuple[Extractor, Outcome]:
        """Carry out a named extractor on rows. It gives the extractor as it ran, and its outcome."""


@contextmanager
def _at(entry: Entry) -> Iterator[None]:
    """Start a `PrepError` with the entry's place in the pipeline file."""
    try:
        yield
    except PrepError as error:
        raise PrepError(f"{entry.place}: {error}") from None


def read_rows(pipeline: Pipeline, limit: int | None = None, strict: bool = True) -> tuple[Ledger, Reading]:
    """Read the manifests, and check all that can be checked before any media is decoded.

    Unless `strict`, doubts about the columns' roles are left in the reading and stop nothing.
    """
    settings = pipeline.settings
    steps = list(in_written_order(pipeline.entries))
    makes_rows = any(isinstance(entry.step, RowMaker) for entry in steps)
    reading = read_splits(_by_recordings(settings.splits) if makes_rows else settings.splits, limit)
    if strict and reading.doubts:
        raise PrepError("\n".join(dict.fromkeys(doubt.message for doubt in reading.doubts[:_SHOWN_DOUBTS])))
    reading.rows = sparing_untranscribed(reading.rows, (entry.step for entry in steps))
    ledger, reading.rows = Ledger(reading.rows, list(settings.splits), settings.max_unreadable, reading.types), None
    ledger.notes += reading.notes
    if makes_rows or columns.TIMED_TEXT in ledger.rows.column_names:
        from prep.runner.segments.coverage import Coverage

        ledger.coverage = Coverage(ledger.rows, [entry.step for entry in steps], makes_rows, limit is not None)
    reject_unread(ledger)
    _set_aside_clashes(ledger, [entry.step for entry in steps])
    check_order(steps, ledger.rows.column_names)
    for entry in pipeline.entries:
        with _at(entry):
            entry.step.check(ledger.rows)
    return ledger, reading


def _by_recordings(splits: Mapping[str, Split]) -> dict[str, Split]:
    """Make the hold-outs treat rows as recordings, since rows are held out before they are cut or merged."""
    return {
        name: split.model_copy(update={"holdout": split.holdout.of_recordings()}) if split.holdout else split
        for name, split in splits.items()
    }


def reject_unread(ledger: Ledger) -> None:
    """Reject the rows whose source noted a problem."""
    if columns.PROBLEM in ledger.rows.column_names:
        ledger.apply("read", unread_rows(ledger.rows))
        ledger.drop_columns([columns.PROBLEM, columns.PROBLEM_DETAIL])


def _set_aside_clashes(ledger: Ledger, steps: Sequence[Step]) -> None:
    """Rename a manifest's column to `source_NAME` where a stage writes one of that name without reading it."""
    seen = set(_OURS)
    if columns.MODEL_LABELLED in ledger.rows.column_names:  # fill_text adds to the marks that a source gave.
        seen.update((columns.MODEL_LABELLED, columns.CONFIDENCE))
    for step in steps:
        seen.update(step.reads(), step.writes() if step.amends_columns else ())
        made = step.makes() if isinstance(step, RowMaker) else ()
        if names_recordings(ledger.rows):  # Segments that are cut again still lie in that recording.
            made = [name for name in made if name != columns.RECORDING]
        for name in (*step.writes(), *made):
            if name in ledger.rows.column_names and name not in seen and not columns.is_detail(name):
                ledger.rename(name, f"source_{name}")
                ledger.notes.append(f"The manifest's column '{name}' is kept as 'source_{name}'.")
            seen.add(name)


def run_plan(plan: Iterable[Entry], ledger: Ledger, extract: Extract | None = None) -> None:
    """Take the ledger's rows through the steps. Only a plan with extractors needs `extract`."""
    plan = list(plan)
    for entry in plan:
        if extract and isinstance(entry.step, Extractor):
            _look_ahead(entry.name, entry.step, ledger.rows, extract.cache)
    done: list[Step] = []
    weighted = _weighted_sources(ledger.rows)
    for entry in plan:
        with _at(entry):
            step = entry.step.adapted(ledger.rows, done)
        done.append(entry.step)
        training_only = isinstance(step, Filter) and step.apply_to == "training"
        if isinstance(step, Extractor):
            assert extract is not None
            step = _extract(entry.name, step, ledger, extract)
        else:
            assert isinstance(step, Stage)
            _apply_stage(entry, step, ledger, training_only)
        ledger.apply(entry.name, _concluded(entry, step, ledger.rows), training_only)
    if columns.MIX_WEIGHT in ledger.rows.column_names:
        _reweigh(ledger, weighted)


def _weighted_sources(rows: pa.Table) -> dict[int, str]:
    if columns.MIX_WEIGHT not in rows.column_names:
        return {}
    from prep.core.weights import weighted_sources

    return weighted_sources(rows)


def _reweigh(ledger: Ledger, before: Mapping[int, str]) -> None:
    """Compute the rows' weights, so that each source keeps its share of the draws whatever became of its rows."""
    from prep.core.weights import row_weights

    left = _weighted_sources(ledger.rows)
    lost = (file for number, file in before.items() if number not in left)
    notes = [f"No training row is left of {file}, so the other sources take its weight." for file in lost]
    ledger.apply("read", Outcome({columns.WEIGHT: row_weights(ledger.rows)}, notes=notes))


def _look_ahead(name: str, extractor: Extractor, rows: pa.Table, cache: "Cache") -> None:
    """Warn, before any stage runs, if a video loader with nothing cached will not fit on the disk."""
    is_video_loader = not extractor.source_digests and extractor.payload_column() == columns.VIDEO
    if is_video_loader and not any(cache.index_folder(extractor).glob("*")):
        from prep.runner.extraction.video_space import warn_of_large_video

        warn_of_large_video(name, extractor, rows, cache)


def _extract(name: str, extractor: Extractor, ledger: Ledger, extract: Extract) -> Extractor:
    extractor, outcome = extract(name, extractor, ledger.rows)
    if extractor.has_changed_files():
        logger.warning(
            f"{name}: a file that one of its options names changed while it ran, so its rows will be computed again. "
            "If the stage only writes that file, return it from `output_files()`."
        )
    ledger.apply(name, outcome)
    return extractor


def _apply_stage(entry: Entry, stage: Stage, ledger: Ledger, training_only: bool) -> None:
    """Run a stage and apply its outcome. The rows of a cutter or merger are then replaced by the new ones."""
    if isinstance(stage, Merger):
        from prep.runner.segments.merging import arrange, merge

        arrange(entry.name, ledger)
        ledger.apply(entry.name, _run_stage(entry, stage, ledger.rows), training_only)
        merge(entry.name, stage, ledger)
        return
    if stage.row_local:
        outcomes = (_run_stage(entry, stage, part) for part in spill.slices(ledger.rows))
        ledger.apply_slices(entry.name, outcomes, training_only)
    else:
        ledger.apply(entry.name, _run_stage(entry, stage, ledger.rows), training_only)
    if isinstance(stage, Cutter):
        from prep.runner.segments.cutting import cut

        cut(entry.name, stage, ledger)


def _checked(name: str, method: str, step: Step, outcome: object) -> Outcome:
    if not isinstance(outcome, Outcome):
        raise PrepError(f"{name}.{method} must return a prep.Outcome, not {type(outcome).__name__}.")
    if isinstance(step, Stage) and (undeclared := set(outcome.columns) - set(step.writes())):
        raise PrepError(f"{name} gave the column '{min(undeclared)}', which its writes() does not name.")
    return outcome


def _concluded(entry: Entry, step: Step, rows: pa.Table) -> Outcome:
    with _at(entry):
        return _checked(entry.name, "conclude", step, step.conclude(rows))


def _run_stage(entry: Entry, stage: Stage, rows: pa.Table) -> Outcome:
    with _at(entry):
        outcome = _checked(entry.name, "run", stage, stage.run(rows))
        for field, kind in (("segments", Cutter), ("joins", Merger)):
            if getattr(outcome, field) is not None and not isinstance(stage, kind):
                raise PrepError(f"{entry.name} gave `{field}`, so it must be a prep.{kind.__name__}.")
        if isinstance(stage, Cutter):
            from prep.runner.segments.cutting import with_segments_column

            return with_segments_column(entry.name, stage, outcome, len(rows))
        if isinstance(stage, Merger):
            from prep.runner.segments.merging import with_joins_column

            return with_joins_column(entry.name, outcome, len(rows))
        return outcome
