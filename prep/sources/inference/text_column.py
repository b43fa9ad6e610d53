"""Whether the column that was taken for the transcript is one, and whether a transcript was passed over."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import PurePosixPath

import pyarrow as pa

from prep.core import columns, spill
from prep.core.distinct import count_distinct
from prep.core.regex import Regex
from prep.sources.inference.doubts import Doubt, Inferred, choice, filled, has_text, place, spread
from prep.sources.paths import MEDIA
from prep.sources.tabular.cell_kinds import EMOTION, NUMBER, UNSPACED, count_words
from prep.sources.tabular.tables import trimmed

_SAMPLE = 500
# Labels are at most this many words, each on four rows or more. Fewer rows than this show nothing.
_LABELS, _LABEL_ROWS = 12, 16
# A corpus of more sentences than this has no instruction for a transcript.
_PROMPTS = 5
_CODE = Regex(r"(?i)[a-z0-9_.-]*[0-9][a-z0-9_.-]*|(speaker|spk|spkr)[ _-]?\w{1,3}")
_PLACEHOLDER = Regex(
    r"(?i)\W*(n/?a|nan|none|null|nil|todo|tbd|unk|unknown|dummy|placeholder|empty|true|false|text"
    r"|(no |missing )?transcript(ion)?|not (available|transcribed)|untranscribed|unlabell?ed)?\W*"
)
_USUAL_LABEL = Regex(
    r"(?i)(fe)?male|train(ing)?|dev|valid(at(ed|ion))?|en|zh|[a-z]{2}[-_][a-z]{2}|english|default|narrator|agent|customer"
    rf"|{EMOTION.pattern.removeprefix('(?i)')}|positive|negative|clean|noisy|\w+_\w+"
)
_NOT_PROSE_START = Regex(r"(?i)\[\W|\{\W|/|[a-z]:\\")
_FILE_ENDING = Regex(r"(?i)\.(?<=\w\.)(txt|lab|json|npy|pt)$")
_NAMES_SPEECH = Regex(
    r"(?i)(?<!con)text|txt|transcri|sentence|utterance|prompt|phrase|said|spoken|caption|subtitle|ortho|verbatim"
)
# Unlike `utterance_style` or `transcriber`, these promise words even where each row has only one.
_ENDS_IN_SPEECH = Regex(r"(?i)(te?xt|transcript(ion)?|sentence|utterance|prompt|phrase|said|spoken)s?$")
_NAMES_ANSWER = Regex(r"(?i)answer|output|target|response|transcri")
_NAMES_OTHER = Regex(
    r"(?i)note|comment|remark|desc|(?<!sub)title|summary|licen[sc]e|copyright|name$|address|author|artist|album|genre"
    r"|topic|categor|context|question|instruction|(?<![a-z])phone|token|units|accent|device|location|reason|error"
    r"|translat|species|episode|podcast|browser|user_?agent|^(has|is)_"
    r"|(^|_)(id|path|file|url|lang|language|type|source|domain|status|format|tags?|class|show|program(me)?)$"
)
_FIGURE = Regex(r"[0-9]\S*")
_NESTED_TEXT = Regex(r"(?i)\b(text|transcript|transcription|sentence): (large_)?string")


def _share(values: Sequence[str], test: Callable[[str], object]) -> float:
    return sum(map(bool, map(test, values))) / len(values) if values else 0.0


def _at_least_half(values: Sequence[str], test: Callable[[str], object]) -> bool:
    """Whether `_share` is at least a half. It stops as soon as it knows."""
    return next(islice(filter(test, values), max(len(values) - 1, 0) // 2, None), None) is not None


def _is_path_or_json(value: str) -> bool:
    # As one pattern, this takes eight times as long.
    return "://" in value or bool(_NOT_PROSE_START.match(value) or MEDIA.search(value) or _FILE_ENDING.search(value))


def _is_sentence(value: str, words: int = 3) -> bool:
    is_name = value.istitle() and value[-1].isalpha()
    # Such as a date, or a program and its version.
    parts = len(value.split())
    is_figures = parts > 2 and 2 * len(_FIGURE.findall(value)) >= parts
    return count_words(value) >= words and not (is_name or is_figures) and not _is_path_or_json(value)


def _is_speech(value: str) -> bool:
    return bool(count_words(value)) and not (
        _CODE.fullmatch(value) or _PLACEHOLDER.fullmatch(value) or _is_path_or_json(value)
    )


def _is_label(value: str) -> bool:
    is_name = value.istitle() and count_words(value) < 4
    return (count_words(value) < 2 or is_name) and value[-1] not in ".!?…。！？।؟"


def _transcripts_in(sample: pa.Table, inferred: Inferred, by_name: bool) -> tuple[str, str] | None:
    """The column that reads most like transcripts, and a value of it. With `by_name`, single words may do."""
    # The speaker's and the transcript's columns may have changed places.
    speaker = {columns.SPEAKER: inferred.roles["speaker"]} if "speaker" in inferred.roles else {}
    found = []
    for label, name in (inferred.others | speaker).items():
        if label not in sample.column_names or sample[label].type not in (pa.string(), pa.large_string()):
            continue
        if _NAMES_OTHER.search(name) or 2 * len(values := filled(sample[label])) < len(sample) or not values:
            continue
        is_named, distinct = bool(_NAMES_SPEECH.search(name)), len(set(values))
        share, is_varied = _share(values, _is_sentence), 2 * distinct > len(values)
        if label in speaker:
            fits = (
                share >= 0.5
                and is_varied
                and _share(values, lambda value: count_words(value) > 4 or value.islower()) > 0.3
            )
        elif is_named:
            may_be_words = distinct > _LABELS or bool(_ENDS_IN_SPEECH.search(name))
            fits = share >= 0.5 or (by_name and may_be_words and _share(values, _is_speech) > 0.5)
        else:
            # Conversations have many turns of one word, and commands often have two.
            are_phrases = is_varied and distinct > 3 and _share(values, partial(_is_sentence, words=2)) >= 0.8
            fits = (share >= 0.3 and (is_varied or distinct > _LABELS)) or are_phrases
        if fits:
            found.append((is_named, share, name, max(values[:5], key=len)))
    return max(found)[2:] if found else None


def _doubt_missed_column(rows: pa.Table, inferred: Inferred) -> Doubt | None:
    """Rows with no transcript, beside a column that looks like one."""
    labelled = has_text(rows)
    if not len(sample := spread(rows, _SAMPLE, ~labelled)):
        return None
    if labelled.any():
        # Some rows call it by another name. A column that the labelled rows have too is something else.
        others = spread(rows, _SAMPLE, labelled)
        own = {label: name for label, name in inferred.others.items() if others[label].null_count == len(others)}
        inferred = replace(inferred, others=own)
    if found := _transcripts_in(sample, inferred, by_name=True):
        name, value = found
        if labelled.any():
            return Doubt(
                f"{place(sample)}: the row has no '{inferred.roles.get('text', 'text')}', and its '{name}' reads like "
                f"a transcript: {value!r:.80}. Give both one name, or read such rows as a source of their own with "
                f"{choice(text=name)}. {choice(text=inferred.roles.get('text'))} leaves them without a transcript."
            )
        return Doubt(
            f"{place(sample)}: the rows have no transcript, and the column '{name}' reads like one: {value!r:.80}. "
            f"If it is, write {choice(text=name)} on the source. {choice(text=None)} reads the rows as unlabelled.",
            {"columns": {"text": name}},
        )
    nested = (name for label, name in inferred.others.items() if _NESTED_TEXT.search(str(sample[label].type)))
    if not labelled.any() and (name := next(nested, "")):
        return Doubt(
            f"{place(sample)}: the rows have no transcript, and '{name}' holds text inside objects. Give each "
            f"transcript a row and a key of its own. {choice(text=None)} reads the rows as unlabelled."
        )
    return None


def _repeats(sample: pa.Table, texts: list[str]) -> str | None:
    """The other column that the texts repeat, if any."""
    for role in (columns.SPEAKER, columns.LANG):
        if role in sample.column_names and len(texts) > 1 and sample[role].to_pylist() == texts:
            return role
    return None


def _are_file_names(sample: pa.Table, texts: list[str]) -> bool:
    if _share(texts, lambda text: " " not in text and MEDIA.search(text)) > 0.5:
        return True
    if columns.AUDIO_PATH not in sample.column_names or len(texts) < _LABEL_ROWS:
        return False
    stems = [PurePosixPath(path or "").stem for path in sample[columns.AUDIO_PATH].to_pylist()]
    return stems == texts and _share(texts, _CODE.fullmatch) == 1


def _agree(sample: pa.Table, name: str) -> bool:
    """Whether a column has mostly the transcripts' words, as what was read has those of its prompt."""
    if name not in sample.column_names:
        return True
    said, other = (re.findall(r"\w+", " ".join(filled(sample[each])).lower()) for each in (columns.TEXT, name))
    return _share(other, set(said).__contains__) > 0.5 or not _share(said, lambda word: not UNSPACED.search(word))


