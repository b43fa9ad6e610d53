"""Writing a pipeline file, which users go on to edit, and the schema beside it."""

import json
from contextlib import suppress
from pathlib import Path

from prep.core.errors import PrepError
from prep.guard.files import OutputFile, drafting, put_in_place
from prep.guard.places import free_name
from prep.guard.readers import check_unread


def write_pipeline(file: OutputFile, text: str) -> Path | None:
    """Write the file, and return where a different one that stood there was moved to."""
    file.check_place()
    if file.is_stream():
        file.write(text.encode())
        return None
    target = file.target
    with drafting(target) as draft:
        draft.write_bytes(text.encode())
        aside = None
        if target.exists():
            check_unread(file.path, media=False)
            aside = target.rename(free_name(target)) if target.read_bytes() not in (b"", text.encode()) else None
        put_in_place(draft, target)
    return aside


def write_schema(path: Path, text: str) -> bool:
    """Write the schema, unless something other than a schema of prep's has its name."""
    file = OutputFile(path, "init")
    try:
        file.check_place()
    except PrepError:
        return False
    if file.target.exists() and not _is_schema(file.target, json.loads(text)):
        return False
    with drafting(file.target) as draft:
        draft.write_bytes(text.encode())
        put_in_place(draft, file.target)
    return True


def _is_schema(path: Path, ours: dict) -> bool:
    """That of any release, on the one line that prep writes it on."""
    with suppress(OSError, ValueError, KeyError, TypeError, AttributeError):
        found = json.loads(text := path.read_text("utf-8"))
        return found["description"] == ours["description"] and found.keys() <= ours.keys() and text.count("\n") < 2
    return False
