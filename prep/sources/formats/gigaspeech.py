"""GigaSpeech's and WenetSpeech's manifest: one JSON of several GB, with recordings, their segments and subsets."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

from prep.core.errors import PrepError, suggest
from prep.io.paths import AnyPath, exists
from prep.sources.discovery.probe import Probe
from prep.sources.records import MALFORMED, Problem, Records, Row
from prep.sources.rows.known_columns import resolve_gigaspeech_tags
from prep.sources.spec import Source
from prep.sources.splitting.names import is_training_name
from prep.sources.tabular.text_files import find_file, read_blocks

_MANIFESTS = ("GigaSpeech.json", "WenetSpeech.json")
_BATCH_ROWS = 50_000
_BLOCK_CHARACTERS = 1 << 18
_SAMPLE = 20


def _manifest_in(folder: AnyPath) -> AnyPath | None:
    return next(filter(None, (find_file(folder, name) for name in _MANIFESTS)), None)


def recognises(probe: Probe) -> bool:
    if probe.is_folder:
        return any(name.startswith(_MANIFESTS) for name in probe.entries) and _manifest_in(probe.path) is not None
    audios = probe.record.get("audios") if probe.suffix == ".json" else None
    return isinstance(audios, list) and bool(audios) and isinstance(audios[0], dict) and "segments" in audios[0]


def _recordings(path: AnyPath, encoding: str | None) -> Iterator[dict[str, Any]]:
    import ijson

    parsed = ijson.sendable_list()
    parser = ijson.items_coro(parsed, "audios.item", use_float=True)
    line = 1
    try:
        for block in read_blocks(path, encoding, _BLOCK_CHARACTERS, any_length=True):
            line = block.first_line
            parser.send(block.data)
            yield from (recording for recording in parsed if isinstance(recording, dict))
            parsed.clear()
        parser.close()
    except ijson.JSONError as error:
        cause = str(error).partition("\n")[0]
        raise PrepError(f"{path}:{line}: the JSON is damaged or cut short, on this line or below: {cause}") from None


def _segments(recording: dict[str, Any]) -> Iterator[tuple[dict[str, Any], list[str]]]:
    """Each segment, and its subsets in lower case and without braces."""
    segments = recording.get("segments")
    for segment in segments if isinstance(segments, list) else ():
        if not isinstance(segment, dict):
            segment = {}
        names = segment.get("subsets", recording.get("subsets"))
        yield segment, [str(name).strip("{}").lower() for name in (names if isinstance(names, list) else ())]


def splits(probe: Probe) -> list[str]:
    """The evaluation subsets, and the largest training subset whose audio has been downloaded."""
    path = _manifest_in(probe.path) if probe.is_folder else probe.path
    sizes, files = Counter[str](), dict[str, list[str]]()
    for recording in _recordings(path, probe.encoding) if path else ():
        counts = Counter(name for _, names in _segments(recording) for name in names)
        sizes += counts
        for name in counts:
            files.setdefault(name, []).append(str(recording.get("path")))

    def is_there(name: str) -> bool:
        sample = files[name][:: max(1, len(files[name]) // _SAMPLE)]
        return sum(exists(path.parent / file) for file in sample if path) >= 0.9 * len(sample)

    training = sorted(filter(is_training_name, sizes), key=lambda name: (is_there(name), sizes[name], name == "xl"))
    return [name.upper() for name in training[-1:]] + sorted(name for name in sizes if not is_training_name(name))


def _row(number: int, recording: dict[str, Any], segment: dict[str, Any]) -> Row:
    speaker = segment.get("speaker")
    fields = {
        "id": segment.get("sid"),
        "audio": recording.get("path"),
        "start": segment.get("begin_time"),
        "end": segment.get("end_time"),
        "text": segment.get("text_tn", segment.get("text")),
        "speaker": None if speaker in ("N/A", "") else speaker,
        "recording": recording.get("aid"),
        "source": recording.get("source"),
        "confidence": segment.get("confidence"),
    }
    if None in (fields["start"], fields["end"]) or not isinstance(fields["text"], str):
        return Row(number, fields, problem=Problem(MALFORMED, "a segment needs begin_time, end_time and its text"))
    return Row(number, fields)


def _records(path: AnyPath, rows: list[Row], lang: str | None) -> Records:
    records = Records.of(path, rows, root=path.parent, tags={"lang": lang} if lang else {})
    fields = records.fields
    for name in ("speaker", "source", "confidence"):
        if fields[name].null_count == len(records):
            del fields[name]
    resolve_gigaspeech_tags(records)
    return records


def _language(probe: Probe) -> str | None:
    stated = probe.record.get("language")
    return (
        stated.lower()
        if isinstance(stated, str)
        else {"gigaspeech.json": "en", "wenetspeech.json": "zh"}.get(probe.name)
    )


def read(path: AnyPath, source: Source) -> Iterator[Records]:
    if path.is_dir():
        path = _manifest_in(path) or path / _MANIFESTS[0]
    lang = _language(Probe(path, source.encoding))
    wanted = (source.subset or source.split or "").strip("{}").lower()
    if not wanted:
        raise PrepError(
            f"{path} has subsets for training and for evaluation. Choose one with `split:` on the source, such as "
            "XS, L, dev or test. `split: train` takes all that are for training."
        )
    seen, rows, number = dict[str, bool](), [], 0
    for recording in _recordings(path, source.encoding):
        for segment, names in _segments(recording):
            number += 1
            for name in names:
                if name not in seen:
                    seen[name] = name == wanted or (wanted == "train" and is_training_name(name))
            if any(map(seen.get, names)):
                rows.append(_row(number, recording, segment))
        if len(rows) >= _BATCH_ROWS:
            yield _records(path, rows, lang)
            rows = []
    if not any(seen.values()):
        raise PrepError(f"{path} has no subset '{wanted}'. {suggest(wanted, seen)}")
    if rows:
        yield _records(path, rows, lang)
