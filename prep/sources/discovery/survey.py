"""What `prep init` learns of a corpus: its splits, where its media is, and what that media holds."""

import json
import math
import re
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from prep.core import columns
from prep.core.addresses import bucket_address, is_url
from prep.core.errors import PrepError, Unreadable
from prep.io.paths import AnyPath, absolute, as_path, below, exists, within
from prep.io.remote import objects
from prep.sources.discovery.manifests import Found, discover, refuse_empty
from prep.sources.discovery.patterns import matching_paths
from prep.sources.discovery.prefixes import find_setting, suggest_swap
from prep.sources.discovery.probe import Probe
from prep.sources.discovery.source_languages import tag_languages
from prep.sources.discovery.unused_text import UnusedText
from prep.sources.formats import recognise
from prep.sources.formats.folder import splits as media_splits
from prep.sources.reading import manifests, read_source
from prep.sources.spec import HUB, Source
from prep.sources.splitting.columns import find_marks, marking_columns, misplaced
from prep.sources.splitting.names import is_training_name, split_in
from prep.sources.tabular.tables import trimmed
from prep.sources.tabular.text_files import plain_name

SAMPLE_ROWS = 200
# Each of these is downloaded.
_HUB_SAMPLE_ROWS = 10
_FURTHER_MANIFESTS, _FURTHER_ROWS = 32, 20
# The default of `max_unreadable`.
_MOST_AUDIO_ALONE = 0.1
_STOPS = " Until then, `prep run` stops."
Entry = dict[str, Any]


@dataclass
class Survey:
    splits: dict[str, list[Entry]] = field(default_factory=dict)
    """The sources of each split, as a pipeline would give them, with absolute paths."""
    formats: set[str] = field(default_factory=set)
    sources: list[tuple[Entry, pa.Table]] = field(default_factory=list)
    """Each source, with its first rows."""
    training_samples: list[pa.Table] = field(default_factory=list)
    further_samples: list[pa.Table] = field(default_factory=list)
    """From the other manifests that a training source's glob matches, which may be in other languages."""
    warnings: list[str] = field(default_factory=list)
    gaps: dict[str, str] = field(default_factory=dict)
    """For the path of each source that has media with no transcript, the warning that says so."""
    without_text: float = 0.0
    """The largest share of a small source's media that is known to lack a transcript."""

    @property
    def samples(self) -> list[pa.Table]:
        return [rows for _, rows in self.sources]

    def training_values(self, column: str) -> list[str | None]:
        """Of the sampled rows, with None where a source has no such column."""
        tags = {id(rows): entry.get("tags", {}).get(column) for entry, rows in self.sources}
        values: list[str | None] = []
        for rows in (self.training_samples or self.samples) + self.further_samples:
            tag = tags.get(id(rows))
            values += rows[column].to_pylist() if column in rows.column_names and not tag else [tag] * len(rows)
        return values

    def any_has(self, column: str) -> bool:
        return any(_count(rows, column) for rows in self.samples)

    def is_labelled(self) -> bool:
        """Whether every source for training has text in most rows. Evaluation sets often come without."""
        return all(2 * _count(rows, columns.TEXT) >= len(rows) for rows in self.training_samples or self.samples)

    def all_have(self, column: str) -> bool:
        """Whether every source has it in most rows."""
        return all(2 * _count(rows, column) > len(rows) for rows in self.samples)

    def has_video(self) -> bool:
        """Audio files beside the videos would be unreadable, so a run lets only a few of them pass."""
        if not self.all_have(columns.VIDEO_FILE):
            return False
        samples = (table for entry, rows in self.sources for table in (rows, _recordings(entry, rows)))
        return all(_audio_alone(rows) <= _MOST_AUDIO_ALONE * len(rows) for rows in samples)

    def has_audio(self) -> bool:
        """Videos are taken for their own audio, but many are silent."""
        if not self.all_have(columns.AUDIO_FILE):
            return False
        return all(_is_audible(rows[:1].to_pylist()[0]) for rows in self.samples)


