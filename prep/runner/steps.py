"""Reading a pipeline's rows and taking them through its steps."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import pyarrow as pa
import pyarrow.compute as pc

from prep.config.order import check_order
from prep.config.pipeline import Entry, Pipeline
from prep.core import columns
from prep.core.errors import PrepError
from prep.core.extractors import Extractor
from prep.core.steps import Filter, Outcome, Rejection, Stage, Step
from prep.runner.ledger import Ledger
from prep.sources.records import SKIPPED
from prep.sources.splits import Reading, read_splits

_OURS = (columns.TEXT, columns.DURATION, columns.OFFSET, columns.SPEAKER, columns.LANG, columns.ID)
_SHOWN_DOUBTS = 5


class CheckText(Filter):
    """Rejects empty training transcripts. A split with no transcripts at all is unlabelled, and stays."""

    def run(self, rows: pa.Table) -> Outcome:
        if columns.TEXT not in rows.column_names:
            return Outcome()
        text = rows[columns.TEXT]
        labelled = pc.unique(rows[columns.SPLIT].filter(text.is_valid()))
        is_empty = pc.fill_null(pc.or_(pc.equal(text, ""), pc.utf8_is_space(text)), True)
        mask = pc.and_(is_empty, pc.is_in(rows[columns.SPLIT], labelled))
        media = next(
            (rows[name] for name in (columns.AUDIO_FILE, columns.VIDEO_FILE) if name in rows.column_names), None
        )

        def detail(row: int) -> str:
            return "the transcript is empty" if media is None else f"{media[row].as_py()}: the transcript is empty"

        return Outcome(rejections=[Rejection(mask, "empty_text", detail)])


@contextmanager
def _at(entry: Entry) -> Iterator[None]:
    try:
        yield
    except PrepError as error:
        raise PrepError(f"{entry.place}: {error}") from None


def read_rows(pipeline: Pipeline, limit: int | None = None, strict: bool = True) -> tuple[Ledger, Reading]:
    """Read the manifests, and check all that can be checked before any media is decoded.

    Unless `strict`, doubts about the columns' roles are left in the reading and stop nothing.
    """
    settings = pipeline.settings
    reading = read_splits(settings.splits, limit)
    if strict and reading.doubts:
        raise PrepError("\n".join(dict.fromkeys(doubt.message for doubt in reading.doubts[:_SHOWN_DOUBTS])))
    ledger, reading.rows = Ledger(reading.rows, list(settings.splits), settings.max_unreadable, reading.types), None
    ledger.notes += reading.notes
    if columns.PROBLEM in ledger.rows.column_names:
        ledger.apply("read", _unread_rows(ledger.rows))
        ledger.rows = ledger.rows.drop_columns([columns.PROBLEM, columns.PROBLEM_DETAIL])
    _set_aside_clashes(ledger, [part for entry in pipeline.entries for part in entry.step.parts()])
    check_order(pipeline.entries, ledger.rows.column_names)
    for entry in pipeline.entries:
        with _at(entry):
            entry.step.check(ledger.rows)
    return ledger, reading


def _unread_rows(rows: pa.Table) -> Outcome:
    problems, details = rows[columns.PROBLEM], rows[columns.PROBLEM_DETAIL]
    return Outcome(
        rejections=[
            Rejection(pc.equal(problems, reason), reason, lambda row: details[row].as_py(), reason != SKIPPED)
            for reason in pc.unique(problems).drop_null().to_pylist()
        ]
    )


def _set_aside_clashes(ledger: Ledger, steps: Sequence[Step]) -> None:
    """A manifest's own column survives a stage that writes one of the same name without reading it."""
    seen = set(_OURS)
    for step in steps:
        seen.update(step.reads())
        for name in step.writes():
            if name in ledger.rows.column_names and name not in seen and not columns.is_detail(name):
                ledger.rename(name, f"source_{name}")
                ledger.notes.append(f"The manifest's column '{name}' is kept as 'source_{name}'.")
            seen.add(name)


def run_steps(pipeline: Pipeline, ledger: Ledger, extract: Callable[[str, Extractor], None]) -> None:
    """`extract` carries out an extractor on the ledger."""
    steps = [(entry, part) for entry in pipeline.entries for part in entry.step.parts()]
    # After the last extractor, so that a transcript which a new rule leaves non-empty costs no decoding.
    settled = [
        at for at, (_, step) in enumerate(steps, 1) if isinstance(step, Extractor) or columns.TEXT in step.writes()
    ]
    check = CheckText()
    steps.insert(max(settled, default=0), (Entry("check_text", check, str(pipeline.document.path)), check))
    # An extractor, or a user's stage, may reject rows too.
    done: list[Step] = []
    for entry, planned in sorted(steps, key=lambda pair: pair[1].needs_final_rows):
        with _at(entry):
            step = planned.adapted(ledger.rows, done)
        done.append(planned)
        if isinstance(step, Extractor):
            extract(entry.name, step)
        else:
            assert isinstance(step, Stage)
            _run_stage(entry, step, ledger)


def _run_stage(entry: Entry, stage: Stage, ledger: Ledger) -> None:
    with _at(entry):
        outcome = stage.run(ledger.rows)
        _check_declared(entry.name, stage, outcome)
    ledger.apply(entry.name, outcome, isinstance(stage, Filter) and stage.apply_to == "training")


def _check_declared(name: str, stage: Stage, outcome: Outcome) -> None:
    if not isinstance(outcome, Outcome):
        raise PrepError(f"{name}.run must return a prep.Outcome, not {type(outcome).__name__}.")
    if undeclared := set(outcome.columns) - set(stage.writes()):
        raise PrepError(f"{name} gave the column '{min(undeclared)}', which its writes() does not name.")
