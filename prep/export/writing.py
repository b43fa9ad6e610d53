"""`prep.export_version`: plan the shards, have workers write them, and put the result in place."""

import os
import shutil
from collections.abc import Collection, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from prep.config.locate import find_version
from prep.config.reads import pipeline_reads
from prep.core import columns
from prep.core.errors import PrepError, suggest
from prep.core.progress import progress_bar
from prep.core.validation import first_mistake
from prep.executors import local_executor
from prep.export import FORMATS, format_class
from prep.export.base import Format
from prep.export.destinations.folder import Folder
from prep.export.destinations.object_store import Bucket
from prep.export.shards import Job, Shard
from prep.export.stale_columns import stale_columns
from prep.export.weights import SAMPLING_WEIGHT, training_weights
from prep.guard.readers import check_not_read
from prep.io.outputs import Written, checksum
from prep.io.paths import AnyPath, Url, absolute
from prep.store.names import check_names
from prep.store.publish import REPORT
from prep.store.references import reference_columns
from prep.store.secrets import cleaned_artefact
from prep.store.versions import Version


@dataclass(frozen=True)
class Export:
    """What an export holds."""

    name: str
    version: str
    format: str
    path: AnyPath
    rows: Mapping[str, int]
    """For each split."""
    left_out: Sequence[str]
    """Columns that the format has no place for."""
    notes: Sequence[str]
    new: bool
    """False if the folder already held this version with these options."""

    def __fspath__(self) -> str:
        return str(self.path)


def export_version(
    version: str | os.PathLike[str],
    out: str | os.PathLike[str],
    format: str = "hf",
    *,
    splits: Sequence[str] | str | None = None,
    store: str | os.PathLike[str] | None = None,
    workers: int | None = None,
    **options: Any,
) -> Export:
    """Write a self-contained copy of a version, as `prep export` does. `options` are the format's."""
    chosen = parse_options(format, options)
    splits = [splits] if isinstance(splits, str) else splits
    found = find_version(version, store, must_be_current=True)
    return write_export(found, out, format, chosen, splits, workers, pipeline_reads(version))


def parse_options(name: str, options: Mapping[str, Any]) -> Format:
    if name not in FORMATS:
        raise PrepError(f"There is no export format '{name}'. {suggest(name, FORMATS.names())}")
    kind = format_class(name)
    for option in options:
        if option not in kind.model_fields:
            raise PrepError(f"The format {name} has no option '{option}'. {suggest(option, kind.model_fields)}")
    try:
        return kind.model_validate(options)
    except ValidationError as error:
        raise PrepError(f"{name}: {first_mistake(error, kind)}") from None


def check_needs(name: str, chosen: Format, available: Collection[str]) -> None:
    for column in chosen.needs:
        if column not in available:
            advice = f" Add {columns.WRITTEN_BY[column]} to the pipeline." if column in columns.WRITTEN_BY else ""
            raise PrepError(f"The {name} export needs the column '{column}', which is not there.{advice}")


def destination_at(out: str | os.PathLike[str] | Url, version: Path | None = None) -> Folder | Bucket:
    if isinstance(place := absolute(out), Url):
        return Bucket(place, version)
    assert not isinstance(out, Url)
    return Folder(Path(os.fspath(out).removeprefix("file://")), version)


