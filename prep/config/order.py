"""Checking that each stage will find the columns that it reads, before any work starts."""

from collections.abc import Collection, Sequence

from prep.config.pipeline import Entry
from prep.core import columns
from prep.core.errors import PrepError, suggest

_HOW_TO_GET = {
    columns.AUDIO_FILE: "The manifests name no audio. Point at its column with `columns: {audio: NAME}`.",
    columns.VIDEO_FILE: "The manifests name no video. Point at its column with `columns: {video: NAME}`.",
    columns.TEXT: "The manifests have no transcripts. Point at their column with `columns: {text: NAME}`.",
    columns.DURATION: "The manifests give no durations. Put load_audio before it.",
    **{column: f"Put {stage} before it." for column, stage in columns.WRITTEN_BY.items()},
}


def check_order(entries: Sequence[Entry], source_columns: Collection[str]) -> None:
    steps = [(entry, part) for entry in entries for part in entry.step.parts()]
    known = set(source_columns)
    for position, (entry, step) in enumerate(steps):
        for earlier, other in steps[:position]:
            if harm := step.harm_from(other):
                raise PrepError(f"{entry.place}: {earlier.name} {harm}. Put {entry.name} before {earlier.name}.")
        for column in (*step.reads(), *step.reads_if_present()):
            writer = next((later for later, other in steps[position + 1 :] if column in other.writes()), None)
            if writer is not None and (column not in known or step.needs_final_input):
                raise PrepError(
                    f"{entry.place}: {entry.name} reads '{column}', which {writer.name} writes later. "
                    f"Put {writer.name} before {entry.name}."
                )
            if column not in known and column in step.reads():
                shown = sorted(name for name in known if not columns.is_detail(name))
                advice = _HOW_TO_GET.get(column) or suggest(column, known if columns.is_detail(column) else shown)
                if column in (columns.AUDIO_FILE, columns.VIDEO_FILE, columns.TEXT):
                    advice += f" Their columns are: {', '.join(shown)}."
                raise PrepError(f"{entry.place}: {entry.name} needs the column '{column}'. {advice}")
        known.update(step.writes())
