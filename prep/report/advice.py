"""The pipeline lines that a report advises, each with its place in the pipeline at hand."""

import io
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from prep.checks import CHECKS
from prep.checks.base import CTC_FRAME_RATE, CTC_WINDOW, Corpus, Fix
from prep.core import columns, spill
from prep.core.errors import PrepError

_TEXT_STAGES = ("numbers_to_words", "clean_text")
# They change no column that a check reads, so rows may be dropped ahead of them.
_PASSIVE = ("filter", "filter_length", "drop_flagged", "log_mel", "mfcc", "kmeans_units", "estimate_buckets")
_LEAST_LANGUAGE = 8  # rows; fewer are more likely a stray tag than a part of the corpus


class Line(NamedTuple):
    text: str
    place: str
    """Where it goes, as in "before tokenize"."""


class _Parts(NamedTuple):
    """The training rows, by split or by language."""

    codes: np.ndarray
    rows: np.ndarray
    seconds: np.ndarray
    least_rows: int


def _training_parts(corpus: Corpus) -> list[_Parts]:
    groupings = [(corpus.groups(columns.SPLIT)[0], 1)]
    if corpus.has(columns.LANG):
        has_own_tokenizer = (corpus.options("tokenize") or {}).get("languages")
        groupings.append((corpus.languages, 1 if has_own_tokenizer else _LEAST_LANGUAGE))
    seconds = np.nan_to_num(corpus.seconds, posinf=0) * corpus.training
    return [
        _Parts(codes, np.bincount(codes, corpus.training), np.bincount(codes, seconds), least)
        for codes, least in groupings
    ]


def leaves_enough(corpus: Corpus, dropped: np.ndarray, silent: np.ndarray) -> bool:
    """Whether each training split, and each language, keeps half of its rows and of its audio. Silence is no audio."""
    rows = np.flatnonzero(dropped)
    seconds, is_silent = np.nan_to_num(corpus.seconds[rows], posinf=0), silent[rows]
    for parts in corpus.shared(_training_parts):
        lost, audio, silence = (
            np.bincount(parts.codes[rows], weights, len(parts.rows))
            for weights in (None, seconds * ~is_silent, seconds * is_silent)
        )
        is_gutted = (2 * lost > parts.rows) | (2 * audio > parts.seconds - silence + 1e-6)
        if (is_gutted & (parts.rows >= parts.least_rows)).any():
            return False
    return True


def _stage_names(corpus: Corpus) -> list[str] | None:
    """None for manifests, whose pipeline is yet to be written."""
    return [name for entry in corpus.pipeline["stages"] for name in entry] if corpus.pipeline else None


def drop_lines(names: Sequence[str], corpus: Corpus) -> Iterator[Line]:
    """One `drop_flagged` for each place that these checks need."""
    by_place: dict[str, list[str]] = {}
    for name in sorted(names, key=lambda name: columns.LABELS in CHECKS[name].reads):
        by_place.setdefault(_place_to_drop(columns.LABELS in CHECKS[name].reads, _stage_names(corpus)), []).append(name)
    for place, checks in by_place.items():
        options = f"checks: [{', '.join(checks)}]"
        if "ctc_infeasible" in checks and (corpus.ctc_frame_rate, corpus.ctc_window) != (CTC_FRAME_RATE, CTC_WINDOW):
            options += f", ctc_frame_rate: {corpus.ctc_frame_rate:g}, ctc_window: {corpus.ctc_window:g}"
        yield Line(f"- drop_flagged: {{{options}}}", place)


def _place_to_drop(reads_labels: bool, stages: list[str] | None) -> str:
    if stages is None:
        if reads_labels:
            return "after tokenize, if there is one, and before estimate_buckets"
        return "before tokenize, and after the stages that load or change audio, video and text"

    def is_last_to_write(name: str) -> bool:
        return name in stages and all(later in _PASSIVE for later in stages[stages.index(name) + 1 :])

    # Ahead of tokenize where it can be, so that dropped rows do not shape the vocabulary.
    if is_last_to_write("tokenize"):
        return "after tokenize" if reads_labels else "before tokenize"
    if is_last_to_write("estimate_buckets"):
        return "before estimate_buckets"
    return "at the end" + ", and move estimate_buckets after it" * ("estimate_buckets" in stages)


