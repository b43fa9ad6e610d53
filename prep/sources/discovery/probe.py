"""A look at a path, from which formats tell whether it is theirs."""

import os
import re
from functools import cached_property
from typing import Any

from pydantic_core import from_json

from prep.io.csv_dialect import rough_cells
from prep.io.paths import AnyPath, folders_in, names_in
from prep.sources.paths import MEDIA, SPREADSHEETS
from prep.sources.roles import USUAL_KEYS, name_key
from prep.sources.tabular.text_files import plain_name, read_blocks

HEAD_CHARACTERS = 1 << 16


class Probe:
    """A path's name, entries and first lines, each read when a format first asks."""

    def __init__(self, path: AnyPath, encoding: str | None = None) -> None:
        self.path: AnyPath = path
        self.encoding = encoding
        self.is_folder = path.is_dir()
        self.name: str = plain_name(path).lower()
        self.suffix = "" if self.is_folder else os.path.splitext(self.name)[1]
        self.is_media = not self.is_folder and bool(MEDIA.search(path.name))

    @cached_property
    def entries(self) -> list[str]:
        """A folder's visible names, sorted."""
        return sorted(name for name in names_in(self.path) if name[0] != ".") if self.is_folder else []

    @cached_property
    def subfolders(self) -> list[AnyPath]:
        return folders_in(self.path)

    @cached_property
    def lines(self) -> list[str]:
        """A text file's first lines that are not blank."""
        if self.is_folder or self.is_media or self.suffix in SPREADSHEETS:
            return []
        for block in read_blocks(self.path, self.encoding, HEAD_CHARACTERS, any_length=True):
            if (text := block.data.decode()).strip():
                return [line for line in text.split("\n") if line.strip()]
        return []

    @cached_property
    def has_header(self) -> bool:
        """Whether an early line is a few short words, one of which is a usual name for a column."""
        is_row = re.compile(r"[0-9]{3}|\.\w|^[^\t,;|]*[0-9]").search
        lines = (rough_cells(line) for line in self.lines[:20] if not is_row(line))
        return any(
            USUAL_KEYS.intersection(map(name_key, cells)) and max(map(len, cells)) < 30 for cells in lines if cells[1:]
        )

    @cached_property
    def json(self) -> Any:
        """The first line of JSON Lines, or the beginning of a JSON document. None for anything else."""
        if not self.lines or self.lines[0].lstrip()[0] not in "{[":
            return None
        for text, partial in ((self.lines[0], False), ("\n".join(self.lines), True)):
            try:
                return from_json(text, allow_partial=partial)
            except ValueError:
                continue
        return None

    @cached_property
    def record(self) -> dict[str, Any]:
        """The first object in a JSON file."""
        first = self.json[0] if isinstance(self.json, list) and self.json else self.json
        return first if isinstance(first, dict) else {}
