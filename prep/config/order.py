"""Checking that each stage will find the columns that it reads, before any work starts."""

from collections.abc import Collection, Sequence
from itertools import takewhile

from prep.config.pipeline import Entry
from prep.core import columns
from prep.core.errors import PrepError, suggest
from prep.core.segments import RowMaker
from prep.core.steps import Step

_HOW_TO_GET = {
    columns.AUDIO_FILE: "The manifests name no audio. Point at its column with `columns: {audio: NAME}`.",
    columns.VIDEO_FILE: "The manifests name no video. Point at its column with `columns: {video: NAME}`.",
    columns.TEXT: "The manifests have no transcripts. Point at their column with `columns: {text: NAME}`.",
    columns.DURATION: "The manifests give no durations. Put load_audio before it.",
    **{column: f"Put {stage} before it." for column, stage in columns.WRITTEN_BY.items()},
}


def check_order(entries: Sequence[Entry], source_columns: Collection[str]) -> None:
    """Raise if a stage reads a column that is missing or written later. `entries` are in the order written."""
    steps = [(entry, entry.step) for entry in entries]
    lost: dict[str, str] = {}
    known = set(source_columns)
    for position, (entry, step) in enumerate(steps):
        for earlier, other in steps[:position]:
            if harm := step.harm_from(other):
                raise PrepError(f"{entry.place}: {earlier.name} {harm}. Put {entry.name} before {earlier.name}.")
        needed = (*step.reads(), *(step.keep if isinstance(step, RowMaker) else ()))
        for column in (*needed, *step.reads_if_present()):
            following = steps[position + 1 :]
            if column in known:  # What is written for other rows cannot outdate this step's result.
                following = list(takewhile(lambda pair: not isinstance(pair[1], RowMaker), following))
            writer = next((later for later, other in following if column in _given_by(other)), None)
            if writer is not None and (column not in known or step.needs_final_input):
                raise PrepError(
                    f"{entry.place}: {entry.name} reads '{column}', which {writer.name} writes later. "
                    f"Put {writer.name} before {entry.name}."
                )
            if column not in known and column in needed:
                shown = sorted(name for name in known if not columns.is_detail(name))
                advice = _HOW_TO_GET.get(column) or suggest(column, known if columns.is_detail(column) else shown)
                if column in lost:
                    advice = f"{lost[column]} makes new rows, which lack it. If it holds for them, name it in `keep`."
                elif column in (columns.AUDIO_FILE, columns.VIDEO_FILE, columns.TEXT):
                    advice += f" Their columns are: {', '.join(shown)}."
                raise PrepError(f"{entry.place}: {entry.name} needs the column '{column}'. {advice}")
        if isinstance(step, RowMaker):
            lost |= dict.fromkeys(known.difference(step.carries(known)), entry.name)
            known = set(step.carries(known))
        known.update(_given_by(step))


def _given_by(step: Step) -> Sequence[str]:
    return (*step.writes(), *step.makes()) if isinstance(step, RowMaker) else step.writes()
