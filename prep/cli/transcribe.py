"""`prep transcribe`."""

import json
import os
import sys
from contextlib import redirect_stdout
from itertools import groupby
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated, Any, Literal

import typer

from prep.cli.common import DEFAULT_PIPELINE, AsJson, Workers
from prep.cli.terminal import print_json, print_notes, printable
from prep.core.errors import AllRejected, PrepError

_NO_WORDS = {"no_segments", "empty_text"}


def transcribe(
    paths: Annotated[list[str], typer.Argument(metavar="PATH...", help="Audio or video files, or their folders.")],
    model: Annotated[
        str | None, typer.Option(metavar="M", help="A model's folder or Hugging Face name. By default prep train's.")
    ] = None,
    language: Annotated[
        str | None, typer.Option(metavar="CODE", help="What is spoken. By default Whisper detects it.")
    ] = None,
    device: Literal["cpu", "cuda"] = "cpu",
    workers: Workers = None,
    as_json: AsJson = False,
) -> None:
    """Print what a model hears in recordings of any length."""
    from prep.api.running import run
    from prep.store.versions import Version

    options = {"model": model or _trained_model(), "language": language, "device": device, "fill_text": True}
    pipeline = {
        "name": "transcribe",
        "max_unreadable": 1,
        "splits": {"train": [{"path": path, "columns": {"text": None}, "timed_text": False} for path in paths]},
        "stages": [{"segment": {"min_seconds": 0}}, "load_audio", {"transcribe": options}],
    }
    with TemporaryDirectory() as store, redirect_stdout(sys.stderr):
        try:
            result = run(pipeline, output=store, workers=workers)
        except AllRejected as error:
            # A build's words, of splits and publishing, would only puzzle here.
            if error.reasons <= _NO_WORDS:
                raise PrepError(f"Found no speech in {', '.join(paths)}.") from None
            raise
        rows = Version.open(result.path).rows("train").to_pylist()
        rejected = [json.loads(line) for line in (result.path / "rejected.jsonl").read_bytes().splitlines()]
    segments = [
        {"recording": row["recording"], "start": row["offset"], "end": round(row["offset"] + row["duration"], 3)}
        | {name: row.get(name) for name in ("text", "lang", "confidence")}
        for row in rows
    ]
    print_json({"model": options["model"], "segments": segments}) if as_json else _print_segments(segments)
    print_notes((f"{row['id']} has no text: {row['detail']}" for row in rejected), "Warning")
    if any(row["reason"] not in _NO_WORDS for row in rejected):
        raise typer.Exit(1)


def _trained_model() -> str:
    from prep.config.locate import find_model, find_version

    if not os.path.isfile(DEFAULT_PIPELINE):
        raise PrepError(
            f"There is no {DEFAULT_PIPELINE} here whose model to use. Name one, as in --model openai/whisper-small."
        )
    return str(find_model(Path(DEFAULT_PIPELINE), find_version(DEFAULT_PIPELINE)))


def _print_segments(segments: list[dict[str, Any]]) -> None:
    for recording, own in groupby(segments, key=lambda segment: segment["recording"]):
        print(printable(recording))
        for segment in own:
            print(printable(f"{segment['start']:9.2f} {segment['end']:8.2f}  {segment['text']}"))
