"""`prep export`."""

from dataclasses import asdict
from importlib import import_module
from typing import TYPE_CHECKING, Annotated

import typer

from prep.cli.common import AsJson, FirstVersion, Store, Workers, parse_overrides
from prep.cli.terminal import print_json, print_notes, printable
from prep.export import FORMATS, format_class

if TYPE_CHECKING:
    from prep.export.writing import Export


def _list_formats(is_asked: bool) -> None:
    if not is_asked:
        return
    for name in FORMATS:
        kind = format_class(name)
        package = FORMATS.package_of(name)
        about = f"{kind.__doc__ or ''} (from {package})" if package else import_module(kind.__module__).__doc__
        print(f"{name}: {about}")
        for option, field in kind.model_fields.items():
            print(f"    {option:14}{field.description or ''}")
    raise typer.Exit


def export(
    version: FirstVersion,
    out: Annotated[str, typer.Argument(metavar="OUT", help="A new folder or an earlier export, on disk or at s3://.")],
    name: Annotated[
        str | None,
        typer.Option("--format", metavar="NAME", help=f"{', '.join(FORMATS.built_in)}, or a plug-in's. By default hf."),
    ] = None,
    raw: Annotated[bool, typer.Option("--raw", help="hf: int16 audio and uint8 video, not model inputs.")] = False,
    shar: Annotated[bool, typer.Option("--shar", help="lhotse: Shar archives, not cuts and files.")] = False,
    tarred: Annotated[bool, typer.Option("--tarred", help="nemo: a tarred set, not a manifest and files.")] = False,
    audio_format: Annotated[
        str | None,
        typer.Option(metavar="wav|flac|opus|source", help="By default FLAC if the version is compressed, else WAV."),
    ] = None,
    shard_rows: Annotated[int | None, typer.Option(min=1, help="The most rows in a shard.")] = None,
    shards: Annotated[int | None, typer.Option(min=1, help="The number of shards in each split.")] = None,
    shuffle: Annotated[
        bool | None,
        typer.Option("--shuffle/--no-shuffle", help="Shuffle the training splits. By default, where they are sharded."),
    ] = None,
    seed: Annotated[int | None, typer.Option(min=0, help="The seed of the shuffle. By default 0.")] = None,
    root: Annotated[
        str | None, typer.Option(metavar="DIR", help="Where the reader will find OUT, if its files name it.")
    ] = None,
    splits: Annotated[
        list[str] | None, typer.Option("--split", metavar="NAME", help="Export this split only. May be repeated.")
    ] = None,
    others: Annotated[
        list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Any other option of the format.")
    ] = None,
    _: Annotated[
        bool, typer.Option("--formats", is_eager=True, callback=_list_formats, help="List the formats and options.")
    ] = False,
    store: Store = None,
    workers: Workers = None,
    as_json: AsJson = False,
) -> None:
    """Write a self-contained copy of a version for another toolkit."""
    from prep.config.locate import find_version
    from prep.config.reads import pipeline_reads
    from prep.export.writing import parse_options, write_export

    if name is None:
        name = "nemo" if tarred else "lhotse" if shar else "hf"
    flags = dict(raw=raw, shar=shar, tarred=tarred, audio_format=audio_format, shard_rows=shard_rows, root=root)  # noqa: C408
    given = {key: value for key, value in flags.items() if value}
    given |= {
        key: value for key, value in [("shards", shards), ("shuffle", shuffle), ("seed", seed)] if value is not None
    }
    chosen = parse_options(name, parse_overrides(others) | given)
    found = find_version(version, store, must_be_current=True)
    result = write_export(found, out, name, chosen, splits, workers, pipeline_reads(version))
    print_notes(result.notes)
    if as_json:
        print_json(asdict(result))
    else:
        print_export(result)


def print_export(result: "Export") -> None:
    state = "Exported" if result.new else "Already exported"
    rows = ", ".join(f"{split} {count:,}" for split, count in result.rows.items())
    print(printable(f"{state} {result.name}@{result.version} as {result.format} to {result.path} (rows: {rows})"))
