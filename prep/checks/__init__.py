"""The data-quality checks. To add one, write a function under `@check` and list it here."""

from collections.abc import Iterable

from prep import columns
from prep.checks import characters, overlap, picture, sound, transcripts
from prep.checks.base import Check, Corpus
from prep.errors import PrepError, suggest

CHECKS: dict[str, Check] = {
    check.name: check
    for check in (
        overlap.audio_leak,
        transcripts.transcript_mismatch,
        transcripts.ctc_infeasible,
        sound.silent,
        picture.frozen_video,
        characters.mixed_script,
        overlap.text_leak,
        overlap.speaker_leak,
        overlap.duplicate_audio,
        transcripts.speaking_rate,
        transcripts.unknown_tokens,
        picture.av_drift,
        sound.clipped,
        sound.upsampled,
        sound.duration_mismatch,
        characters.rare_characters,
        sound.mixed_formats,
    )
}
"""By name, the gravest first."""

REVISION = 1
"""Raise it when a check's result changes, so that a rerun draws an existing version's report again."""

_SUPPLIED_BY = {
    columns.TEXT: "transcripts",
    columns.SPEAKER: "speakers",
    columns.AUDIO_FILE: "audio",
    columns.DURATION: "durations",
    columns.STATED_DURATION: "durations in the manifest",
    columns.LABELS: "tokenize",
    columns.MISMATCH: "transcribe",
}


def missing_for(check: Check, corpus: Corpus) -> str | None:
    """What the check needs and the corpus lacks, in a user's words."""
    for name in check.needs:
        if not corpus.has(name):
            return _SUPPLIED_BY.get(name) or f"load_{name.partition('.')[0]}"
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
