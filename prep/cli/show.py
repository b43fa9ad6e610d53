"""`prep show`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from prep.cli.common import AsJson, FirstVersion, Store
from prep.cli.terminal import print_json, printable


def show(
    version: FirstVersion,
    row_id: Annotated[str, typer.Argument(metavar="ID", help="The row's id.")],
    out: Annotated[
        Path | None,
        typer.Option(
            "--out", "-o", metavar="FILE", help="An image (.png, .jpg) or a clip (.mp4, .wav). By default ID.png."
        ),
    ] = None,
    clip: Annotated[bool, typer.Option("--clip", help="Write a playable clip, ID.mp4 or ID.wav.")] = False,
    split: Annotated[str | None, typer.Option(metavar="NAME", help="The row's split, if several have the id.")] = None,
    store: Store = None,
    as_json: AsJson = False,
) -> None:
    """Print one row, and write an image of its frames over its waveform, or a playable clip."""
    from prep.config.locate import find_version
    from prep.config.reads import pipeline_reads
    from prep.report.show.rows import find_row, printable_values, write_preview

    found = find_version(version, store)
    row = find_row(found, row_id, split)
    path = write_preview(found, row, out, clip, pipeline_reads(version))
    values = printable_values(row)
    if as_json:
        print_json({"row": values, "path": path})
        return
    width = max(map(len, values))
    for name, value in values.items():
        if value is not None:
            print(printable(f"{name:{width}}  {_as_text(value)}"))
    if path:
        print(f"\nWrote {printable(str(path))}")


def _as_text(value: Any) -> str:
    if isinstance(value, dict) and "shape" in value and "encoding" in value:
        return f"{value['encoding']}, {' x '.join(map(str, value['shape']))}"
    text = f"{value:.6g}" if isinstance(value, float) else str(value)
    return text if isinstance(value, str) or len(text) <= 400 else f"{text[:400]}..."
