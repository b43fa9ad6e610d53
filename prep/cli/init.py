"""`prep init`."""

import os
import shlex
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Literal

import typer

from prep.cli.common import DEFAULT_PIPELINE
from prep.cli.terminal import print_notes, printable
from prep.core.errors import PrepError


def init(
    path: Annotated[str, typer.Argument(metavar="PATH", help="A corpus's folder, a manifest, or a Hub name.")],
    out: Annotated[Path, typer.Option(metavar="FILE", help="A file or a folder; - prints it.")] = Path(
        DEFAULT_PIPELINE
    ),
    force: Annotated[
        bool, typer.Option("--force", help="Replace a pipeline file, which is kept as FILE.old1.")
    ] = False,
    subset: Annotated[
        str | None, typer.Option("--subset", "--config", metavar="NAME", help="The config of a Hub dataset to take.")
    ] = None,
    revision: Annotated[str | None, typer.Option(metavar="REF", help="A Hub dataset's branch, tag or commit.")] = None,
    objective: Annotated[
        Literal["ctc", "whisper", "tts"] | None,
        typer.Option(help="What the data is to train. By default ctc, unless --model is named like a Whisper."),
    ] = None,
    model: Annotated[
        str | None, typer.Option(metavar="M", help="The model to fine-tune, such as openai/whisper-tiny.")
    ] = None,
) -> None:
    """Look at a corpus and write a pipeline for it."""
    if not path.strip():
        raise PrepError("PATH is empty. Name a corpus's folder or a manifest.")
    if model and objective == "tts":
        raise PrepError("prep trains no TTS model, so --model does not go with --objective tts.")
    printed = str(out) == "-"
    out = out.expanduser()
    if not printed and (out.is_dir() or not (out.suffix or out.exists())):
        out /= DEFAULT_PIPELINE
    if not printed:
        _check_replaceable(out, path, force)
    from prep.config.init.template import SCHEMA_FILE, pipeline_text
    from prep.sources.discovery.survey import survey_corpus

    survey = survey_corpus(path, subset, revision)
    # The corpus says more than the name `pipeline` would.
    name = Path(os.path.abspath(path)).name.partition(".")[0] if printed or out.name == DEFAULT_PIPELINE else None
    goal = objective or ("whisper" if "whisper" in (model or "").lower() else "ctc")
    text = pipeline_text(survey, name, Path(os.path.abspath(out)).parent, goal, model)
    print_notes(dict.fromkeys(survey.warnings), "Warning")
    if printed:
        # With no schema beside it, the first line would only puzzle an editor.
        print(text.partition("\n")[2], end="")
        return
    from prep.cli.schema import schema_text
    from prep.guard.files import OutputFile
    from prep.guard.pipelines import write_pipeline, write_schema
    from prep.guard.readers import places_in

    sources = {f"the source {place}": place for place in places_in(survey.splits)}
    if aside := write_pipeline(OutputFile(out, "init", reads=sources), text):
        print_notes([f"The earlier {out.name} is now {aside}."])
    has_schema = write_schema(schema := out.with_name(SCHEMA_FILE), schema_text())
    if not has_schema:
        print_notes([f"{schema} is not prep's schema, so it is left alone. Editors will not check the pipeline."])
    for_editors = f", and {SCHEMA_FILE} for editors" if has_schema else ""
    print(printable(f"Wrote {out} with the split(s) {', '.join(survey.splits)}{for_editors}."))
    if not (objective or model) and "\ntrain:" in text and "objective:" not in text:
        print("It trains a CTC model. For Whisper, add --objective whisper --force.")
    print(printable(f"Build it with: prep run {shlex.quote(str(out))}"))
    if objective == "tts":
        print(printable(f"For LJSpeech's layout, then: prep export {shlex.quote(str(out))} tts --format ljspeech"))


def _check_replaceable(out: Path, corpus: str, force: bool) -> None:
    """Even --force replaces nothing but a pipeline file."""
    from prep.config.init.template import SCHEMA_FILE
    from prep.config.recognition import is_pipeline
    from prep.guard.files import OutputFile

    if out.name == SCHEMA_FILE:
        raise PrepError(f"{SCHEMA_FILE} is the schema's name. Choose another file with --out.")
    OutputFile(out, "init", reads={"PATH": corpus}).check_place()
    if not out.is_file():
        return
    # A pipeline file with a mistake in it does not parse, and is the one that most needs replacing.
    is_other = False
    with suppress(PrepError):
        is_other = bool(out.stat().st_size) and out.name != DEFAULT_PIPELINE and not is_pipeline(out)
    if is_other:
        raise PrepError(f"{out} exists and is not a pipeline file, so it is left alone. Choose another with --out.")
    if not force:
        raise PrepError(f"{out} exists. Choose another file with --out, or replace it with --force.")
