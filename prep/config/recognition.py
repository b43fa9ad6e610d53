"""Telling a version, a pipeline file and a manifest apart, wherever a user may name any of them."""

import os
import re
from pathlib import Path
from typing import Literal

from prep.store.names import is_name
from prep.store.refs import Refs, store_refs
from prep.store.versions import MANIFEST, REJECTED, SPLITS

DEFAULT_STORE = Path("build")
PUSHED = "versions/.pushed"
"""In a folder that was pushed to, it has the NAME@ID that the folder stands for."""
IN_PYTHON = "<prep.run>"
"""Stands for the file's name where a pipeline is a mapping."""
Kind = Literal["version", "pipeline", "store", "manifest"]


def kind_of(written: str | os.PathLike[str], store: Path | None = None) -> Kind:
    """What a name stands for. A corpus's folder, a glob and an address count as manifests.

    A name that is not on disk goes by its look, so that the error is about what the user meant.
    """
    if "://" in str(written):
        return "manifest"
    path = Path(os.path.expanduser(written))
    if os.path.isdir(path):
        # A corpus may have a version.json of its own.
        if os.path.isfile(path / MANIFEST) and any(os.path.exists(path / name) for name in (REJECTED, SPLITS)):
            return "version"
        return "version" if pushed_version(path) else "store" if holds_versions(path) else "manifest"
    if os.path.exists(path):
        return "pipeline" if is_pipeline(path) else "manifest"
    # A tag may have dots and combining marks. A manifest's name, or a segment's id, may have an @.
    if named := re.fullmatch(r"[^@=\[]+@(.*)", path.name):
        is_tag = is_name(named[1]) and not re.search(r"(?i)\.(jsonl?|[ct]sv|ya?ml|gz)$", named[1])
        return "version" if is_tag or not named[1] else "manifest"
    if re.fullmatch(r"(?i)[^*?{\[=]+\.ya?ml", str(written)):
        return "pipeline"
    is_built = is_name(str(written)) and os.path.isdir(Refs(store or DEFAULT_STORE, str(written)).folder)
    return "version" if is_built else "manifest"


def holds_versions(folder: Path) -> bool:
    return any(refs.ids() for refs in store_refs(folder))


def pushed_version(folder: Path) -> Path | None:
    """The version that `prep push` last put into a folder, or if that was deleted, the only one that it holds."""
    try:
        label = (folder / PUSHED).read_bytes()
    except OSError:
        return None
    held = {
        f"{refs.name}@{known}\n".encode(): refs.folder / known for refs in store_refs(folder) for known in refs.ids()
    }
    return held.get(label) or (next(iter(held.values())) if len(held) == 1 else None)


def is_pipeline(path: Path) -> bool:
    """Whether a file is a pipeline. NeMo's configs and Lhotse's manifests are YAML or JSON too, and may be long."""
    if path.suffix.lower() not in (".yaml", ".yml", ".json") or not path.is_file():
        return False
    with open(path, "rb") as file:
        # The keys are ASCII, so whatever else an encoding adds can go.
        start = re.sub(rb"[\0\x80-\xff]", b"", file.read(1 << 16))
    is_json_lines = re.match(rb"\s*\{.*\}\s*\n\{", start)  # whose columns may have any name
    if is_json_lines or not re.search(rb"""(?:^|[\r\n{,]) *["']?(?:splits|stages)["']? *:""", start):
        return False
    from prep.core.yaml_files import read_yaml

    document = read_yaml(path)
    return isinstance(document, dict) and ("splits" in document or "stages" in document)
