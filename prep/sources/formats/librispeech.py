"""LibriSpeech: speaker/chapter/speaker-chapter.trans.txt, with each line's audio beside it."""

from collections.abc import Iterator

from prep.core import columns
from prep.core.errors import PrepError
from prep.io.paths import AnyPath, Url, below, names_in
from prep.io.remote.client import concurrently
from prep.sources.discovery.probe import Probe
from prep.sources.paths import AUDIO_SUFFIXES
from prep.sources.records import Records, Row
from prep.sources.spec import Source
from prep.sources.splitting.names import choose_split
from prep.sources.tabular.text_files import read_text

SUFFIX = ".trans.txt"


def _pattern(folder: AnyPath) -> str | None:
    """The glob that finds the transcripts below a chapter's, a speaker's or a subset's folder."""
    patterns = (f"{'*/' * depth}[!.]*{SUFFIX}" for depth in range(3))
    return next((pattern for pattern in patterns if next(folder.glob(pattern), None)), None)


def _subsets(folder: AnyPath) -> dict[str, AnyPath]:
    subsets = Probe(folder).subfolders
    return {path.name: path for path in subsets if next(path.glob(f"[0-9]*/[0-9]*/*{SUFFIX}"), None)}


def recognises(probe: Probe) -> bool:
    if not probe.is_folder:
        return probe.name.endswith(SUFFIX)
    # The folders of speakers and chapters are numbers, which spares other corpora the search.
    if any(name.isdigit() or name.endswith(SUFFIX) for name in probe.entries):
        return _pattern(probe.path) is not None
    return bool(_subsets(probe.path))


def splits(probe: Probe) -> dict[str, AnyPath]:
    return _subsets(probe.path) if probe.is_folder else {}


def _chapter(file: AnyPath, root: AnyPath, encoding: str | None) -> Iterator[Row]:
    present = set(names_in(file.parent))
    folder = below(file.parent, root).as_posix()
    for number, line in enumerate(read_text(file, encoding).split("\n"), 1):
        if words := line.split(maxsplit=1):
            name = words[0]
            suffix = next((suffix for suffix in ("flac", *AUDIO_SUFFIXES) if f"{name}.{suffix}" in present), "flac")
            speaker, _, rest = name.partition("-")
            fields = {
                "id": name,
                "audio": f"{folder}/{name}.{suffix}",
                "text": "".join(words[1:]),
                "speaker": speaker,
                "chapter": rest.partition("-")[0],
            }
            yield Row(number, fields, {columns.SOURCE_FILE: str(file)})


def read(path: AnyPath, source: Source) -> Iterator[Records]:
    root, files = path.parent, [path]
    if path.is_dir():
        subsets = _subsets(path)
        root = choose_split(subsets, source.split, path) if subsets else path
        if not (pattern := _pattern(root)):
            raise PrepError(f"{root}: found no *{SUFFIX} in this folder or two levels below.")
        files = sorted(root.glob(pattern))
    each = concurrently if isinstance(root, Url) else map
    chapters = each(lambda file: list(_chapter(file, root, source.encoding)), files)
    yield Records.of(path, [row for rows in chapters for row in rows], root=root)
