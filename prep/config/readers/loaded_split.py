"""A split that `prep.load` gave, as a source. Its user may have filtered, joined or mapped it since."""

from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO

import pyarrow as pa
import pyarrow.compute as pc

from prep.config.readers.versions import MEDIA_FILES, version_records
from prep.core import columns
from prep.core.errors import PrepError
from prep.io.paths import AnyPath
from prep.sources.records import Records
from prep.sources.spec import Source
from prep.sources.tabular.tables import as_text, with_column
from prep.store.references import REFERENCE, pack_names, reference_columns
from prep.store.repack import Places, payloads_in
from prep.store.versions import PACKS, Version


def is_loaded_split(schema: pa.Schema) -> bool:
    return bool(reference_columns(schema)) or columns.SOURCE_FILE in schema.names


def loaded_records(
    dataset: Any,
    schema: pa.Schema,
    batches: Iterator[pa.Table],
    path: AnyPath,
    source: Source,
    spill: Path,
    written: Collection[str],
) -> Iterator[Records]:
    """Turn a loaded split into records. `spill` is a new file for arrays that `map` put into the rows themselves."""
    from prep.store.loading.features import open_versions

    media = [name for name in reference_columns(schema) if name in (columns.AUDIO, columns.VIDEO)]
    with open(spill, "wb") as file:
        parts = [_spilled(batch, media, file, spill.name) for batch in batches]
    if not parts:
        return
    rows = pa.concat_tables(parts)
    holders = _holders(open_versions())
    if pack_names(rows.select(media)) - {spill.name} - holders.keys():
        # gc may have moved the rows since they were loaded.
        holders = _holders(current := list(_reopened(open_versions())))
        stored = (version.rows(split) for version in current for split in version.splits)
        rows = Places([payloads_in(stored)]).follow(rows)
    names = pack_names(rows.select(media)) - {spill.name}
    if lost := names - holders.keys():
        raise PrepError(
            f"{path.name}: no open version has the pack {min(lost)} on this machine. "
            "Load its version again, after `prep pull` if it lies in a bucket."
        )
    holders = {name: holders[name] for name in names}
    versions = list({version.path: version for version in holders.values()}.values())
    if columns.AUDIO in media:
        rows = with_column(
            rows, columns.SAMPLE_RATE, pa.repeat(_sample_rate(dataset, versions, path, source), len(rows))
        )
    if columns.VIDEO in media and columns.FPS not in rows.column_names:
        rows = with_column(rows, columns.FPS, pa.repeat(_frame_rate(versions, path), len(rows)))
    if columns.OFFSET in rows.column_names and columns.ID in rows.column_names:
        rows = _with_media_files(rows, versions)
    packs = {name: version.locate(PACKS) / name for name, version in holders.items()} | {spill.name: spill}
    yield from version_records(rows, path, source, packs.__getitem__, written)


def _holders(versions: list[Version]) -> dict[str, Version]:
    """For each pack on this machine, one of the versions that list it."""
    return {name: each for each in versions for name in each.packs() if (each.locate(PACKS) / name).exists()}


def _reopened(versions: list[Version]) -> Iterator[Version]:
    for version in versions:
        with suppress(PrepError):  # It was deleted, or lies in a bucket.
            yield Version.open(version.path)


def _with_media_files(rows: pa.Table, versions: list[Version]) -> pa.Table:
    """Look up the file that each segment was cut from, which `prep.load` shows only among the details."""
    splits = [version.rows(split) for version in versions for split in version.splits]
    for name in MEDIA_FILES:
        parts = [split.select([columns.ID, name]) for split in splits if name in split.column_names]
        if parts and name not in rows.column_names:
            known = pa.concat_tables(parts)
            positions = pc.index_in(as_text(rows[columns.ID]), known[columns.ID])
            rows = rows.append_column(name, known[name].take(positions))
    return rows


def _spilled(rows: pa.Table, media: list[str], file: BinaryIO, pack: str) -> pa.Table:
    for name in media:
        if pc.struct_field(rows[name], "data").null_count < len(rows):
            references = rows[name].to_pylist()
            for reference in references:
                if reference and (data := reference["data"]) is not None:
                    reference.update(pack=pack, offset=file.tell(), data=None)
                    file.write(data)
            rows = with_column(rows, name, pa.array(references, REFERENCE))
    return rows.replace_schema_metadata()


def _sample_rate(dataset: Any, versions: list[Version], path: AnyPath, source: Source) -> int:
    """The audio's rate. The source's own option comes first, since `map` may have resampled it."""
    stated = source.sample_rate or getattr(getattr(dataset, "features", {}).get(columns.AUDIO), "sampling_rate", None)
    rates = {stated} if stated else {version.sample_rate for version in versions}
    if len(rates) != 1 or not (rate := rates.pop()):
        raise PrepError(f"{path.name}: its audio's sample rate is not known. Set `sample_rate` on the source.")
    return rate


def _frame_rate(versions: list[Version], path: AnyPath) -> float:
    stored = (version.rows(split)[columns.FPS] for version in versions for split in version.splits)
    rates = {rate for column in stored for rate in pc.unique(column).drop_null().to_pylist()}
    if len(rates) != 1:
        raise PrepError(f"{path.name}: its video's frame rate is not known. Load it with `details=True`.")
    return rates.pop()
