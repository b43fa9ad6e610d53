"""SpeechBrain's JSON: one object that maps ids to rows."""

import json
from collections.abc import Iterator
from typing import Any

from prep.core.errors import PrepError
from prep.io.paths import AnyPath
from prep.sources.discovery.probe import Probe
from prep.sources.records import MALFORMED, Problem, Records, Row
from prep.sources.roles import USUAL_KEYS, name_key
from prep.sources.spec import Source
from prep.sources.tabular.text_files import read_whole


def recognises(probe: Probe) -> bool:
    if not isinstance(probe.json, dict) or not probe.json:
        return False
    key, first = next(iter(probe.json.items()))
    is_row = isinstance(first, dict) and any(name_key(name) in USUAL_KEYS for name in first)
    return is_row and name_key(key) not in USUAL_KEYS and all(isinstance(row, dict) for row in probe.json.values())


class _Object(dict[str, Any]):
    """Remembers its pairs, because a plain dict would lose the rows whose id repeats."""

    def __init__(self, pairs: list[tuple[str, Any]]) -> None:
        super().__init__(pairs)
        self.pairs = pairs if len(pairs) > len(self) else None


def _row(number: int, name: str, value: Any, path: AnyPath, source: Source) -> Row:
    if not isinstance(value, dict):
        return Row(number, {"id": name}, problem=Problem(MALFORMED, "the entry is not a JSON object"))
    fields = {**value, "id": name}
    if "length" in fields and "duration" not in fields:
        fields["duration"] = fields.pop("length")
    if isinstance(wav := fields.get("wav"), dict):
        fields |= {"wav": wav.get("file"), **{key: wav[key] for key in ("start", "stop") if key in wav}}
        if "file" not in wav:
            return Row(number, fields, problem=Problem(MALFORMED, "`wav` does not name one `file`"))
        if "start" in wav and not source.sample_rate and not ("duration" in fields and "stop" in wav):
            raise PrepError(f"{path}: '{name}' counts its start in samples. Set `sample_rate:` on the source.")
        if "start" in wav and "stop" not in wav:
            fields["stop"] = -1
    return Row(number, fields)


def read(path: AnyPath, source: Source) -> Iterator[Records]:
    try:
        document = json.loads(read_whole(path, source.encoding), object_pairs_hook=_Object)
    except json.JSONDecodeError as error:
        raise PrepError(f"{path}:{error.lineno}: this is not valid JSON: {error.msg}") from None
    except (RecursionError, ValueError):
        raise PrepError(f"{path}:1: the JSON is nested too deeply, or has a number too long to read.") from None
    if not isinstance(document, _Object):
        raise PrepError(f"{path}:1: a SpeechBrain manifest is one JSON object that maps ids to rows.")
    pairs = document.pairs or document.items()
    yield Records.of(path, [_row(number, *pair, path, source) for number, pair in enumerate(pairs, 1)])