def spaced_rows(sample: pa.Table, count: int) -> list[dict[str, Any]]:
    """At most `count` evenly spaced rows of a sample that has some."""
    return sample.take(list(range(0, len(sample), math.ceil(len(sample) / count)))).to_pylist()


def _count(rows: pa.Table, column: str) -> int:
    return len(trimmed(rows[column]).drop_null()) if column in rows.column_names else 0


def _audio_alone(rows: pa.Table) -> int:
    return max(0, _count(rows, columns.AUDIO_FILE) - _count(rows, columns.VIDEO_FILE))


def _recordings(entry: Entry, rows: pa.Table) -> pa.Table:
    """A row for each of a folder's first recordings, since the cues of one talk can fill a whole sample."""
    if len(rows) < SAMPLE_ROWS or columns.TIMED_TEXT not in rows.column_names or not as_path(entry["path"]).is_dir():
        return rows
    bare = entry | {"format": "folder", "timed_text": False, "columns": {"text": None}}
    return next(manifests(Source.model_validate(bare))).table(limit=SAMPLE_ROWS)


def past_the_cues(entry: Entry, rows: pa.Table) -> pa.Table:
    """All of a small folder, if its sample is full of cues. Its recordings with no timed text come last."""
    if (recordings := _recordings(entry, rows)) is rows or len(recordings) >= SAMPLE_ROWS:
        return rows
    return next(manifests(Source.model_validate(entry))).table()


def _is_audible(row: dict[str, Any]) -> bool:
    if row.get(columns.AUDIO_PATH) or not row[columns.AUDIO_FILE]:
        return True
    from prep.io.files import MediaFile
    from prep.io.locations import Location
    from prep.media.containers import open_container

    try:
        location = Location(row[columns.AUDIO_FILE], row.get(columns.AUDIO_MEMBER))
        with open_container(MediaFile(location)) as container:
            return bool(container.streams.audio)
    except (OSError, Unreadable):
        return True


def _split_of(found: Found, top: AnyPath) -> str | None:
    parts = below(found.path, top).parts if top.is_dir() else (found.path.name,)
    # The corpus's own folder counts if it is called `test` or `dev-clean`, but not `test_corpus`.
    if re.fullmatch(r"(?i)[a-z]+([-_](clean|other|[0-9]+))*", top.name):
        parts = (top.name, *parts)
    # The sheets of test.xlsx may be named for anything.
    is_named = found.split and (found.format != "table" or split_in(found.split))
    return found.split if is_named else next(filter(None, map(split_in, reversed(parts))), None)


def _is_on_hub(entry: Entry) -> bool:
    return str(entry["path"]).startswith(HUB)


def _by_column(name: str | None, entry: Entry, sample: pa.Table, survey: Survey) -> list[tuple[str, Entry]]:
    """One manifest may hold several splits, and name them in a column."""
    if not (names := marking_columns(sample.column_names)):
        return []
    # To see all the marks, all the media would be fetched.
    if _is_on_hub(entry) and columns.AUDIO_MEMBER in sample.column_names:
        return []
    column, marks = find_marks(read_source(Source.model_validate(entry), names))
    named = [mark for mark in marks if mark and split_in(mark)]
    others = [mark for mark in marks if not (mark and split_in(mark))]
    own = name or "train"
    if (name or others) and not misplaced(marks, sample, is_training_name(own)):
        return []
    parts: list[tuple[str, Any]] = [(mark, mark) for mark in named]
    if others and is_training_name(own) in map(is_training_name, named):
        survey.warnings.append(f"Left out the rows of {entry['path']} whose {column} names no split.")
    elif others:
        parts.append((own, others))
    return [(split, entry | {"where": {column: values}}) for split, values in parts]


