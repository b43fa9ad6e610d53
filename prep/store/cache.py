"""The row-level cache: packs of payloads, an index for each extractor, and the hashes of source files."""

import json
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import xxhash

from prep.core.extractors import Extractor
from prep.core.redaction import has_secret_name, is_secret, options_of, secrets_in, secrets_in_environment
from prep.store.disk import commit, matches, named_by_checksum, replace_bytes, size_of
from prep.store.packs import Place
from prep.store.references import REFERENCE, pack_names, repoint
from prep.store.secrets import redacted_column

CACHED_PACKS = "cache/packs"
KEY, REASON, DETAIL, PAYLOAD = "cache.key", "cache.reason", "cache.detail", "cache.payload"
_SIGNATURES = pa.schema([("stamp", pa.binary()), ("content", pa.binary())])
_PACK_SIZES = b"pack_sizes"


def entry_schema(extractor: Extractor) -> pa.Schema:
    """An entry has either a reason and a detail, or measurements and perhaps a payload."""
    fixed = [(KEY, pa.binary()), (REASON, pa.string()), (DETAIL, pa.string()), (PAYLOAD, REFERENCE)]
    return pa.schema([*fixed, *extractor.measurements.items()])


def _read_tables(folder: Path) -> Iterator[pa.Table]:
    """Each file is named after its checksum. One that does not match is only work to do again."""
    for path in named_by_checksum(folder):
        with suppress(OSError):
            data = path.read_bytes()
            if xxhash.xxh3_128_hexdigest(data) == path.stem:
                yield pa.ipc.open_stream(data).read_all()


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

    def entries(self, extractor: Extractor) -> pa.Table:
        return pa.concat_tables([entry_schema(extractor).empty_table(), *self._usable(self._index_folder(extractor))])

    def _usable(self, folder: Path) -> Iterator[pa.Table]:
        """An index's entries, less those whose pack is gone or cut short."""
        for table in _read_tables(folder):
            sizes = json.loads(table.schema.metadata[_PACK_SIZES])
            lost = [name for name, size in sizes.items() if size_of(self.packs / name) != size]
            yield table.filter(pc.invert(_in_packs(table, lost))) if lost else table

    def add_pack(self, pack: Path) -> None:
        # Replacing a sound pack would cut its links to the versions that share it.
        if not matches(self.packs / pack.name, [pack.stem]):
            commit(pack, self.packs / pack.name)

    def add(self, extractor: Extractor, entries: pa.Table, pack: Path | None) -> None:
        """Renaming the index file is the commit, and the pack is on disk before it."""
        if pack is not None:
            self.add_pack(pack)
        if entries[DETAIL].null_count < len(entries):
            entries = redacted_column(entries, DETAIL, secrets_in(options_of(extractor)) | secrets_in_environment())
        self._write_entries(self._index_folder(extractor), entries)

    def _write_entries(self, folder: Path, entries: pa.Table) -> Path:
        folder.mkdir(exist_ok=True)
        sizes = {name: size_of(self.packs / name) for name in sorted(pack_names(entries))}
        return self._write(folder, entries.replace_schema_metadata({_PACK_SIZES: json.dumps(sizes)}))

    def _write(self, folder: Path, table: pa.Table) -> Path:
        stream = pa.BufferOutputStream()
        with pa.ipc.new_stream(stream, table.schema) as writer:
            writer.write_table(table.combine_chunks())
        data = stream.getvalue()
        path = folder / f"{xxhash.xxh3_128_hexdigest(data)}.arrow"
        replace_bytes(path, memoryview(data), self.scratch)
        return path

    def references_into(self, packs: Collection[str]) -> list[dict]:
        tables = (table for folder in self._indexes.glob("*/") for table in self._usable(folder))
        return [
            reference for table in tables for reference in table[PAYLOAD].filter(_in_packs(table, packs)).to_pylist()
        ]

    def drop_packs(self, names: Collection[str], moves: Mapping[Place, Place]) -> None:
        """Delete these packs, and the entries in them that did not move. Each index becomes one file.

        The caller must be alone in the store.
        """
        for folder in self._indexes.glob("*/"):
            tables = [repoint(table, moves) for table in self._usable(folder)]
            tables = [table.filter(pc.invert(_in_packs(table, names))) for table in tables]
            _keep_only(folder, self._write_entries(folder, pa.concat_tables(tables)) if tables else None)
        signatures = self._known_signatures().group_by("stamp", use_threads=False).aggregate([("content", "first")])
        merged = pa.table([signatures["stamp"], signatures["content_first"]], schema=_SIGNATURES)
        _keep_only(self._signatures, self._write(self._signatures, merged))
        for name in names:
            (self.packs / name).unlink(missing_ok=True)

    def _known_signatures(self) -> pa.Table:
        return pa.concat_tables([_SIGNATURES.empty_table(), *_read_tables(self._signatures)])

    def known_contents(self, signatures: Sequence[bytes | None]) -> list[bytes | None]:
        """The content hash of each file that was hashed before under the same stamp."""
        known = self._known_signatures()
        return known["content"].take(pc.index_in(pa.array(signatures, pa.binary()), known["stamp"])).to_pylist()

    def add_contents(self, contents: Mapping[bytes, bytes]) -> None:
        if contents:
            self._write(self._signatures, pa.table([list(contents), list(contents.values())], schema=_SIGNATURES))


def _keep_only(folder: Path, kept: Path | None) -> None:
    for path in named_by_checksum(folder):
        if path != kept:
            path.unlink()
