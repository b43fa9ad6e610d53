"""The row-level cache: packs of payloads, an index for each extractor, and the hashes of source files."""

import json
import re
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import xxhash

from prep.core.extractors import Extractor
from prep.core.redaction import has_secret_name, is_secret, options_of, secrets_in, secrets_in_environment
from prep.store.disk import commit, matches
from prep.store.index import PAYLOAD, Index
from prep.store.packs import Place
from prep.store.references import REFERENCE, repoint
from prep.store.secrets import redacted_column

CACHED_PACKS = "cache/packs"
KEY, REASON, DETAIL = "cache.key", "cache.reason", "cache.detail"
CONTENT = "content"
CONTENTS = pa.schema([("stamp", pa.binary()), (CONTENT, pa.binary())])
"""A file's stat signature, and the hash of its bytes."""


def entry_schema(extractor: Extractor) -> pa.Schema:
    """An entry has either a reason and a detail, or measurements and perhaps a payload."""
    fixed = [(KEY, pa.binary()), (REASON, pa.string()), (DETAIL, pa.string()), (PAYLOAD, REFERENCE)]
    return pa.schema([*fixed, *extractor.measurements.items()])


def without_secrets(entries: pa.Table, extractor: Extractor) -> pa.Table:
    """Entries that are fit to store: an error's text may quote a password."""
    if entries[DETAIL].null_count == len(entries):
        return entries
    return redacted_column(entries, DETAIL, secrets_in(options_of(extractor)) | secrets_in_environment())


def _in_packs(entries: pa.Table, names: Collection[str]) -> pa.ChunkedArray:
    return pc.is_in(pc.struct_field(entries[PAYLOAD], "pack"), pa.array(list(names), pa.string()))


class Cache:
    def __init__(self, store: Path, scratch: Path) -> None:
        self.scratch = scratch
        self.packs = store / CACHED_PACKS
        self._indexes = store / "cache" / "index"
        self._signatures = store / "cache" / "stamps"
        for folder in (self.packs, self._indexes, self._signatures):
            folder.mkdir(parents=True, exist_ok=True)

    def _index_folder(self, extractor: Extractor) -> Path:
        kind = type(extractor)
        # A new password is no reason to work again. Any option that may be something else stays in the key.
        settings = {
            name: value
            for name, value in extractor.cached_settings().items()
            if not (has_secret_name(name) and (value is None or (isinstance(value, str) and is_secret(name, value))))
        }
        identity = json.dumps([extractor.own_code, settings, str(entry_schema(extractor))], sort_keys=True)
        name = re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", kind.__name__).lower()
        return self._indexes / f"{name}-v{extractor.version}-{xxhash.xxh3_64_hexdigest(identity.encode())}"

    def index(self, extractor: Extractor) -> Index:
        """The entries of an extractor with these settings, by key."""
        return Index(self._index_folder(extractor), self.packs, self.scratch)

    def contents(self) -> Index:
        """The content hashes of source files, by stat signature."""
        return Index(self._signatures, self.packs, self.scratch)

    def _all_indexes(self) -> Iterator[Index]:
        return (Index(folder, self.packs, self.scratch) for folder in self._indexes.glob("*/"))

    def add_pack(self, pack: Path) -> None:
        """Put a pack on disk, as must happen before any entry refers to it."""
        # Replacing an intact pack would cut its links to the versions that share it.
        if not matches(self.packs / pack.name, [pack.stem]):
            commit(pack, self.packs / pack.name)

    def references_into(self, packs: Collection[str]) -> list[dict]:
        tables = (table for index in self._all_indexes() for table in index.entries())
        return [
            reference for table in tables for reference in table[PAYLOAD].filter(_in_packs(table, packs)).to_pylist()
        ]

    def drop_packs(self, names: Collection[str], moves: Mapping[Place, Place]) -> None:
        """Delete these packs, and the entries in them that did not move. Each index becomes one file.

        The caller must be alone in the store.
        """

        def follow(entries: pa.Table) -> pa.Table:
            entries = repoint(entries, moves) if moves else entries
            return entries.filter(pc.invert(_in_packs(entries, names)))

        for index in self._all_indexes():
            index.rewrite(follow)
        self.contents().rewrite()
        for name in names:
            (self.packs / name).unlink(missing_ok=True)
