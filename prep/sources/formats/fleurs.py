"""FLEURS: a TSV without a header for each language and split, and the audio in audio/SPLIT/ or audio/SPLIT.tar.gz."""

from collections.abc import Iterator
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc

from prep.core import columns
from prep.core.regex import Regex
from prep.io.paths import AnyPath, absolute
from prep.sources.discovery.media_tree import media_in_tar
from prep.sources.discovery.probe import Probe
from prep.sources.records import Records
from prep.sources.rows.known_columns import fleurs_language
from prep.sources.spec import Source
from prep.sources.splitting.names import choose_split
from prep.sources.tabular.cell_kinds import mostly
from prep.sources.tabular.delimited import read_delimited
from prep.sources.tabular.tables import trimmed
from prep.sources.tabular.text_files import find_file

_HEADER = ("sentence_id", "audio", "raw_text", "text", "characters", "num_samples", "gender")
_LINE = Regex(r"[0-9]+\t[^\t/]+\.wav\t([^\t]*\t){3}[0-9]+\t[A-Za-z]*\s*")


def _is_listing(probe: Probe) -> bool:
    return mostly(_LINE.fullmatch, probe.lines[:20])


def splits(probe: Probe) -> dict[str, AnyPath]:
    files = {name: find_file(probe.path, f"{name}.tsv") for name in ("train", "dev", "test") if probe.is_folder}
    return {name: file for name, file in files.items() if file and _is_listing(Probe(file, probe.encoding))}


def recognises(probe: Probe) -> bool:
    return bool(splits(probe)) if probe.is_folder else _is_listing(probe)


def _attach_audio(tar: AnyPath, records: Records) -> None:
    members = {name.rpartition("/")[2]: member for name, member in media_in_tar(tar).items()}
    found = pa.array(map(members.get, trimmed(records.fields["audio"]).to_pylist()), pa.string())
    records.details |= {columns.AUDIO_FILE: pa.repeat(str(tar), len(records)), columns.AUDIO_MEMBER: found}
    records.flag(found.is_null(), "missing", f"{tar.name} has no file of this name")


def read(path: AnyPath, source: Source) -> Iterator[Records]:
    if path.is_dir():
        path = choose_split(splits(Probe(path, source.encoding)), source.split, path)
    folder, split = path.parent, path.name.partition(".")[0]
    # The last is where Lhotse's download puts them.
    places = (f"audio/{split}", split, f"../../{folder.name}/{split}")
    loose = next((place for place in places if (folder / place).is_dir()), None)
    tar = None if loose or source.root else find_file(folder, f"audio/{split}.tar") or find_file(folder, f"{split}.tar")
    options = source.model_copy(update={"header": _HEADER, "delimiter": "\t"})
    for records in read_delimited(path, options, quoting_by_default=False):
        del records.fields["characters"]
        records.fields["id"] = pc.replace_substring_regex(records.fields["audio"], r"\.wav$", "")
        records.root = absolute(loose or "audio", folder)
        records.tags = {"lang": language} if (language := fleurs_language(folder.name)) else {}
        records.find_media = partial(_attach_audio, tar) if tar else None
        yield records
