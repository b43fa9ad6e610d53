"""Lhotse's cuts as rows. Lhotse itself is needed only for audio that it has to mix or transform."""

import math
import shlex
from collections.abc import Iterator
from importlib.util import find_spec
from typing import Any

from prep.core import columns
from prep.core.addresses import is_url
from prep.core.errors import PrepError, how_to_install
from prep.io.members import command_output, lhotse_cut
from prep.io.paths import AnyPath
from prep.sources.paths import locate_one
from prep.sources.records import BadRow, Problem
from prep.sources.spec import Source
from prep.sources.toolkits.kaldi_commands import plain_read, refusal

Json = dict[str, Any]
_PLAIN = ("file", "url")
_SUPERVISION_FIELDS = {"text": "text", "speaker": "speaker", "language": "lang", "gender": "gender"}
# Seconds by which a supervision may cross a cut's edge: rounding and padding, and less than a word.
_SLACK = 0.1 + 1e-6
_NOT_FOR_AUDIO = ("features", "custom", "supervisions")
_REFERENCE_KEYS = (
    {"storage_type", "storage_key"},
    {"array", "temporal_dim"},
    {"sources", "sampling_rate"},
    {"id", "supervisions"},
    {"id", "tracks"},
)
# Whatever a custom field is called, these alone say where the audio is.
ROLES = {role: role for role in ("id", "audio", "video", "offset", "duration", "channel")} | {"end": None}


def channels_of(holder: Json) -> list[int]:
    channel = holder.get("channel", 0)
    return channel if isinstance(channel, list) else [channel]


def _on_channels(cut: Json) -> list[Json]:
    """The supervisions on the cut's channels, or all of them if none is."""
    supervisions, own = cut["supervisions"], set(channels_of(cut))
    if len(supervisions) < 2 or "channel" not in cut:
        return supervisions
    return [one for one in supervisions if "channel" not in one or own.intersection(channels_of(one))] or supervisions


def _supervisions_inside(cut: Json) -> list[Json]:
    """The supervisions whose speech lies in a cut. Raises `BadRow` if it holds only some of one's words."""
    supervisions, length = _on_channels(cut), cut["duration"]
    whole, partial, is_trimmed = [], [], False
    for one in supervisions:
        start = one.get("start", 0.0)
        end = start + one.get("duration", length - start)
        if start >= -_SLACK and end <= length + _SLACK and start < length and end >= 0:
            whole.append(one)
            is_trimmed |= start <= _SLACK and end >= length - _SLACK
        elif len(supervisions) == 1 and start == cut.get("start") and abs(end - start - length) <= _SLACK:
            # Manifests that Lhotse did not write often count from the recording's start.
            whole.append(one)
        elif not one.get("text"):
            whole += [one] if start < length and end > 0 else []
        elif min(end, length) - max(start, 0.0) > _SLACK:
            partial.append(one)
    # A cut that was trimmed to one supervision is that utterance, whoever else is heard in it.
    if partial and not is_trimmed:
        raise BadRow(
            "partial_transcript",
            f"the cut holds only part of supervision '{partial[0].get('id')}', so its words are unknown. "
            "Lhotse's trim_to_supervisions() makes cuts that hold whole ones",
        )
    if supervisions and not whole:
        raise BadRow("partial_transcript", "the cut's supervisions lie outside it")
    return whole


def _supervisions(cut: Json, shift: float = 0.0) -> Iterator[tuple[float, Json]]:
    for track in cut.get("tracks", ()):
        yield from _supervisions(track["cut"], shift + track.get("offset", 0.0))
    for supervision in _supervisions_inside(cut) if cut.get("supervisions") else ():
        yield shift + supervision.get("start", 0.0), supervision


def _duration(cut: Json) -> float:
    if "tracks" in cut:
        return round(max(track.get("offset", 0.0) + _duration(track["cut"]) for track in cut["tracks"]), 8)
    return cut["duration"]


def _is_reference(value: Any) -> bool:
    """To one of Lhotse's arrays, images, recordings or cuts."""
    return isinstance(value, dict) and any(keys <= value.keys() for keys in _REFERENCE_KEYS)


def _joined_supervision(cut: Json) -> Json:
    """The supervisions that a cut holds, as one. Raises `BadRow`."""
    own = cut.get("supervisions") or []
    if len(own) == 1 and not own[0].get("start") and own[0].get("duration") == cut["duration"]:
        return own[0]
    supervisions = [one for _, one in sorted(_supervisions(cut), key=lambda pair: pair[0])]
    return supervisions[0] if len(supervisions) == 1 else _merged(supervisions)


def describe(cut: Json) -> tuple[Json, Problem | None]:
    """Return a cut's fields other than its audio, and any problem. The supervisions' texts join in order of time."""
    try:
        shared, problem = _joined_supervision(cut), None
    except BadRow as error:
        shared, problem = {}, error.problem
    fields = {}
    for custom in (shared.get("custom"), cut.get("custom")):
        for key, value in custom.items() if custom else ():
            if not _is_reference(value):
                fields[f"custom_{key}" if key in ROLES else key] = value
    for theirs, ours in _SUPERVISION_FIELDS.items():
        if (value := shared.get(theirs)) is not None:
            if not isinstance(value, str) and (ours == "text" or isinstance(value, dict | list)):
                raise TypeError(f"its {theirs} is {value!r:.80}")
            fields[ours] = value
    fields["id"], fields["duration"] = cut["id"], _duration(cut)
    return fields, problem


