"""The rows of a version, or those that a pipeline would give its `estimate_buckets` stage."""

from collections.abc import Collection, Iterator, Mapping
from itertools import takewhile

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from prep.bin_estimation.collector import Collector
from prep.bin_estimation.durations import complete_durations, stated_seconds
from prep.bin_estimation.manifests import collect_rows
from prep.bin_estimation.measuring import Measurer
from prep.config.pipeline import Entry, Pipeline
from prep.core import columns
from prep.core.errors import PrepError, suggest
from prep.core.extractors import Extractor
from prep.core.segments import RowMaker
from prep.media.audio.stream import AS_STORED
from prep.runner.plan import NoteMojibake, plan
from prep.runner.steps import read_rows, run_plan
from prep.stages.common.av_alignment import AlignAudioToVideo
from prep.stages.load_audio import LoadAudio
from prep.store.versions import Version

_ROWS_AT_ONCE = 100_000


def collect_version(version: Version, measurer: Measurer, collector: Collector) -> None:
    """Measure the rows of a version's chosen splits."""
    training = {name: split["training"] for name, split in version.splits.items()}
    for split in _chosen_splits(training, measurer.options.split):
        _collect(version.rows(split), measurer, collector)


def collect_pipeline(pipeline: Pipeline, until: str, measurer: Measurer, collector: Collector) -> None:
    """Run the stages before `until` that need no decoded media, on the durations that manifests or headers give."""
    training = {name: split.is_training(name) for name, split in pipeline.settings.splits.items()}
    splits = _chosen_splits(training, measurer.options.split)
    ledger, _ = read_rows(pipeline)
    # Evaluation rows take no part in fitting, so their files need not be at hand.
    in_use = pc.or_(pc.is_in(ledger.rows[columns.SPLIT], pa.array(splits)), ledger.rows[columns.TRAINING]).to_numpy()
    choices = (entry.step.choice for entry in pipeline.entries if isinstance(entry.step, LoadAudio))
    outcome = complete_durations(ledger.rows, in_use, next(choices, AS_STORED))
    ledger.apply("read", outcome)
    run_plan(_runnable(plan(pipeline), until, ledger.rows.column_names, collector.notes), ledger)

    collector.notes[:0] = ledger.notes
    summary = ledger.summary()
    for split in splits:
        for reason, count in summary[split]["reasons"].items():
            collector.reject(reason, count)
        _collect(ledger.rows.filter(pc.equal(ledger.rows[columns.SPLIT], split)), measurer, collector)


def _runnable(steps: list[Entry], until: str, at_hand: Collection[str], notes: list[str]) -> Iterator[Entry]:
    """Yield the steps before `until` that can run with no decoded media, and note those that cannot."""
    known = set(at_hand)
    for entry in takewhile(lambda entry: entry.name != until, steps):
        if isinstance(entry.step, Extractor | AlignAudioToVideo | NoteMojibake):
            continue
        if known.issuperset(entry.step.reads()):
            known.update(entry.step.writes())
            if isinstance(entry.step, RowMaker):
                known = {*entry.step.carries(known), *entry.step.makes()}
            yield entry
        elif isinstance(entry.step, RowMaker):
            raise PrepError(
                f"{entry.place}: {entry.name} makes its rows from decoded media, so their lengths are not known yet. "
                "Build the pipeline with `prep run`, and name its version here."
            )
        else:
            notes.append(f"{entry.name} needs decoded media, so it is left out. A built version takes it in.")


def _chosen_splits(training: Mapping[str, bool], wanted: str | None) -> list[str]:
    if wanted is not None and wanted not in training:
        raise PrepError(f"There is no split '{wanted}'. {suggest(wanted, training)}")
    chosen = [wanted] if wanted else [name for name, is_training in training.items() if is_training]
    if not chosen:
        raise PrepError(f"No split is for training. Choose one of {', '.join(training)} with --split.")
    return chosen


def _collect(rows: pa.Table, measurer: Measurer, collector: Collector) -> None:
    if np.isnan(stated_seconds(rows)).any():
        raise PrepError("Some of these rows have no duration. Add load_audio to the pipeline and run it again.")
    if measurer.needs_text and columns.TEXT not in rows.column_names and columns.LABELS not in rows.column_names:
        raise PrepError("These rows have no transcripts to count, so only 1D bins on the audio can be made.")
    for start in range(0, len(rows), _ROWS_AT_ONCE):
        collect_rows(rows.slice(start, _ROWS_AT_ONCE), measurer, collector)
