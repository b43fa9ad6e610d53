"""The row-level cache: packs of payloads, an index for each extractor, and the hashes of source files."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import xxhash

from prep.stage import Extractor
from prep.store.disk import commit, commit_table, has_size, unique_name
from prep.store.references import REFERENCE

KEY, REASON, DETAIL, PAYLOAD = "cache.key", "cache.reason", "cache.detail", "cache.payload"
_STAMPS = pa.schema([("stamp", pa.binary()), ("content", pa.binary())])
_PACK_NAME, _PACK_SIZE = b"pack", b"pack_size"


def entry_schema(extractor: Extractor) -> pa.Schema:
    """An entry has either a reason and a detail, or measurements and perhaps a payload."""
    fixed = [(KEY, pa.binary()), (REASON, pa.string()), (DETAIL, pa.string()), (PAYLOAD, REFERENCE)]
    return pa.schema([*fixed, *extractor.measurements.items()])


def _read_tables(folder: Path) -> Iterator[pa.Table]:
    for path in sorted(folder.glob("*.arrow")):
        # What cannot be read is only work to do again.
        with suppress(OSError, pa.ArrowInvalid):
            table = pa.ipc.open_stream(path.read_bytes()).read_all()
            table.validate(full=True)
            yield table


class Cache:
    def __init__(self, store: Path, scratch: Path) -> None:
        self.scratch = scratch
        self.packs = store / "cache" / "packs"
        self._indexes = store / "cache" / "index"
        self._stamps = store / "cache" / "stamps"
        for folder in (self.packs, self._indexes, self._stamps):
            folder.mkdir(parents=True, exist_ok=True)

    def _index_folder(self, extractor: Extractor) -> Path:
        kind = type(extractor)
        # A user's class may share a name with ours or with another's.
        owner = "prep" if kind.__module__.startswith("prep.") else kind.__module__
        identity = json.dumps([owner, extractor.cached_settings(), str(entry_schema(extractor))], sort_keys=True)
        name = re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", kind.__name__).lower()
        return self._indexes / f"{name}-v{extractor.version}-{xxhash.xxh3_64_hexdigest(identity.encode())}"

    def entries(self, extractor: Extractor) -> pa.Table:
        """All that is cached for this extractor, less the entries whose pack is gone or cut short."""
        tables = [table for table in _read_tables(self._index_folder(extractor)) if self._has_pack(table)]
        return pa.concat_tables([entry_schema(extractor).empty_table(), *tables])

    def _has_pack(self, entries: pa.Table) -> bool:
        about = entries.schema.metadata or {}
        return _PACK_NAME not in about or has_size(self.packs / about[_PACK_NAME].decode(), int(about[_PACK_SIZE]))

    def add(self, extractor: Extractor, entries: pa.Table, pack: Path | None) -> None:
        """Renaming the index file is the commit, and the pack is on disk before it."""
        folder = self._index_folder(extractor)
        folder.mkdir(exist_ok=True)
        if pack is not None:
            entries = entries.replace_schema_metadata({_PACK_NAME: pack.name, _PACK_SIZE: str(pack.stat().st_size)})
            commit(pack, self.packs / pack.name)
        commit_table(folder / (pack.name if pack else f"{unique_name()}.arrow"), entries, self.scratch)

    def known_contents(self, stamps: Sequence[bytes | None]) -> list[bytes | None]:
        """The content hash of each file that was hashed before under the same stamp."""
        known = pa.concat_tables([_STAMPS.empty_table(), *_read_tables(self._stamps)])
        return known["content"].take(pc.index_in(pa.array(stamps, pa.binary()), known["stamp"])).to_pylist()

    def add_contents(self, contents: Mapping[bytes, bytes]) -> None:
        if contents:
            table = pa.table([list(contents), list(contents.values())], schema=_STAMPS)
            commit_table(self._stamps / f"{unique_name()}.arrow", table, self.scratch)