def _merged(supervisions: list[Json]) -> Json:
    """One supervision with the texts of all, and whatever else they agree on."""
    values = {key: [one[key] for one in supervisions if one.get(key) is not None] for key in _SUPERVISION_FIELDS}
    agreed = {key: given[0] for key, given in values.items() if len(set(given)) == 1}
    return agreed | ({"text": " ".join(values["text"])} if values["text"] else {})


def audio_sources(node: Any) -> Iterator[Json]:
    """Every source in a cut, those of tracks and impulse responses included."""
    if isinstance(node, dict):
        if "source" in node and "type" in node:
            yield node
        node = [value for key, value in node.items() if key not in _NOT_FOR_AUDIO]
    if isinstance(node, list):
        for child in node:
            yield from audio_sources(child)


def _audio_only(node: Any) -> Any:
    """A copy with only what the audio depends on."""
    if isinstance(node, list):
        return [_audio_only(child) for child in node]
    if not isinstance(node, dict):
        return node
    kept = {key: _audio_only(value) for key, value in node.items() if key not in _NOT_FOR_AUDIO}
    return kept | ({"supervisions": []} if "supervisions" in node else {})


def _lone_source(cut: Json) -> Json | None:
    """The one source that holds the cut's channels as they are, if there is one."""
    if not (recording := cut.get("recording")):
        return None
    # load_audio resamples anyway.
    if (steps := recording.get("transforms")) and [step["name"] for step in steps] != ["Resample"]:
        return None
    wanted = channels_of(cut)
    for source in recording["sources"]:
        if source["channels"] == wanted or (len(wanted) == 1 and wanted[0] in source["channels"]):
            return source
    return None


def _check_source(audio: Json, source: Source) -> None:
    if audio["type"] == "command" and not source.allow_commands and not plain_read(audio["source"]):
        raise BadRow(*refusal(audio["source"].strip()))
    if audio["type"] not in (*_PLAIN, "command"):
        raise BadRow("no_media", f"its audio is a source of type '{audio['type']}', not a file or an address")


def _through_lhotse(cut: Json, manifest: AnyPath, root: AnyPath, source: Source) -> tuple[Json, Json]:
    cut = _audio_only(cut)
    files, names, known = [], [], True
    for audio in audio_sources(cut):
        _check_source(audio, source)
        plain = plain_read(audio["source"]) if audio["type"] == "command" else None
        if plain and plain.channel is None:
            audio.update(type="file", source=plain.path)
        if audio["type"] in _PLAIN:
            names.append(audio["source"])
            audio["source"] = locate_one(audio["source"], root, source.swap_prefix)[0]
            if is_url(audio["source"]):
                raise PrepError(
                    f"{manifest}: cut '{cut['id']}' mixes or transforms audio, which works only with files on this "
                    "machine. Copy them here, and point at them with `root:` or `swap_prefix:`."
                )
            audio["type"] = "file"
            files.append(audio["source"])
        elif source.allow_commands:
            audio["source"], known = f"cd {shlex.quote(str(root))} && {audio['source']}", False
        else:
            raise BadRow(*refusal(audio["source"].strip()))
    if known and not files:
        raise BadRow("no_media", "the cut has no recording")
    if not find_spec("lhotse"):
        raise PrepError(
            f"{manifest}: cut '{cut['id']}' mixes or transforms audio, which Lhotse has to do. "
            f"{how_to_install('lhotse')}"
        )
    details = {
        columns.AUDIO_FILE: files[0] if files else str(manifest),
        columns.AUDIO_MEMBER: lhotse_cut(cut, files if known else None),
    }
    return {"audio": names[0] if names else cut["id"]}, details


def span_of(cut: Json, audio: Json) -> Json:
    """The cut's place in the source that holds it."""
    fields = {}
    if cut.get("start") or abs(cut["duration"] - cut["recording"]["duration"]) > 1e-6:
        fields["offset"] = float(cut.get("start", 0.0))
        # With no offset, the row would be the whole recording.
        if math.isnan(fields["offset"]):
            raise ValueError("its start is not a number")
    if len(audio["channels"]) > 1 and len(wanted := channels_of(cut)) < len(audio["channels"]):
        fields["channel"] = audio["channels"].index(wanted[0])
    return fields


def place(cut: Json, manifest: AnyPath, root: AnyPath, source: Source) -> tuple[Json, Json]:
    """The fields and details that say where a cut's audio is. Raises `BadRow`."""
    if not (audio := _lone_source(cut)):
        return _through_lhotse(cut, manifest, root, source)
    fields = span_of(cut, audio)
    if audio["type"] in _PLAIN:
        fields["audio"] = audio["source"]
        if audio.get("video"):
            fields["video"] = audio["source"]
        return fields, {}
    _check_source(audio, source)
    if plain := plain_read(audio["source"], source.allow_commands):
        return fields | {"audio": plain.path} | ({} if plain.channel is None else {"channel": plain.channel}), {}
    details = {columns.AUDIO_FILE: str(manifest), columns.AUDIO_MEMBER: command_output(audio["source"], str(root))}
    return fields | {"audio": cut["recording"]["id"]}, details


def malformed(error: Exception) -> Problem:
    cause = f"it has no {error}" if isinstance(error, KeyError) else str(error)
    return Problem("malformed", f"this is not a Lhotse record: {cause}")


RECORD_ERRORS = (KeyError, OverflowError, TypeError, ValueError, AttributeError, IndexError)