def write_export(
    version: Version,
    where: str | os.PathLike[str] | Url,
    name: str,
    chosen: Format,
    splits: Sequence[str] | None,
    workers: int | None,
    reads: Mapping[str, str] | None = None,
) -> Export:
    """Export a version, unless the destination already holds the same.

    `reads` has the sources of the pipeline file that named it.
    """
    destination = destination_at(where, version.path)
    out = destination.out
    check_names(version.info, version.path)
    version.check_whole()
    splits = list(dict.fromkeys(splits or version.splits))
    counts = {split: len(version.rows(split)) for split in splits}
    check_needs(name, chosen, version.rows(splits[0]).column_names)
    notes: list[str] = []
    weights = training_weights(version, notes)
    is_weighted = any(split in weights.of_splits for split in splits)
    carried, left_out = _choose_columns(version, splits[0], chosen, is_weighted)
    job = Job(version, splits, carried, out, destination.draft, weights=weights)
    artefacts = _artefacts(job)
    notes += chosen.check(job)
    plans = {split: chosen.plan_shards(job, split) for split in splits}
    notes[:0] = _shard_notes(name, chosen, plans)
    notes += _column_notes(name, carried, left_out)
    if is_weighted:
        notes += _weight_notes(job, chosen)

    if isinstance(out, Url) and chosen.location(out) is out:
        notes.append(f"The files name {out} as their folder. If their reader needs a path on disk, give it as `root`.")
    request = _request(job, name, chosen)
    cleaned = {file: data for file in artefacts if (data := cleaned_artefact(version.path / file)) is not None}
    if cleaned:  # so that an earlier export which holds the secret is written again
        request["cleaned"] = list(cleaned)
    if is_new := not destination.holds(request):
        check_not_read(out, reads or {}, "folder")
        with destination.drafting(request):
            if destination.tag:
                job = replace(job, tag=destination.tag)
                plans = {split: [replace(shard, job=job) for shard in shards] for split, shards in plans.items()}
            sealed = _write_shards(job, plans, name, chosen, workers, destination)
            _copy_artefacts(job, artefacts, cleaned)
            record = {"request": request, "rows": counts, "sample_rate": version.sample_rate, "left_out": left_out}
            if pairing := chosen.pairing():
                record["pairing"] = pairing._asdict()
            destination.put_in_place(record, sealed)
    return Export(version.name, version.id, name, out, counts, left_out, notes, is_new)


def _request(job: Job, name: str, chosen: Format) -> dict[str, Any]:
    """Describe all that decides an export's files. A folder that holds an equal request is left as it is."""
    version, weights, location = job.version, job.weights, chosen.location(job.out)
    request: dict[str, Any] = {
        "version": version.label,
        "format": name,
        "revision": chosen.revision,
        "options": chosen.model_dump(mode="json"),
        "files": [checksum(value) for _, value in chosen if isinstance(value, Path) and os.path.isfile(value)],
        "splits": job.splits,
        "location": location and str(location),
    }
    if config_location := chosen.config_location(job):
        request["config_location"] = str(config_location)
    if columns.WEIGHT in job.columns or (chosen.keeps_weights and weights.mix):
        # The mix is no part of the version's id.
        request["mix"] = weights.mix and weights.mix.model_dump(mode="json")
    if package := FORMATS.package_of(name):  # so that another release of a plug-in writes the export again
        request["plugin"] = package
    return request


def _column_notes(name: str, carried: Mapping[str, str], left_out: Sequence[str]) -> list[str]:
    renamed = {old: new for old, new in carried.items() if old != new and not columns.is_detail(old)}
    notes = [f"The column '{old}' is written as '{new}'." for old, new in renamed.items()]
    if left_out:
        notes.append(f"The {name} format has no place for these columns, which are left out: {', '.join(left_out)}.")
    return notes


def _shard_notes(name: str, chosen: Format, plans: Mapping[str, list[Shard]]) -> list[str]:
    if not chosen.shards:
        return []
    if name in FORMATS.built_in and not chosen.is_sharded():
        return [f"This {name} export has no shards for its reader: `shards` only divides the work of writing it."]
    short = {split: len(shards) for split, shards in plans.items() if len(shards) < chosen.shards}
    return [f"The split '{split}' has {count:,} row(s), and so as many shards." for split, count in short.items()]


def _weight_notes(job: Job, chosen: Format) -> list[str]:
    mix = job.weights.mix
    if not chosen.keeps_weights and columns.WEIGHT not in job.columns:
        what = "`train.mix` is" if mix else "The sources' weights are"
        return [f"{what} not exported: a reader will draw every row equally often."]
    notes = [f"The weights follow `train.mix`: by {mix.by}, at temperature {mix.temperature:g}."] if mix else []
    if not chosen.keeps_weights:
        notes.append(f"Training rows have unequal weights. Give your sampler the column '{SAMPLING_WEIGHT.name}'.")
    elif len(job.weights.of_splits.keys() & job.splits) > 1:
        notes.append("Each training split is exported with its own weights, and not with those between the splits.")
    return notes