def _repeats(found: Found, name: str | None, listed: dict[tuple[AnyPath, bool], list[AnyPath]]) -> bool:
    """TTS toolkits keep a list again with phonemes for its text, shuffled, or cut short. `listed` has those so far."""
    if found.format != "ljspeech" or found.path.is_dir():
        return False
    earlier = listed.setdefault((found.path.parent, is_training_name(name or "train")), [])
    if earlier:
        own, *others = (read_source(path, [columns.AUDIO_FILE])[columns.AUDIO_FILE] for path in (found.path, *earlier))
        if any(2 * pc.sum(pc.is_in(own, other)).as_py() > len(own) for other in others):
            return True
    earlier.append(found.path)
    return False


def _official(entries: list[Entry], survey: Survey) -> list[tuple[str | None, Entry]]:
    """The splits of one repository or folder. Common Voice's `validated` repeats them, and its `other` is unchecked."""
    has_training = any(split_in(entry["split"]) and is_training_name(entry["split"]) for entry in entries)
    if left := [entry["split"] for entry in entries if has_training and not split_in(entry["split"])]:
        survey.warnings.append(
            f"Left out the split(s) {', '.join(left)} of {entries[0]['path']}, which are not named for training or "
            "evaluation, and may repeat the rows of those that are. `split:` on a source takes one."
        )
    return [(entry["split"], entry) for entry in entries if entry["split"] not in left]


def _of_repository(entry: Entry, subset: str | None, survey: Survey) -> list[tuple[str | None, Entry]]:
    from prep.sources.discovery.repositories import repository_entries

    return _official(repository_entries(entry, subset, survey.warnings), survey)


def _named_entries(
    path: str, survey: Survey, subset: str | None, revision: str | None
) -> list[tuple[str | None, Entry]]:
    source = Source(path=path if path.startswith("hf://") else bucket_address(path) or path)
    if source.path.startswith(HUB):
        return _of_repository({"path": source.path} | ({"revision": revision} if revision else {}), subset, survey)
    if revision:
        raise PrepError(f"--revision is for a dataset on the Hub, and {path} is none.")
    paths = matching_paths(source.path)
    if len(paths) > 1 and not any(split_in(match.name) for match in paths):
        return [(None, {"path": as_path(source.path)})]
    candidates = [(_split_of(found, top), found) for top in paths for found in discover(top)]
    if not candidates:
        refuse_empty(paths[0])
    if subset and not any(found.format == "hub" for _, found in candidates):
        raise PrepError(f"{path} has no README.md that lists configs, so --subset chooses nothing. Name the folder.")
    has_named_training = any(name and is_training_name(name) for name, _ in candidates)
    entries: list[tuple[str | None, Entry]] = []
    taken = set()
    listed: dict[tuple[AnyPath, bool], list[AnyPath]] = {}
    shards: dict[AnyPath, list[Entry]] = {}
    for name, found in candidates:
        if found.format == "hub":
            entries += _of_repository({"path": found.path}, subset, survey)
            continue
        if found.format == "arrow" and found.split:
            shards.setdefault(found.path, []).append({"path": found.path, "split": found.split})
            continue
        # all.csv beside train.csv and test.csv, or train.json beside train.csv, would repeat their rows.
        twin = (
            found.path.parent,
            found.path.name if found.path.is_dir() else Path(plain_name(found.path)).stem,
            found.split,
        )
        if (name is None and has_named_training) or twin in taken or _repeats(found, name, listed):
            survey.warnings.append(f"Left out {found.path}, which may repeat the rows of other manifests.")
            continue
        taken.add(twin)
        entries.append((name, {"path": found.path} | ({"split": found.split} if found.split else {})))
    return entries + [entry for splits in shards.values() for entry in _official(splits, survey)]


def _settle(entry: Entry, setting: Entry) -> bool:
    """Add options to a source. False if it has them already."""
    merged = entry | setting
    if "columns" in setting:
        merged["columns"] = entry.get("columns", {}) | setting["columns"]
    is_new = merged != entry
    entry.update(merged)
    return is_new