def _kind_of_non_transcript(rows: pa.Table, sample: pa.Table, candidate: str | None, judges_words: bool) -> str | None:
    """What the texts are, if they are not transcripts."""
    texts = sample[columns.TEXT].to_pylist()
    counts = Counter(texts)
    if len(texts) > 1 and _share(texts, _PLACEHOLDER.fullmatch) == 1:
        return "placeholders"
    if role := _repeats(sample, texts):
        return f"the rows' {role}"
    if _are_file_names(sample, texts):
        return "names of files"
    if _share(texts, lambda text: NUMBER.fullmatch(text) or _CODE.fullmatch(text)) >= 0.9:
        total, distinct = int(has_text(rows).sum()), count_distinct(spill.by_slice(trimmed, rows[columns.TEXT]))
        are_measures = len(texts) > 3 and _share(texts, lambda text: re.fullmatch(r"-?[0-9]+[.:][0-9:.]+", text)) > 0.8
        if candidate or are_measures or (total > 1 and distinct == 1) or (total >= 6 and 3 * distinct <= total):
            return "numbers or codes"
    is_few = sum(count for _, count in counts.most_common(_LABELS)) >= 0.95 * len(texts)
    if candidate and 2 * len(counts) <= len(texts):
        if _share(texts, _is_label) >= 0.8 or (_share(texts, _is_sentence) < 0.5 and len(texts) >= 8 * len(counts)):
            return "labels"
        # Such as an instruction to a model, beside its answer.
        if len(texts) >= 4 * len(counts) and _NAMES_ANSWER.search(candidate) and not _agree(sample, candidate):
            return "the same few sentences"
    if judges_words and 1 < len(counts) <= len(texts) / 2 and _share(texts, _USUAL_LABEL.fullmatch) >= 0.6:
        return "labels"
    if judges_words and is_few and len(texts) >= max(_LABEL_ROWS, 4 * min(len(counts), _LABELS)):
        # One word on every row is a wake word, unless it is a known label.
        recurring = [text for text, count in counts.items() if count > 1]
        is_wake_word = len(recurring) == 1 and not _USUAL_LABEL.fullmatch(recurring[0])
        return "labels" if _share(texts, _is_label) >= 0.95 and not is_wake_word else None
    return None


