"""`prep push` and `prep pull`."""

import shlex
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from prep.cli.common import AsJson, FirstVersion, Store
from prep.cli.terminal import megabytes, print_json, print_notes, printable

if TYPE_CHECKING:
    from prep.store.sync.remote import Transfer

Remote = Annotated[
    str, typer.Argument(metavar="REMOTE", help="A store in a bucket, such as s3://bucket/store, or a folder.")
]


def push(
    version: FirstVersion,
    remote: Remote,
    check: Annotated[bool, typer.Option("--check", help="Read back what is there, and mend what is damaged.")] = False,
    name_rejected: Annotated[
        bool,
        typer.Option(
            "--name-rejected", help="Send the ids and values of rows that were filtered out, as for a backup."
        ),
    ] = False,
    store: Store = None,
    as_json: AsJson = False,
) -> None:
    """Send a version, with just its own media, to a bucket or a folder. Only what that lacks is sent."""
    from prep.api import sync

    done = sync.push(version, remote, store=store, check=check, name_rejected=name_rejected)
    advice = f"Fetch it with: prep pull {shlex.quote(done.path)} {done.name}@{done.version}"
    if "://" not in done.path:
        advice = f"Copy the folder anywhere, and load it in Python with prep.load({done.path!r})"
    _print(done, "Pushed", "sent", advice, as_json)


def pull(
    remote: Remote,
    version: Annotated[
        str | None, typer.Argument(metavar="[NAME[@ID]]", help="Which version. It may also end REMOTE.")
    ] = None,
    store: Annotated[
        Path | None, typer.Option(metavar="DIR", help="The store to put it in, or a pipeline file. By default ./build.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Fetch a version from a bucket or a folder, and check every byte. Only media that the store lacks is fetched."""
    from prep.api import sync

    done = sync.pull(remote, version, store=store)
    _print(done, "Pulled", "fetched", f"Load it in Python with prep.load({done.path!r})", as_json)


def _print(done: "Transfer", verb: str, moved: str, advice: str, as_json: bool) -> None:
    print_notes(done.notes)
    if as_json:
        print_json(asdict(done))
        return
    work = f"{done.packs:,} pack(s) and {done.files - done.packs:,} other file(s), {megabytes(done.bytes)}"
    state = verb if done.new or done.files else "Up to date:"
    print(printable(f"{state} {done.name}@{done.version} ({moved} {work if done.files else 'nothing'})"))
    print(printable(advice))