def _sample(entry: Entry, survey: Survey) -> pa.Table:
    manifest = next(manifests(Source.model_validate(entry)))
    survey.formats.add(manifest.format)
    try:
        rows = manifest.table(limit=_HUB_SAMPLE_ROWS if _is_on_hub(entry) else SAMPLE_ROWS)
    except UnusedText as error:
        survey.warnings.append(f"{error}{_STOPS}")
        return _sample(entry | {"columns": {"text": None}}, survey)
    for doubt in manifest.doubts(rows):
        if _settle(entry, doubt.setting):
            added = json.dumps(doubt.setting, ensure_ascii=False)[1:-1].replace('"', "")
            survey.warnings.append(f"{doubt.message} The pipeline has `{added}`; check it.")
            return _sample(entry, survey)
        survey.warnings.append(doubt.message)
    if manifest.format in ("folder", "timed_text"):
        # That the text comes from within the folder is for a run's summary to say.
        survey.warnings += [note for note in manifest.notes if f"come from {manifest.path}/" not in note]
        _count_gaps(entry, rows, survey)
    return rows


def _count_gaps(entry: Entry, rows: pa.Table, survey: Survey) -> None:
    """Corpora ship some media without text. In a small part of one, that can be more than a run lets pass."""
    if columns.PROBLEM in rows.column_names and len(rows) < SAMPLE_ROWS:
        gaps = rows.filter(pc.equal(rows[columns.PROBLEM], "missing_transcript"))
        if 0 < 2 * len(gaps) <= len(rows):
            survey.without_text = max(survey.without_text, len(gaps) / len(rows))
            files = len(_media_files(rows)) if columns.TIMED_TEXT in rows.column_names else len(rows)
            survey.gaps[str(entry["path"])] = warning = (
                f"{len(gaps)} of {files} files in {entry['path']} have no transcript and will be rejected, "
                f"such as {gaps[columns.ID][0]}. The stage `transcribe: {{fill_text: true}}` would write them one."
            )
            survey.warnings.append(warning)
    if "mic" in rows.column_names and len(pc.unique(rows["mic"])) > 1:
        survey.warnings.append("Each utterance is there once for each microphone. `where: {mic: mic1}` takes one.")


def _media_files(rows: pa.Table) -> list[str]:
    present = [name for name in (columns.AUDIO_FILE, columns.VIDEO_FILE) if name in rows.column_names]
    return list(dict.fromkeys(file for name in present for file in rows[name].drop_null().to_pylist()))


def _first_malformed(rows: pa.Table) -> str | None:
    for row in rows.to_pylist():
        if row.get(columns.PROBLEM) == "malformed":
            return f"{row[columns.SOURCE_FILE]}:{row[columns.SOURCE_LINE]}: {row[columns.PROBLEM_DETAIL]}"
    return None


def _check_media(entry: Entry, rows: pa.Table, survey: Survey) -> None:
    """Add the setting that finds the media, or a warning."""
    files = _media_files(rows)
    objects.learn(filter(is_url, files))
    missing = [file for file in files if not exists(file)]
    manifest = rows[columns.SOURCE_FILE][0].as_py()
    if 2 * len(missing) > len(files):
        if setting := find_setting(missing, manifest):
            entry.update(setting)
            survey.warnings.append(
                f"The media of {manifest} is not where its paths point. Files of those names were found, and the "
                f"pipeline has a `{min(setting)}:` for them; check it."
            )
        else:
            survey.warnings.append(f"{missing[0]} is missing. {suggest_swap(missing, manifest) or ''}".strip())
    if columns.PROBLEM in rows.column_names and 2 * rows[columns.PROBLEM].null_count < len(rows):
        survey.warnings.append(f"{manifest}: most rows cannot be read: {rows[columns.PROBLEM_DETAIL].drop_null()[0]}")
    elif columns.TIMED_TEXT in rows.column_names and (line := _first_malformed(rows)):
        # A whole file of subtitles that cannot be read is just one row.
        survey.warnings.append(line)
    elif not files:
        survey.warnings.append(f"{manifest} names no media. Point at its column with `columns: {{audio: NAME}}`.")