def _doubt_text_column(rows: pa.Table, inferred: Inferred, judges_words: bool) -> Doubt | None:
    """A transcript column that holds something else."""
    if not len(sample := spread(rows, _SAMPLE, has_text(rows))):
        return None
    role = "text" if "text" in inferred.roles else "text_file"
    texts = sample[columns.TEXT].to_pylist()
    if len(set(texts)) > _PROMPTS and _at_least_half(texts, _is_sentence):
        return None
    candidate = _transcripts_in(sample, inferred, by_name=False)
    # Nobody writes a file for each label.
    if not (what := _kind_of_non_transcript(rows, sample, candidate and candidate[0], judges_words and role == "text")):
        return None
    name = inferred.roles.get(role, role)
    shown = ", ".join(f"{text!r:.40}" for text, _ in Counter(texts).most_common(3))
    subject = f"the column '{name}' holds" if role == "text" else "the transcript files hold"
    message = f"{place(sample)}: {subject} {what}, such as {shown}, which do not look like transcripts. "
    through = f"If they are what is said, as in a corpus of keywords or digits, write {choice(**{role: name})}"
    if not candidate:
        return Doubt(
            f"{message}{through} on the source. Otherwise name the right column there, "
            f"or read the rows as unlabelled with {choice(text=None)}."
        )
    better = {"text": candidate[0]} | ({"speaker": name} if candidate[0] == inferred.roles.get("speaker") else {})
    return Doubt(
        f"{message}The column '{candidate[0]}' does: {candidate[1]!r:.80}. "
        f"To take it, write {choice(**better)} on the source. {through}.",
        {"columns": better},
    )


def doubt_text(rows: pa.Table, inferred: Inferred, judges_words: bool) -> Doubt | None:
    """Check the column that was taken, or not taken, for the transcript.

    With `judges_words`, a few words that recur are taken for labels.
    """
    if inferred.settled & {"text", "text_file"}:
        return None
    return _doubt_text_column(rows, inferred, judges_words) or _doubt_missed_column(rows, inferred)
