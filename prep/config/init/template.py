"""The pipeline file that `prep init` writes."""

import json
import math
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from prep.config.init.disk_space import reason_for_source
from prep.config.init.long_recordings import LongRecordings, find_long_recordings
from prep.config.pipeline import PipelineSettings
from prep.core import columns
from prep.core.errors import PrepError
from prep.models.defaults import SMALL_WHISPER, is_english, starting_model
from prep.sources.discovery.survey import Entry, Survey
from prep.store.names import replace_unfit

SCHEMA_FILE = "prep.schema.json"
_MULTILINGUAL_CTC = "facebook/mms-1b-all"
_TTS_SECONDS = 15
_DROP_MADE_UP = True, "drop_flagged: {checks: [hallucination], apply_to: all}", "words that a model made up"
_YAML_WORDS = ("true", "false", "null", "yes", "no", "on", "off")


def as_name(text: str) -> str:
    """Fit to name a pipeline or a split."""
    name = re.sub(r"[^\w.-]+", lambda found: re.sub("_+", "_", replace_unfit(found[0])), text)
    return re.sub(r"^[\W_]+", "", name).rstrip("._-")[:100] or "corpus"


def _yaml(value: Any, folder: Path) -> str:
    if value is None or isinstance(value, int | float):
        return json.dumps(value)
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_yaml(key, folder)}: {_yaml(item, folder)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(_yaml(item, folder) for item in value) + "]"
    text = _near(value, folder) if isinstance(value, Path) else str(value)
    if re.fullmatch(r"(\.{1,2}/|/|[^\W\d])[\w./-]*|\.{1,2}", text) and text.lower() not in _YAML_WORDS:
        return text
    return json.dumps(text, ensure_ascii=not text.isprintable())


def _near(path: Path, folder: Path) -> str:
    """Relative where the two are close enough to be moved together."""
    relative = os.path.relpath(path, folder)
    if relative.startswith("../../../") or os.path.commonpath([path, folder]) == os.sep:
        return str(path)
    return f"./{relative}" if relative.startswith("~") else relative


def _split_lines(name: str, entries: list[Entry], folder: Path) -> list[str]:
    sources = [_yaml(entry if len(entry) > 1 else entry["path"], folder) for entry in entries]
    key = f"  {_yaml(as_name(name), folder)}:"
    return [f"{key} {sources[0]}"] if len(sources) == 1 else [key, *(f"    - {source}" for source in sources)]


def _texts(survey: Survey, long: LongRecordings | None) -> list[str]:
    return list(long.book_lines if long and long.book else filter(None, survey.training_values(columns.TEXT)))


def _cutting(survey: Survey, long: LongRecordings, folder: Path, most: int | None) -> Iterator[tuple[str, str]]:
    """The stages that cut long recordings, into rows of at `most` so many seconds, and their comments."""
    if long.have_text:
        options: dict[str, Any] = {"text": long.book} if long.book else {}
        comment = "cuts the recordings by their text"
        if not is_english(survey.training_values(columns.LANG), _texts(survey, long)):
            options["model"] = _MULTILINGUAL_CTC
            comment += "; add `language`. Any CTC model will do, and this one is CC BY-NC"
        options["max_seconds"] = most or 20
        if survey.any_has(columns.TIMED_TEXT):
            options["keep_timed"] = True
        yield f"align: {_yaml(options, folder)}", comment
    if long.lack_text:
        spares = ", keep_transcribed: true" * survey.any_has(columns.TEXT)
        spares += ", keep: [words, alignment_score]" * long.have_text
        yield f"segment: {{min_seconds: 1, max_seconds: {most or 30}{spares}}}", "cuts the recordings at pauses"


def _stages(survey: Survey, long: LongRecordings | None, folder: Path, objective: str) -> list[tuple[bool, str, str]]:
    """Whether each stage is on, how it is written, and its comment."""
    text, audio, video = survey.is_labelled(), survey.has_audio(), survey.has_video()
    fits, timed = "train" in survey.splits, audio or video or survey.all_have(columns.DURATION)
    needs_training = "" if fits else "; it needs a training split"
    some_text, some_audio, some_video = map(survey.any_has, (columns.TEXT, columns.AUDIO_FILE, columns.VIDEO_FILE))
    has_cues = audio and survey.any_has(columns.TIMED_TEXT)
    fills_text = long.lack_text if long else has_cues and not text
    text, some_text = (has or bool(long) or fills_text for has in (text, some_text))
    needs_text, needs_audio, needs_video = (
        "" if enough else f"; off, as many rows have no {kind}"
        for enough, kind in ((text, "text"), (audio, "audio"), (video, "video"))
    )
    vocabulary = f"the vocabulary comes from training rows{needs_training or needs_text}"
    reason = reason_for_source(survey, folder) if some_audio else None
    dtype, why = (", dtype: source", f"; `source` {reason}") if reason else ("", "")
    frames, seen = {"size": [96, 96]}, "add `mouth: auto` to crop whole faces"
    if video and objective == "ctc":
        from prep.config.init.video_options import video_options

        frames, seen = video_options(survey)
    stages = [
        (some_text, text, "clean_text: {strip: punctuation, case: lower}", f"case: lower, upper or keep{needs_text}"),
        (some_audio, audio, f"load_audio: {{sample_rate: 16000{dtype}}}", f"mono, resampled{why}{needs_audio}"),
        (some_video, video, f"load_video: {_yaml(frames, folder)}", f"grey; {seen}{needs_video}"),
        (some_text, text and fits, "tokenize: {type: char}", vocabulary),
        (timed, False, "filter_length: {min_seconds: 0.5, max_seconds: 20}", "drops training rows only"),
        (
            timed,
            fits,
            "estimate_buckets: {buckets: 8}",
            f"for batching: 8 by duration, each parted by its labels{needs_training}",
        ),
    ]
    if fills_text:
        comment = "model-labelled text; for audio alone, delete this, clean_text and tokenize"
        if survey.any_has(columns.TEXT):
            comment = "model-labelled text for the rows that have none; `model` and `device` choose what writes it"
        stages[:2] = [stages[1], (True, True, "transcribe: {fill_text: true}", comment), stages[0]]
    stages.insert(
        0 if fills_text else 1, (has_cues, False, "join_segments: {max_seconds: 30}", "merges neighbours into windows")
    )
    if long:
        most = _TTS_SECONDS if objective == "tts" else None
        stages[:0] = [(True, True, *each) for each in _cutting(survey, long, folder, most)]
    return [(on, entry, comment) for applies, on, entry, comment in stages if applies]


def _for_whisper(
    stages: list[tuple[bool, str, str]], survey: Survey, long: LongRecordings | None, model: str
) -> list[tuple[bool, str, str]]:
    """The same stages with those that Whisper needs changed, and without those that it has no use for."""
    active = {entry.partition(":")[0] for on, entry, _ in stages if on}
    if not active >= {"clean_text", "load_audio"}:
        raise PrepError(
            "Whisper is trained on audio with transcripts, and many of this corpus's rows lack one of them."
        )
    languages, comment = survey.training_values(columns.LANG), "rejects training rows over 30 s or 448 tokens"
    options = ""
    if not (languages and all(languages)):
        options = ", options: {language: en}" * is_english(languages, _texts(survey, long))
        comment += "" if options else "; for rows with no `lang`, add `options: {language: CODE}`"
    changed = {
        "clean_text": ("clean_text: {strip: none, case: keep}", "Whisper learns case and punctuation as they are here"),
        "tokenize": (f"tokenize: {{vocab: {model}, timestamps: true{options}}}", comment),
    }
    if "transcribe" in active:
        at = next(at for at, each in enumerate(stages) if each[1].startswith("tokenize"))
        stages = [*stages[:at], _DROP_MADE_UP, *stages[at:]]
    if survey.any_has(columns.TEXT) if "transcribe" in active else long or survey.any_has(columns.TIMED_TEXT):
        changed["join_segments"] = "join_segments: {max_seconds: 30}", "windows, with timestamps and previous text"
        stages = [each for each in stages if not each[1].startswith("join_segments")]
        at = next(at for at, each in enumerate(stages) if each[1].startswith("load_audio"))
        stages.insert(at, (True, *changed["join_segments"]))
    named = ((stage[1].partition(":")[0], stage) for stage in stages)
    unused = ("load_video", "filter_length", "estimate_buckets")
    return [(True, *changed[name]) if name in changed else stage for name, stage in named if name not in unused]


def _spelling_out(survey: Survey, long: LongRecordings | None) -> tuple[bool, str, str]:
    languages, comment = survey.training_values(columns.LANG), "needs the extra `numbers`"
    if languages and all(languages):
        return True, "numbers_to_words: {keep_raw: true}", comment
    if is_english(languages, _texts(survey, long)):
        return True, "numbers_to_words: {language: en, keep_raw: true}", comment
    survey.warnings.append("The rows state no language, so numbers stay as digits. Give one to `numbers_to_words`.")
    return False, "numbers_to_words: {language: CODE, keep_raw: true}", f"off until it has a language; {comment}"


def _for_tts(
    stages: list[tuple[bool, str, str]], survey: Survey, long: LongRecordings | None
) -> list[tuple[bool, str, str]]:
    """The stages that make rows and their text, in their order, with those that make even, clean clips of them."""
    active = {entry.partition(":")[0] for on, entry, _ in stages if on}
    if not active >= {"clean_text", "load_audio"}:
        raise PrepError("A TTS set needs audio with transcripts, and many of this corpus's rows lack one of them.")
    changed = {
        "clean_text": [
            (True, "clean_text: {strip: none, case: keep}", "removes only markup, such as [laughs]"),
            _spelling_out(survey, long),  # Second, or the raw text that it keeps would have the markup.
        ],
        "load_audio": [(True, "load_audio: {sample_rate: 22050}", "mono, at LJSpeech's rate")],
    }
    result = []
    if survey.any_has(columns.TIMED_TEXT) and not active & {"align", "transcribe"}:
        result.append((False, f"align: {{max_seconds: {_TTS_SECONDS}}}", "tightens loose cues, and cuts long ones"))
    for stage in stages:
        name = stage[1].partition(":")[0]
        result += [stage] if name in ("align", "segment", "transcribe") else changed.get(name, [])
    return [
        *result,
        *([_DROP_MADE_UP] if "transcribe" in active else []),
        (True, "trim_silence", "leaves 0.1 s at each end"),
        (True, f"filter_length: {{min_seconds: 1, max_seconds: {_TTS_SECONDS}}}", "drops training rows only"),
        (True, "normalize_loudness: {lufs: -23}", "one gain for each row"),
        (True, "score_quality", "adds `snr` and `mos`; needs the extra `quality`"),
        (True, "filter: {column: snr, min: 20}", "drops noisy rows; for music or other voices, filter by `mos`"),
    ]


def _whisper_lines(model: str) -> list[str]:
    return [
        "",
        "train:  # read by `prep train` only",
        "  objective: whisper",
        f"  model: {model}  # large-v3 and .en models need their own `vocab` too",
        "  batch_seconds: 120  # each row counts as 30",
        "  # steps: 1000  # in place of 3 epochs",
        "  # lora: true  # train an adapter, in less memory",
    ]


def _can_spare_a_recording(survey: Survey) -> bool:
    """Whether there are two to score on, or two at all where none has a transcript."""
    files, texts = survey.training_values(columns.AUDIO_FILE), survey.training_values(columns.TEXT)
    return len({file for file, text in zip(files, texts, strict=True) if text or not any(texts)} - {None}) > 1


def _train_lines(stages: set[str], survey: Survey, long: LongRecordings | None, given: str | None) -> list[str]:
    if "tokenize" not in stages or not stages & {"load_audio", "load_video"}:
        return []
    lines = ["", "train:  # read by `prep train` only"]
    if "load_video" in stages:
        lines.append("  objective: audio_visual")
    if "load_audio" not in stages:
        return [*lines, "  video: {modality: video}"]
    model, reason = starting_model(survey.training_values(columns.LANG), _texts(survey, long))
    return [*lines, f"  model: {given}" if given else f"  model: {model}  # {reason}"]


def _is_multilingual(survey: Survey) -> bool:
    return len(set(survey.training_values(columns.LANG)) - {None}) > 1


def _tolerance_lines(survey: Survey) -> list[str]:
    if survey.without_text <= PipelineSettings.model_fields["max_unreadable"].default:
        return []
    share = math.ceil(100 * survey.without_text) / 100
    return [f"max_unreadable: {share}  # this share of a split's media has no transcript"]


def pipeline_text(
    survey: Survey, name: str | None, folder: Path, objective: str = "ctc", model: str | None = None
) -> str:
    """`folder` is where the file will lie. With no `name`, it goes by the file's. `model` is the one to tune."""
    model = model and _yaml(Path(os.path.abspath(model)) if os.path.isdir(model) else model, folder)
    for_whisper = objective == "whisper"
    long = find_long_recordings(survey) if survey.has_audio() else None
    lines = [
        f"# yaml-language-server: $schema={SCHEMA_FILE}",
        f"# Format: {', '.join(sorted(survey.formats))}. Paths are relative to this file.",
        *([f"name: {_yaml(as_name(name), folder)}"] if name else []),
        "output: build  # the store of versions and cached rows",
        *_tolerance_lines(survey),
        "",
        "splits:",
        *(line for split, entries in survey.splits.items() for line in _split_lines(split, entries, folder)),
    ]
    if list(survey.splits) == ["train"]:
        group = "speaker" if survey.all_have(columns.SPEAKER) else "id"
        by = "" if long or survey.any_has(columns.RECORDING) else f", by: {group}"
        by += ", per: lang" * _is_multilingual(survey)
        # Only a hold-out of whole recordings is sure to get one, however few there are.
        is_on = for_whisper and not by.startswith(", by") and _can_spare_a_recording(survey)
        lines.append(
            f"  {'' if is_on else '# '}validation: {{from: train, share: 0.1{by}}}  # held out by a stable hash"
        )
    if len(survey.splits.get("train", ())) > 1 and _is_multilingual(survey):
        lines.append("  # To draw train's sources in fixed shares, write each as {path: PATH, weight: 0.2}.")
    stages = _stages(survey, long, folder, objective)
    stages = _for_whisper(stages, survey, long, model or SMALL_WHISPER) if for_whisper else stages
    stages = _for_tts(stages, survey, long) if objective == "tts" else stages
    lines += ["", "stages:  # `prep stages` lists them all"]
    lines += [f"  {'' if on else '# '}- {entry}  # {comment}" for on, entry, comment in stages]
    active = {entry.partition(":")[0] for on, entry, _ in stages if on}
    training = _whisper_lines(model or SMALL_WHISPER) if for_whisper else _train_lines(active, survey, long, model)
    lines += training
    if training and _is_multilingual(survey):
        lines.append("  # mix: {by: lang, temperature: 5}  # draws the small languages more often")
    return "\n".join(lines) + "\n"
