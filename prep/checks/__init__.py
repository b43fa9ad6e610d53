"""The data-quality checks. To add one, write a function under `@check` and list it here."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any, get_args

import numpy as np

from prep.checks.base import Check, Corpus, Finding, Severity
from prep.core import columns
from prep.core.errors import PrepError, suggest
from prep.core.plugins import PluginError, Registry

# Each check's module.
_BUILT_IN = {
    "audio_leak": "overlap",
    "transcript_mismatch": "transcripts",
    "ctc_infeasible": "transcripts",
    "silent": "audio",
    "frozen_video": "video",
    "mixed_script": "scripts",
    "text_leak": "overlap",
    "speaker_leak": "overlap",
    "recording_leak": "overlap",
    "language_not_held_out": "holdouts",
    "duplicate_audio": "overlap",
    "hallucination": "hallucination",
    "long_rows": "audio",
    "speaking_rate": "transcripts",
    "unknown_tokens": "transcripts",
    "spoken_signs": "spelling",
    "spelling_variants": "spelling",
    "missing_language": "spelling",
    "av_offset": "video",
    "av_drift": "video",
    "clipped": "audio",
    "low_quality": "audio",
    "upsampled": "audio",
    "duration_mismatch": "audio",
    "rare_characters": "characters",
    "mixed_formats": "audio",
}


def _as_check(name: str, plugin: Any) -> Check:
    """Validate a plug-in's check, and wrap it so that whatever goes wrong in it raises `PluginError`."""
    if not isinstance(plugin, Check):
        raise PluginError("is no function under @prep.check")
    if plugin.severity not in get_args(Severity):
        raise PluginError(f"has the severity {plugin.severity!r}, and not error, warning or note")

    def find(corpus: Corpus) -> Finding:
        try:
            finding = plugin.find(corpus)
            # Null means that the row passes, as in a stage's rejection.
            mask = finding.mask.fill_null(False) if hasattr(finding.mask, "fill_null") else finding.mask
            mask = np.asarray(mask)
            if mask.dtype != bool or mask.shape != (len(corpus),):
                raise ValueError(f"its mask must have one boolean for each of the {len(corpus):,} rows")
            return replace(finding, mask=mask)
        except Exception as error:
            raise PluginError(f"The {CHECKS.label(name)} broke down: {error!r}") from error

    return replace(plugin, name=name, find=find)


CHECKS: Registry[Check] = Registry(
    "check",
    "prep.checks",
    {name: f"{__name__}.{module}:{name}" for name, module in _BUILT_IN.items()},
    _as_check,
    # `--fail-on` takes these beside the names of checks.
    reserved=("error", "warning", "any", "rejected"),
    order=lambda check: get_args(Severity).index(check.severity),
)
"""By name, the gravest first."""


def revision() -> tuple[int | str, ...]:
    """Return what a report's findings depend on beside the rows. When it changes, a rerun draws the report again."""
    # Raise the number when a built-in check's result changes.
    return (4, *(name if name in CHECKS.built_in else CHECKS.label(name) for name in CHECKS))


_SUPPLIED_BY = {
    columns.TEXT: "transcripts",
    columns.SPEAKER: "speakers",
    columns.LANG: "languages",
    columns.RECORDING: "rows cut from recordings",
    columns.AUDIO_FILE: "audio",
    columns.VIDEO_FILE: "video",
    columns.DURATION: "durations",
    columns.STATED_DURATION: "durations in the manifest",
}


def measured_on(column: str) -> str | None:
    """Return `audio` or `video` for a column that is measured while loading them, and otherwise None."""
    media = column.partition(".")[0]
    return media if media in (columns.AUDIO, columns.VIDEO) and column not in _SUPPLIED_BY else None


def missing_for(check: Check, corpus: Corpus) -> str | None:
    """Say what the check needs and the corpus lacks, in a user's words. None if the check can run."""
    for name in check.needs:
        if not corpus.has(name):
            return columns.WRITTEN_BY.get(measured_on(name) or name) or _SUPPLIED_BY.get(name, f"the column {name}")
    if check.is_leak and corpus.training.all() == corpus.training.any():
        return "an evaluation split" if corpus.training.any() else "a training split"
    return None


def check_names(given: Iterable[str], others: Iterable[str] = ()) -> list[str]:
    """Parse and validate names of checks, several to a string if commas part them. `others` are also allowed."""
    valid = [*CHECKS.names(), *others]
    names = [name for entry in given for name in entry.lower().replace("-", "_").replace(",", " ").split() or [entry]]
    for name in names:
        if name not in valid:
            raise PrepError(f"There is no check '{name}'. {suggest(name, valid)}")
        if name in CHECKS and name not in CHECKS.built_in and (fault := CHECKS.fault(name)):
            raise PluginError(fault)
    return list(dict.fromkeys(names))
