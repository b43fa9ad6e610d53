"""Reading the settings of a NeMo training config, and writing a copy with some of them changed."""

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from prep.core.decoding import decode_file
from prep.core.errors import PrepError

Keys = tuple[str, ...]

TRAINER = ("trainer",)
_SECTIONS = (("data", "train_ds"), ("model", "train_ds"), ("model", "data", "train_ds"), ("train_ds",))


def inline(value: Any) -> str:
    """Write a value as one line of YAML, with no spaces."""
    return ".inf" if value == float("inf") else json.dumps(value, separators=(",", ":"))


def is_positive(value: Any) -> bool:
    return isinstance(value, int | float) and 0 < value < float("inf")


@dataclass(frozen=True)
class TrainingConfig:
    path: Path
    text: str
    document: Mapping[str, Any]
    section: Keys
    """The keys that lead to `train_ds`."""

    @classmethod
    def read(cls, path: Path) -> "TrainingConfig":
        if config := cls.find(path):
            return config
        raise PrepError(f"{path} has no section to patch: none of {', '.join(map('.'.join, _SECTIONS))}.")

    @classmethod
    def find(cls, path: Path) -> "TrainingConfig | None":
        """The config in this YAML file, or None if it has no `train_ds`."""
        from prep.core.yaml_files import parse_yaml, plain

        text = decode_file(path.read_bytes(), path)
        document = plain(parse_yaml(text, str(path)))
        for section in _SECTIONS:
            if isinstance(_at(document, section), dict):
                return cls(path, text, document, section)
        return None

    def written(self, *keys: str) -> Any:
        """What the file has under these keys, with references as they stand."""
        return _at(self.document, keys)

    def value(self, name: str, section: Keys | None = None, *, if_known: bool = False) -> Any:
        """A setting of `train_ds` or another section, with its references resolved. None if it is absent or `???`.

        One that only NeMo can resolve is an error, or None with `if_known`.
        """
        from prep.core.interpolation import References, Unresolved

        node = _at(self.document, section or self.section)
        try:
            value = References(self.document).resolve(node, name) if isinstance(node, dict) and name in node else None
        except Unresolved as error:
            if if_known:
                return None
            raise PrepError(f"{self.path}: the batches depend on `{name}`, but {error}. Write its value.") from None
        if isinstance(value, str) and re.fullmatch(r"[0-9]+(\.[0-9]+)?", value):  # NeMo takes a number in quotes.
            return float(value) if "." in value else int(value)
        return None if value == "???" else value

    def patched(self, settings: Mapping[Keys, Mapping[str, Any]]) -> str:
        """The file's text with these settings in each section."""
        from prep.core.yaml_files import parse_yaml, plain
        from prep.nemo.yaml_edit import set_keys

        text, expected = self.text, self.document
        for section, values in settings.items():
            changes = {
                name: value
                for name, value in values.items()
                # To Lightning, 1.0 is all the batches and 1 is one.
                if (old := self.value(name, section, if_known=True)) != value
                or (section == TRAINER and type(old) is not type(value))
            }
            expected = _with_changes(expected, section, changes)
            try:
                text = set_keys(text, section, {name: inline(value) for name, value in changes.items()})
            except PrepError as error:
                raise PrepError(f"{self.path}: {error}") from None
        with suppress(PrepError):
            if plain(parse_yaml(text, str(self.path))) == expected:
                return text
        raise PrepError(
            f"{self.path}: other parts of the file share the bucket settings of `{'.'.join(self.section)}` through a "
            "YAML anchor, and would change with them. Write those parts out in place."
        )


def _at(node: Any, keys: Keys) -> Any:
    for key in keys:
        node = node.get(key) if isinstance(node, dict) else None
    return node


def _with_changes(node: Mapping[str, Any], keys: Keys, changes: Mapping[str, Any]) -> dict[str, Any]:
    return {**node, **({keys[0]: _with_changes(node[keys[0]], keys[1:], changes)} if keys else changes)}
