"""Audio rows from any manifest, a batch at a time, so that memory holds numbers and never all the text."""

from collections.abc import Iterator
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from prep.bin_estimation.collector import Collector
from prep.bin_estimation.durations import PROBE_COLUMNS, complete_durations, header_seconds, stated_seconds
from prep.bin_estimation.measuring import Measurer
from prep.bin_estimation.transforms import transformed
from prep.buckets.headroom import duration_error
from prep.core import columns
from prep.core.errors import PrepError, Unreadable
from prep.nemo.loader import TARRED_ERROR
from prep.runner.rejections import as_mask
from prep.runner.row_checks import unread_rows
from prep.sources.reading import Manifest, manifests
from prep.sources.spec import Source
from prep.sources.tabular.column_types import readable
from prep.text.batches import is_blank

_CHECKED_ROWS, _OTHER_TEXTS = 20, "alt_text"


def collect_source(source: Source, measurer: Measurer, collector: Collector, as_conversations: bool = False) -> None:
    """Measure the audio rows of every manifest of a source."""
    options, needs_text = measurer.options, measurer.needs_text or as_conversations
    named = {"text": needs_text and options.text_field, "lang": needs_text and options.langs and options.lang_field}
    roles = {role: name for role, name in named.items() if name}
    if source.format not in ("lhotse", "shar"):  # As in NeMo, cuts in an input_cfg keep their own fields.
        source = source.model_copy(update={"columns": roles | source.columns})
    wanted = [columns.DURATION, columns.WEIGHT, *(measurer.text_columns() if needs_text else [])]
    wanted += [_OTHER_TEXTS] * (needs_text and options.check_durations)
    if source.tars:
        collector.duration_error = max(collector.duration_error, TARRED_ERROR)
    is_parquet = source.format == "arrow"
    for manifest in manifests(source):
        measured = untranscribed = blank = 0
        is_wrong = options.check_durations and _has_wrong_durations(manifest, collector, is_parquet)
        for batch in _without_durations(manifest, wanted, is_parquet) if is_wrong else _batches(manifest, wanted):
            if _OTHER_TEXTS in batch.column_names and batch[_OTHER_TEXTS].null_count < len(batch):
                raise PrepError(
                    f"{manifest.path}: NeMo makes more rows from `{_OTHER_TEXTS}`, and prep does not count their "
                    "tokens. Give each text a row of its own, or use 1D bins in seconds."
                )
            rows = _usable(batch, manifest, collector)
            if len(rows):
                collect_rows(rows, measurer, collector, as_conversations)
            measured += len(rows)
            untranscribed += rows[columns.TEXT].null_count if columns.TEXT in rows.column_names else len(rows)
            if columns.TEXT in rows.column_names:
                blank += pc.sum(is_blank(rows[columns.TEXT].drop_null()), min_count=0).as_py()
        collector.notes += manifest.notes
        if needs_text and untranscribed == measured > 0:
            raise PrepError(f"{manifest.path} has no transcripts to count. Name their column with --text-field.")
        if needs_text and untranscribed:
            collector.notes.append(
                f"{untranscribed:,} row(s) of {manifest.path} have no transcript, so it is 0 tokens."
            )
        if blank:
            collector.notes.append(
                f"{blank:,} row(s) of {manifest.path} have an empty transcript. NeMo loads them, so the bins cover "
                "them. `prep run` rejects them from a training split as empty_text."
            )


def collect_rows(rows: pa.Table, measurer: Measurer, collector: Collector, as_conversations: bool = False) -> None:
    """Measure audio rows that all have a duration."""
    measure = measurer.audio_rows_as_conversations if as_conversations else measurer.audio_rows
    collector.allow_for_rounding(rows[columns.DURATION].to_numpy())
    rows = transformed(rows, measurer.options)
    weights = rows[columns.WEIGHT].to_numpy() if columns.WEIGHT in rows.column_names else None
    collector.add(measure(rows), is_audio=not as_conversations, weights=weights)


def _batches(manifest: Manifest, wanted: list[str]) -> Iterator[pa.Table]:
    """Read a manifest in batches. Media paths are slow to resolve, so they start at the first row with no duration."""
    for done, batch in enumerate(manifest.tables(wanted)):
        if (np.isnan(stated_seconds(batch)) & readable(batch)).any():
            yield from islice(manifest.tables([*wanted, *PROBE_COLUMNS]), done, None)
            return
        yield batch


def _is_whole_file(rows: pa.Table, is_parquet: bool) -> np.ndarray:
    """Mark the rows that are a whole file. For those, NeMo's Lhotse loader reads the duration from the audio."""
    whole = np.full(len(rows), columns.AUDIO_FILE in rows.column_names)
    for name in set() if is_parquet else {columns.OFFSET, columns.AUDIO_MEMBER} & {*rows.column_names}:
        whole &= rows[name].is_null().to_numpy()
    return whole


def _has_wrong_durations(manifest: Manifest, collector: Collector, is_parquet: bool) -> bool:
    """Compare the first rows' durations with their files, where those are at hand."""
    rows = manifest.table([columns.DURATION, *PROBE_COLUMNS], _CHECKED_ROWS)
    stated = stated_seconds(rows)
    if not len(checked := np.flatnonzero(_is_whole_file(rows, is_parquet) & (stated > 0))):
        return False
    for row, seconds in zip(rows.take(checked).to_pylist(), stated[checked], strict=True):
        found = header_seconds(path := row[columns.AUDIO_FILE], row.get(columns.AUDIO_MEMBER))
        if not isinstance(found, Unreadable) and abs(found - seconds) > duration_error(stated[checked]):
            collector.notes.append(
                f"{manifest.path} says that {'a row' if is_parquet else path} lasts {seconds:g} s, "
                f"but it lasts {found:g} s. "
                "NeMo's Lhotse loader goes by the files, so the durations here are those of their headers."
            )
            return True
    return False


def _without_durations(manifest: Manifest, wanted: list[str], is_parquet: bool) -> Iterator[pa.Table]:
    """Read a manifest with the durations of whole files blanked, so that their headers are read."""
    for rows in manifest.tables([*wanted, *PROBE_COLUMNS]):
        seconds = pa.array(stated_seconds(rows), mask=_is_whole_file(rows, is_parquet))
        yield pa.table(dict(zip(rows.column_names, rows.columns, strict=True)) | {columns.DURATION: seconds})


def _usable(rows: pa.Table, manifest: Manifest, collector: Collector) -> pa.Table:
    """The rows that could be read, each with a duration. The others are accounted for."""
    usable = np.ones(len(rows), bool)
    outcome = complete_durations(rows, readable(rows))
    for rejection in (*unread_rows(rows).rejections, *outcome.rejections):
        assert callable(rejection.detail)
        if (mask := as_mask(rejection.mask, len(rows), rejection.reason) & usable).any():
            first = int(mask.argmax())
            example = f"{manifest.path}:{rows[columns.SOURCE_LINE][first]}: {rejection.detail(first)}"
            collector.reject(rejection.reason, int(mask.sum()), example if rejection.unreadable else None)
            usable &= ~mask
    rows = pa.table(dict(zip(rows.column_names, rows.columns, strict=True)) | dict(outcome.columns))
    return rows if usable.all() else rows.filter(usable)
