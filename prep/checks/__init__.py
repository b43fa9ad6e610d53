"""The data-quality checks. To add one, write a function under `@check` and list it here."""

from collections.abc import Iterable
from typing import get_args

from prep.checks import audio, characters, holdouts, overlap, scripts, spelling, transcripts, video
from prep.checks.base import Check, Corpus, Severity
from prep.core import columns
from prep.core.errors import PrepError, suggest

_LISTED = (
    overlap.audio_leak,
    transcripts.transcript_mismatch,
    transcripts.ctc_infeasible,
    audio.silent,
    video.frozen_video,
    scripts.mixed_script,
    overlap.text_leak,
    overlap.speaker_leak,
    holdouts.language_not_held_out,
    overlap.duplicate_audio,
    audio.long_rows,
    transcripts.speaking_rate,
    transcripts.unknown_tokens,
    spelling.spoken_signs,
    spelling.spelling_variants,
    spelling.missing_language,
    video.av_drift,
    audio.clipped,
    audio.upsampled,
    audio.duration_mismatch,
    characters.rare_characters,
    audio.mixed_formats,
)
CHECKS = {check.name: check for severity in get_args(Severity) for check in _LISTED if check.severity == severity}
"""By name, the gravest first."""

REVISION = (2, *CHECKS)
"""Raise the number when a check's result changes, so that a rerun draws an existing version's report again."""

_SUPPLIED_BY = {
    columns.TEXT: "transcripts",
    columns.SPEAKER: "speakers",
    columns.LANG: "languages",
    columns.AUDIO_FILE: "audio",
    columns.VIDEO_FILE: "video",
    columns.DURATION: "durations",
    columns.STATED_DURATION: "durations in the manifest",
    columns.LABELS: "tokenize",
    columns.MISMATCH: "transcribe",
}


def measured_on(column: str) -> str | None:
    """`audio` or `video`, for a column that loading them gives."""
    media = column.partition(".")[0]
    return media if media in (columns.AUDIO, columns.VIDEO) and column not in _SUPPLIED_BY else None


def missing_for(check: Check, corpus: Corpus) -> str | None:
    """What the check needs and the corpus lacks, in a user's words."""
    for name in check.needs:
        if not corpus.has(name):
            media = measured_on(name)
            return f"load_{media}" if media else _SUPPLIED_BY.get(name, f"the column {name}")
    if check.is_leak and corpus.training.all() == corpus.training.any():
        return "an evaluation split" if corpus.training.any() else "a training split"
    return None


def check_names(given: Iterable[str], others: Iterable[str] = ()) -> list[str]:
    """Names as typed, several to a string if commas part them. `others` are words that are also allowed."""
    valid = [*CHECKS, *others]
    names = [name for entry in given for name in entry.lower().replace("-", "_").replace(",", " ").split() or [entry]]
    for name in names:
        if name not in valid:
            raise PrepError(f"There is no check '{name}'. {suggest(name, valid)}")
    return list(dict.fromkeys(names))
