"""The row-level cache: an index into the store's packs for each extractor, and the hashes of source files."""

import json
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import pyarrow as pa
import xxhash

from prep.core.errors import PrepError
from prep.core.extractors import Extractor
from prep.core.redaction import has_secret_name, is_secret, options_of, secrets_in, secrets_in_environment
from prep.store.cache.index import PAYLOAD, Index
from prep.store.disk import (
    commit,
    copy_access,
    is_intact_pack,
    link_or_copy,
    named_by_checksum,
    shared_with,
    unique_name,
)
from prep.store.references import REFERENCE
from prep.store.secrets import redacted_column
from prep.store.versions import PACKS

INDEXES = "cache/index"
OLD_PACKS = "cache/packs"
"""Where prep 0.1 kept the packs."""
KEY, REASON, DETAIL = "cache.key", "cache.reason", "cache.detail"
CONTENT = "content"
CONTENTS = pa.schema([("stamp", pa.binary()), (CONTENT, pa.binary())])
"""A file's stat signature, and the hash of its bytes."""


def entry_schema(extractor: Extractor) -> pa.Schema:
    """The columns of an extractor's index.

    An entry has either a reason and a detail, or measurements and perhaps a payload.
    """
    fixed = [(KEY, pa.binary()), (REASON, pa.string()), (DETAIL, pa.string()), (PAYLOAD, REFERENCE)]
    return pa.schema([*fixed, *extractor.measurements.items()])


def without_secrets(entries: pa.Table, extractor: Extractor) -> pa.Table:
    """Redact the entries' error details, which may quote a password."""
    if entries[DETAIL].null_count == len(entries):
        return entries
    return redacted_column(entries, DETAIL, secrets_in(options_of(extractor)) | secrets_in_environment())


class Cache:
    """The cache of one store, for a process whose unfinished files go in `scratch`."""

    def __init__(self, store: Path, scratch: Path) -> None:
        self.scratch = scratch
        self.packs = store / PACKS
        self._indexes = store / INDEXES
        self._signatures = store / "cache" / "stamps"
        for folder in (self.packs, self._indexes, self._signatures):
            folder.mkdir(parents=True, exist_ok=True)
        for pack in named_by_checksum(store / OLD_PACKS):
            with suppress(FileNotFoundError):  # Another build moved it.
                pack.rename(self.packs / pack.name)
        with suppress(OSError):
            (store / OLD_PACKS).rmdir()

    def index_folder(self, extractor: Extractor) -> Path:
        """The folder of an extractor's index, named after its class, its version and a hash of its settings."""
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
        return Index(self.index_folder(extractor), self.packs, self.scratch)

    def contents(self) -> Index:
        """The content hashes of source files, by stat signature."""
        return Index(self._signatures, self.packs, self.scratch)

    def indexes(self) -> Iterator[tuple[str, Index]]:
        """Yield the index of every extractor, with the name of its folder."""
        return ((folder.name, Index(folder, self.packs, self.scratch)) for folder in self._indexes.glob("*/"))

    def add_pack(self, pack: Path) -> None:
        """Put a pack into the store, as must happen before any entry or version refers to it."""
        there = self.packs / pack.name
        if not there.exists():
            commit(pack, there)
        elif not os.access(there, os.R_OK):
            if not shared_with(pack):
                raise PrepError(
                    f"Another user keeps the same rows private in {there}, and your private copy would lock them out. "
                    "Run with `umask 002`, or in a store of your own."
                )
            commit(pack, there)
        elif not is_intact_pack(there):
            copy_access(there, pack)
            commit(pack, there)

    def adopt_packs(self, folder: Path) -> None:
        """Copy into the store those packs that it lacks, from inside a version of format 1."""
        for pack in named_by_checksum(folder):
            if not (self.packs / pack.name).exists():
                link_or_copy(pack, temporary := self.scratch / unique_name())
                commit(temporary, self.packs / pack.name)