def _add(split: str, entry: Entry, rows: pa.Table, survey: Survey) -> None:
    _check_media(entry, rows, survey)
    survey.sources.append((entry, rows))
    if is_training_name(split):
        split = "train"
        survey.training_samples.append(rows)
        # A run reports a manifest that cannot be read, with its line.
        with suppress(PrepError):
            for manifest in islice(manifests(Source.model_validate(entry)), 1, 1 + _FURTHER_MANIFESTS):
                survey.further_samples.append(manifest.table(limit=_FURTHER_ROWS))
    survey.splits.setdefault(split, []).append(entry)


def _survey(entries: list[tuple[str | None, Entry]], survey: Survey, path: str) -> Survey:
    for name, entry in entries:
        if not len(rows := _sample(entry, survey)):
            survey.warnings.append(f"Left out {entry['path']}, which has no rows.")
            continue
        for split, part in _by_column(name, entry, rows, survey) or [(name or "train", entry)]:
            _add(split, part, rows if part is entry else _sample(part, survey), survey)
    if not survey.splits:
        raise PrepError(f"{path} has no rows.")
    survey.splits = dict(sorted(survey.splits.items(), key=lambda item: item[0] != "train"))
    return survey


def _bare_media(top: AnyPath) -> Survey:
    """The folder as it would be read if it had no manifests."""
    names = media_splits(Probe(top), Source(path=str(top), format="folder"))
    entry = {"path": top, "format": "folder"}
    entries = [(name, entry | ({"split": name} if len(names) > 1 else {})) for name in names]
    return _survey(list(entries), Survey(), str(top))


def _with_text_nearby(survey: Survey, top: AnyPath) -> Survey:
    """A table of lengths or speakers also names media, and must not hide the transcripts that lie with it."""
    try:
        bare = _bare_media(top)
    except PrepError:
        return survey
    manifests = ", ".join(dict.fromkeys(str(entry["path"]) for entries in survey.splits.values() for entry in entries))
    if not bare.is_labelled():
        survey.warnings += [warning.removesuffix(_STOPS) for warning in bare.warnings if warning.endswith(_STOPS)]
        return survey
    if len(survey.splits) <= len(bare.splits) and not survey.any_has(columns.OFFSET):
        bare.warnings.append(f"Left out {manifests}, which gives no transcripts. They are read from the text files.")
        return bare
    survey.warnings.append(
        f"{manifests} gives no transcripts, and the text files in {top} are left unused. Name each row's file in a "
        "column `text_path`, or read the media without the manifests with `format: folder`."
    )
    return survey


def _warn_of_unlisted_splits(survey: Survey, top: AnyPath) -> None:
    """Such as a test/ that has audio alone, beside a train/ that has a manifest."""
    places = [entry["path"] for entries in survey.splits.values() for entry in entries]
    folders = {file.rpartition("/")[0] + "/" for rows in survey.samples for file in _media_files(rows)}
    for folder in Probe(top).subfolders:
        split = split_in(folder.name)
        is_read = any(within(place, folder) or place == top for place in places)
        is_read = is_read or any(other.startswith(f"{folder}/") for other in folders)
        if split and not is_read and split not in survey.splits and recognise(Probe(folder), ["folder"]):
            survey.warnings.append(f"Left out {folder}, which has media and no manifest. It can be a source itself.")


def survey_corpus(path: str, subset: str | None = None, revision: str | None = None) -> Survey:
    survey = Survey()
    _survey(_named_entries(path, survey, subset, revision), survey, path)
    top = None if survey.formats & {"hub", "folder"} else absolute(path)
    if top is None or not top.is_dir():
        return survey
    _warn_of_unlisted_splits(survey, top)
    survey.warnings += tag_languages(survey.sources, str(top))
    return survey if survey.any_has(columns.TEXT) else _with_text_nearby(survey, top)
