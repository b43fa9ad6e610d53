"""What the names of splits and of files say about them."""

import re
from collections.abc import Iterable, Mapping
from typing import TypeVar

from prep.core.errors import PrepError, suggest
from prep.io.paths import AnyPath, below

T = TypeVar("T")
_SPLIT_WORD = r"(?<![a-z])((pre)?train(ing|val)?|test(ing)?|dev(el(opment)?)?|val(id(ation)?)?|eval(uation)?)(?![a-z])"


def _words(name: str) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower()


def is_training_name(name: str) -> bool:
    """Whether a split is for training: no word of its name starts with test, dev, val or eval."""
    return not re.search(r"(?<![a-z])(test|dev|val|eval)", _words(name))


def split_in(name: str) -> str | None:
    """The split that a file or folder is named for: `dev-clean` for `cuts_dev-clean.0003.jsonl.gz`."""
    name = _words(name)
    if not (word := re.search(_SPLIT_WORD, name)):
        return None
    shard_or_suffix = r"([-_.][0-9]{4,}.*|[-_][0-9]+\.tar.*|(\.(?!clean(?!ed)|other)[a-z][a-z0-9]*)+)$"
    name = re.sub(shard_or_suffix, "", name[word.start() :])
    return re.sub(r"[-_.](manifest|cuts|supervisions|recordings|metadata|(file_?)?list(?![a-z]))", "", name)


def split_of_folder(folder: str) -> str | None:
    """The outermost part of a relative path that is named for evaluation, or `train` if one is named for that."""
    named = list(filter(None, map(split_in, folder.split("/"))))
    return next((name for name in named if not is_training_name(name)), "train" if named else None)


def group_by_split(folder: AnyPath, files: Iterable[AnyPath]) -> dict[str, list[AnyPath]]:
    """Group files by the innermost part of their path that names a split, or under `train` if none does."""
    groups: dict[str, list[AnyPath]] = {}
    for file in files:
        names = filter(None, map(split_in, reversed(below(file, folder).parts)))
        groups.setdefault(next(names, "train"), []).append(file)
    return groups


def choose_split(available: Mapping[str, T], wanted: str | None, place: object) -> T:
    """Return the wanted split, or the only one. Taking all of several would mix test rows into training."""
    if not available:
        raise PrepError(f"{place} holds no data in this format.")
    if wanted is None and len(available) == 1:
        return next(iter(available.values()))
    if wanted is None:
        raise PrepError(f"{place} has the splits {', '.join(available)}. Choose one with `split:` on the source.")
    if wanted not in available:
        raise PrepError(f"{place} has no split '{wanted}'. {suggest(wanted, available)}")
    return available[wanted]