def stage_lines(fixes: Sequence[Fix], corpus: Corpus) -> Iterator[Line]:
    """One line for each stage that the fixes name, with the options that the pipeline already gives it."""
    names = dict.fromkeys(fix.stage for fix in fixes)
    for name in sorted(names, key=lambda name: name != _TEXT_STAGES[0]):
        from prep.stages import stage_class

        options = dict(corpus.options(name) or {})
        cautions: list[str] = []
        for fix in (fix for fix in fixes if fix.stage == name):
            options = _merged(options, fix.options)
            cautions += filter(None, [fix.caution])
        try:
            stage = stage_class(name).model_validate(options)
        except ValueError:  # a version from another release may record options that this one refuses
            continue
        given = stage.model_dump(mode="json", by_alias=True, exclude_defaults=True)
        for key, option in type(stage).model_fields.items():
            if given.get(key) == {} and "auto" in (option.examples or ()):
                given[key] = "auto"  # as it was typed; it is stored as a mapping of defaults
        text = f"- {name}: {_in_one_line(given)}" if given else f"- {name}"
        yield Line(text, "; ".join([_place_of(name, _stage_names(corpus)), *dict.fromkeys(cautions)]))


def _merged(options: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    merged = dict(options)
    for key, value in changes.items():
        merged[key] = _merged(options.get(key) or {}, value) if isinstance(value, Mapping) else value
    return merged


def _place_of(name: str, stages: list[str] | None) -> str:
    if stages is None:
        return f"at the start, unless your pipeline has {name}: then add these options to it"
    if name in stages:
        return f"in place of {'the last ' * (stages.count(name) > 1)}{name}"
    earlier = _TEXT_STAGES[: _TEXT_STAGES.index(name)] if name in _TEXT_STAGES else _TEXT_STAGES
    rest = stages[max((at + 1 for at, stage in enumerate(stages) if stage in earlier), default=0) :]
    return f"before {'the first ' * (rest.count(rest[0]) > 1)}{rest[0]}" if rest else "at the end"


def split_lines(changes: Mapping[str, Mapping[str, Any]], flagged: np.ndarray, corpus: Corpus) -> Iterator[Line]:
    """A line for each changed hold-out that, tried on the rows, takes some flagged ones and leaves most to training."""
    for name, options in changes.items():
        from prep.sources.splitting.holdout import Holdout

        split = corpus.pipeline["splits"][name]
        holdout = Holdout.model_validate({**split["holdout"], **options})
        is_parted = corpus.in_split(name) | corpus.in_split(holdout.parent)
        # A version knows its recordings by their absolute paths only.
        paths = {columns.AUDIO_FILE: columns.AUDIO_PATH, columns.VIDEO_FILE: columns.VIDEO_PATH}
        rows = corpus.rows.rename_columns({old: new for old, new in paths.items() if corpus.has(old) > corpus.has(new)})
        try:
            chosen = holdout.choose(name, spill.filtered(rows, is_parted), 1.0)
        except PrepError:
            continue
        if flagged[is_parted][chosen].any() and chosen.mean() <= max(0.5, holdout.share):
            given = holdout.model_dump(by_alias=True, exclude_defaults=True)
            given |= {} if split["training"] is None else {"training": split["training"]}
            yield Line(_in_one_line({name: given})[1:-1], f"under splits, in place of {name}")


def _in_one_line(value: Mapping[str, Any]) -> str:
    from ruamel.yaml import YAML

    yaml, text = YAML(typ="safe", pure=True), io.StringIO()
    yaml.default_flow_style, yaml.width, yaml.representer.sort_base_mapping_type_on_output = True, 1 << 30, False
    yaml.dump(dict(value), text)
    return text.getvalue().strip()
