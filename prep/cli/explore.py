"""`prep explore`."""

from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer

from prep.cli.common import DEFAULT_PIPELINE, FirstVersion, Store
from prep.cli.terminal import printable


def explore(
    version: FirstVersion = DEFAULT_PIPELINE,
    port: Annotated[int, typer.Option(metavar="N", min=0, max=65535, help="By default any free one.")] = 0,
    corrections: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Where decisions go. By default the pipeline's, or corrections.jsonl."),
    ] = None,
    results: Annotated[
        Path | None, typer.Option("--eval", metavar="FILE", help="Open the rows of `prep eval --out`, worst first.")
    ] = None,
    split: Annotated[
        str | None, typer.Option(metavar="NAME", help="The split that --eval scored, if several have its ids.")
    ] = None,
    store: Store = None,
) -> None:
    """Search, play and correct a version's rows in a browser."""
    from prep.config.locate import find_version, pipeline_in
    from prep.report.explore.app import create_app
    from prep.report.explore.decisions import Decisions
    from prep.report.explore.serving import listen
    from prep.report.explore.table import RowTable

    if results is None and version.endswith(".jsonl"):
        version, results = DEFAULT_PIPELINE, Path(version)
    found = find_version(version, store)
    decisions = Decisions(found, pipeline_in(version), corrections)
    server, address = listen(lambda token: create_app(RowTable(found, results, split), decisions, token), port)
    print(f"Exploring {printable(found.name)}@{found.id} at {address}")
    print(f"Decisions go to {printable(str(decisions.path))}. Press Ctrl-C to stop.", flush=True)
    with suppress(KeyboardInterrupt), decisions.watching():
        server.run()