def _choose_columns(
    version: Version, split: str, chosen: Format, is_weighted: bool
) -> tuple[dict[str, str], list[str]]:
    """The columns to write, with their names in the export, and those left out."""
    schema = version.rows(split).schema
    has_media = bool({columns.AUDIO, columns.VIDEO} & set(reference_columns(schema)))
    has_frames = columns.FPS in schema.names and columns.VIDEO in schema.names
    # Bare frames do not say how fast they play.
    added = {columns.FPS: "fps"} if has_frames and chosen.carries(schema.field(columns.VIDEO)) else {}
    if is_weighted and not chosen.keeps_weights and chosen.carries(SAMPLING_WEIGHT):
        added[columns.WEIGHT] = SAMPLING_WEIGHT.name
    stale = stale_columns(version, keeps_samples=not chosen.describes_files)
    carried: dict[str, str] = {}
    left_out = []
    for column in schema:
        # A segment is a recording of its own now: with its old offset, a reader would cut it a second time.
        if columns.is_detail(column.name) or (has_media and column.name == columns.OFFSET):
            continue
        # Media that was never loaded is only a path into the corpus, which the export does not hold.
        is_dangling = has_media and column.name in (columns.AUDIO_PATH, columns.VIDEO_PATH)
        if is_dangling or not chosen.carries(column):
            left_out.append(column.name)
            continue
        name = f"source_{column.name}" if column.name in stale else column.name
        while chosen.reserves(name) or name in added.values() or (name != column.name and name in schema.names):
            name = f"source_{name}"
        carried[column.name] = name
    return carried | added, left_out


def _artefacts(job: Job) -> list[str]:
    """The tokenizer, the buckets and whatever else stages saved with the version."""
    # The report shows rejected rows, the rows of every split, and paths on this machine.
    names = [name for name in job.version.artefacts() if name != REPORT]
    if taken := {name.split("/")[0].lower() for name in names} & {split.lower() for split in job.splits}:
        raise PrepError(f"The split '{min(taken)}' has the name of a file that goes with the export. Rename the split.")
    return names


def _copy_artefacts(job: Job, names: Sequence[str], cleaned: Mapping[str, bytes]) -> None:
    """Copy the version's artefacts into the export. `cleaned` has the content of those that held a secret."""
    for name in names:
        (job.folder / name).parent.mkdir(parents=True, exist_ok=True)
        with open(job.version.path / name, "rb") as source, open(job.folder / name, "xb") as copy:
            if name in cleaned:
                copy.write(cleaned[name])
            else:
                shutil.copyfileobj(source, copy)


def _write_shard(task: tuple[Format, Shard]) -> Shard:
    chosen, shard = task
    chosen.write_shard(shard)
    shard.written |= {name: Written.of(shard.job.folder / name) for name in shard.streamed}
    return shard


def _write_shards(
    job: Job,
    plans: Mapping[str, list[Shard]],
    name: str,
    chosen: Format,
    workers: int | None,
    destination: Folder | Bucket,
) -> dict[str, Written]:
    """Write all shards and finish the format.

    Returns the files already flushed, which overlaps with writing later shards.
    """
    tasks = [(chosen, shard) for shards in plans.values() for shard in shards]
    total = sum(shards[-1].stop for shards in plans.values())
    seals = []
    sealed: dict[str, Written] = {}
    with (
        ThreadPoolExecutor(1) as sealer,
        closing(local_executor(workers)) as executor,
        progress_bar(f"export {name}", total) as advance,
    ):
        for shard in (executor.map if job.needs_workers() else map)(_write_shard, tasks):
            seals.append(sealer.submit(destination.seal, shard.written))
            sealed |= shard.written
            if destination.shards_ahead and len(seals) >= destination.shards_ahead:
                seals[-destination.shards_ahead].result()
            plans[shard.split][shard.number].appended = shard.appended
            advance(shard.stop - shard.start)
    for seal in seals:
        seal.result()
    for _, shard in tasks:
        shard.join_parts()
    chosen.finish(job, {split: len(shards) for split, shards in plans.items()})
    return sealed
