"""Stat signatures of the files that a run read, by which a later command can tell that one has changed."""

import ast
import os
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from stat import S_ISREG
from typing import Any

import xxhash

from prep.core.errors import PrepError
from prep.io.outputs import checksum
from prep.io.paths import AnyPath, relative
from prep.sources.discovery.patterns import matching_paths
from prep.store.records import follow, point_to
from prep.store.versions import MANIFEST, Version

StatSignature = dict[str, Any]
"""`file`, a pointer from the pipeline's folder; `bytes`; `times`; and `hash`, or None if only its size is known."""

# Every command that takes a pipeline file may pay for these.
MOST_FILES = 1000
_MOST_HASHED_BYTES = 512 << 20
_KALDI_FILES = ("wav.scp", "text", "segments", "utt2spk", "utt2dur", "utt2lang", "reco2dur", "spk2gender")
_FAIRSEQ_LABELS = (".wrd", ".ltr", ".phn", ".km")


def _code_hash(source: bytes) -> str:
    """Hash Python source without its comments and layout."""
    with suppress(SyntaxError, ValueError):
        source = ast.unparse(ast.parse(source)).encode()
    return xxhash.xxh3_128_hexdigest(source)


def _times(status: os.stat_result) -> list[int]:
    return [status.st_mtime_ns, status.st_ctime_ns]


def code_signatures(sources: Mapping[str, bytes], folder: Path) -> list[StatSignature]:
    return [{"file": point_to(path, folder), "code": _code_hash(source)} for path, source in sorted(sources.items())]


def stat_files(paths: Iterable[str], folder: Path, earlier: Iterable[StatSignature]) -> list[StatSignature]:
    """Take the signatures of those paths that are local files. The `earlier` ones spare hashing what is unchanged."""
    known = {signature["file"][1]: signature for signature in earlier if signature.get("hash")}
    signatures: list[StatSignature] = []
    room = _MOST_HASHED_BYTES
    for path in dict.fromkeys(paths):
        if len(signatures) == MOST_FILES:
            break
        with suppress(OSError, ValueError):
            if not S_ISREG((status := os.stat(path)).st_mode):
                continue
            signature = {
                "file": point_to(path, folder),
                "bytes": status.st_size,
                "times": _times(status),
                "hash": None,
            }
            if status.st_size <= room:
                room -= status.st_size
                is_known = path in known and known[path] | {"hash": None} == signature
                signature["hash"] = known[path]["hash"] if is_known else checksum(Path(path))
            signatures.append(signature)
    return signatures


def pattern_signature(pattern: str, matches: Iterable[str], folder: Path) -> StatSignature:
    """Take the signature of a glob of manifests. `file` is the folder that it starts from."""
    base = next(filter(os.path.isdir, Path(pattern).parents))
    names = sorted(os.path.relpath(match, base) for match in matches)
    return {"file": point_to(base, folder), "pattern": os.path.relpath(pattern, base), "names": names}


def _has_changed(signature: StatSignature, path: Path) -> bool:
    if "code" in signature:
        return _code_hash(path.read_bytes()) != signature["code"]
    if (status := path.stat()).st_size != signature["bytes"]:
        return True
    return (
        _times(status) != signature["times"] and signature["hash"] is not None and checksum(path) != signature["hash"]
    )


def _new_match(signature: StatSignature, base: Path) -> AnyPath | None:
    known = set(signature["names"])
    return next(
        (path for path in matching_paths(base / signature["pattern"]) if relative(path, base) not in known),
        None,
    )


def first_change(signatures: Iterable[StatSignature], folder: Path) -> str | None:
    """Describe the first file that has changed. One that is gone or unreadable has not: versions outlive corpora."""
    for signature in signatures:
        with suppress(OSError, PrepError):
            if not (path := follow(signature["file"], folder)):
                continue
            if "pattern" not in signature and _has_changed(signature, path):
                return f"{path} was edited"
            if "pattern" in signature and (new := _new_match(signature, path)):
                return f"{new} was added"
    return None


def saved_since(version: Version) -> str | None:
    """For a version whose run left no record: a manifest that was written after the version came into its store."""
    built = os.path.getmtime(version.path / MANIFEST)
    for read in version.info["inputs"]:
        for path in manifest_files(read):
            if os.path.isfile(path) and os.path.getmtime(path) > built:
                return f"{path} was saved again"
    return None


def manifest_files(read: Mapping[str, Any]) -> list[str]:
    """The files that one of a version's `inputs` may stand for."""
    path = read["path"]
    if read["format"] == "kaldi":
        folder = path if os.path.isdir(path) else os.path.dirname(path)
        return [path, *(os.path.join(folder, name) for name in _KALDI_FILES)]
    labels = _FAIRSEQ_LABELS if read["format"] == "fairseq" else ()
    return [path, *(os.path.splitext(path)[0] + suffix for suffix in labels)]


def all_there(signatures: Iterable[StatSignature], folder: Path) -> bool:
    """Whether all the files exist. Those that lay in the pipeline's folder must lie in this one."""
    pointers = (
        signature["file"] if signature["file"][0].startswith("..") else signature["file"][:1]
        for signature in signatures
    )
    return all(follow(pointer, folder) for pointer in pointers)
