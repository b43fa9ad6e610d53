"""`prep init`."""

import os
import shlex
from pathlib import Path
from typing import Annotated

import typer

from prep.arrow_start import start_arrow_without_pandas
from prep.cli.common import DEFAULT_PIPELINE
from prep.cli.terminal import print_notes, printable
from prep.errors import PrepError


def init(
    path: Annotated[str, typer.Argument(metavar="PATH", help="A corpus's folder, a manifest, or a Hub name.")],
    out: Annotated[Path, typer.Option(metavar="FILE", help="A file or a folder; - prints it.")] = Path(
        DEFAULT_PIPELINE
    ),
    force: Annotated[bool, typer.Option("--force", help="Replace FILE if it exists.")] = False,
) -> None:
    """Look at a corpus and write a pipeline for it."""
    if not path.strip():
        raise PrepError("PATH is empty. Name a corpus's folder or a manifest.")
    printed = str(out) == "-"
    if not printed and (out.is_dir() or not (out.suffix or out.exists())):
        out /= DEFAULT_PIPELINE
    if not printed and out.exists() and not force:
        raise PrepError(f"{out} exists. Choose another file with --out, or replace it with --force.")
    start_arrow_without_pandas()
    from prep.config.template import SCHEMA_FILE, pipeline_text
    from prep.sources.survey import survey_corpus

    survey = survey_corpus(path)
    # Two corpora may both be a train.csv, and pipelines of one name would take each other's latest version.
    name = Path(os.path.abspath(path)).name.partition(".")[0] if printed or out.name == DEFAULT_PIPELINE else None
    text = pipeline_text(survey, name, Path(os.path.abspath(out)).parent)
    print_notes(dict.fromkeys(survey.warnings), "Warning")
    if printed:
        # With no schema beside it, the first line would only puzzle an editor.
        print(text.partition("\n")[2], end="")
        return
    from prep.schema import schema_text

    out.parent.mkdir(parents=True, exist_ok=True)
    out.write_text(text, encoding="utf-8")
    out.with_name(SCHEMA_FILE).write_text(schema_text())
    print(printable(f"Wrote {out} with the split(s) {', '.join(survey.splits)}, and {SCHEMA_FILE} for editors."))
    print(printable(f"Build it with: prep run {shlex.quote(str(out))}"))
