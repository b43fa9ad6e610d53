"""What rests on a version: models that were trained on it, and pipelines that read its files."""

import json
from collections.abc import Iterator
from contextlib import suppress
from glob import escape
from pathlib import Path
from typing import Any

from prep.core.regex import Regex
from prep.io.outputs import MODELS, TRAINING_RECORD
from prep.store.names import VERSION_ID
from prep.store.records import follow, key_of, point_to
from prep.store.refs import Refs

_VERSION_FOLDER = Regex(rf"(?:.*/)?versions/[^/]+/{VERSION_ID}(?=/|$)")


def note_user(folder: Path, user: Path) -> None:
    """Note beside a version that a model's folder or a pipeline file uses it. It may lie in any store."""
    if refs := Refs.holding(folder):
        pointer = point_to(user.parent.resolve() / user.name, refs.store)
        note = refs.folder / f"{folder.name}.users" / key_of(pointer)
        # Nor can anything be deleted from a store that cannot be written to.
        with suppress(OSError):
            note.parent.mkdir(exist_ok=True)
            note.write_text(json.dumps(pointer))


def _notes(refs: Refs, version_id: str) -> list[Path]:
    return sorted(refs.folder.glob(f"{version_id}.users/{'[0-9a-f]' * 16}"))


def noted_users(refs: Refs, version_id: str) -> Iterator[Path]:
    """Yield the models and pipeline files that were noted as using a version. They may have moved on since."""
    for note in _notes(refs, version_id):
        with suppress(ValueError):
            pointer, store = json.loads(note.read_bytes()), refs.store.resolve()
            # `prep train --restart` may have moved the folder aside.
            yield follow(pointer, store) or Path(pointer[1])


def forget_users(refs: Refs, version_id: str) -> None:
    for note in _notes(refs, version_id):
        note.unlink()
    with suppress(OSError):
        (refs.folder / f"{version_id}.users").rmdir()


def trained_on(model: Path) -> str | None:
    """The id of the version that a folder of `prep train` is for, whether or not the training has finished."""
    with suppress(OSError, ValueError, LookupError, TypeError):
        return str(json.loads((model / TRAINING_RECORD).read_bytes())["version"])
    return None


def augmented_with(model: Path) -> list[str]:
    """The ids of the versions that a folder of `prep train` takes noises or impulse responses from."""
    with suppress(OSError, ValueError, LookupError, TypeError, AttributeError):
        effects = json.loads((model / TRAINING_RECORD).read_bytes())["train"]["augment"].values()
        return [str(effect["version"]) for effect in effects if isinstance(effect, dict) and "version" in effect]
    return []


def with_earlier_runs(model: Path) -> list[Path]:
    """A model's folder, and those that `prep train --restart` moved aside."""
    return [model, *sorted(model.parent.glob(f"{escape(model.name)}.old*"))]


def models_in(store: Path) -> list[Path]:
    patterns = ("*", "*/*", f"{MODELS}/*/*")
    return sorted(path.parent for pattern in patterns for path in store.glob(f"{pattern}/{TRAINING_RECORD}"))


def versions_named_in(settings: Any) -> Iterator[Path]:
    """The folders of the versions that any path in these settings leads into, as `vocab:` may."""
    if isinstance(settings, dict | list):
        for value in settings.values() if isinstance(settings, dict) else settings:
            yield from versions_named_in(value)
    elif isinstance(settings, str) and (found := _VERSION_FOLDER.match(settings)):
        yield Path(found[0])
