"""`prep train`."""

import sys
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated

import typer

from prep.cli.common import DEFAULT_PIPELINE, AsJson, Output, Overrides, Workers, parse_overrides
from prep.cli.eval import describe_scores
from prep.cli.terminal import print_json, printable
from prep.core.errors import PrepError
from prep.report.wording import plural

if TYPE_CHECKING:
    from prep.train.training import Trained


def train(
    pipeline: Annotated[
        str, typer.Argument(metavar="PIPELINE", help="The pipeline file, or a version in a bucket.")
    ] = DEFAULT_PIPELINE,
    version: Annotated[
        str | None,
        typer.Option(
            "--version", metavar="VERSION", help="Train on this one, which may be in a bucket. Builds nothing."
        ),
    ] = None,
    output: Output = None,
    workers: Workers = None,
    overrides: Overrides = None,
    stop_at: Annotated[int | None, typer.Option(metavar="STEP", min=1, help="Save and stop after this step.")] = None,
    restart: Annotated[bool, typer.Option("--restart", help="Move an earlier run aside, and start anew.")] = False,
    as_json: AsJson = False,
) -> None:
    """Build or reuse a version and train on it. Running again resumes."""
    from contextlib import redirect_stdout

    from prep.config.pipeline import PipelineSettings
    from prep.train import training
    from prep.train.settings import TrainSettings
    from prep.train.trainer.distributed import is_first_process

    changes = parse_overrides(overrides)
    for key in changes:
        if key.partition(".")[0] in TrainSettings.model_fields.keys() - PipelineSettings.model_fields.keys():
            raise PrepError(f"--set {key}: that is an option of `train:`. Write train.{key}.")
    with redirect_stdout(sys.stderr):
        result = training.train(
            pipeline,
            version=version,
            output=output,
            workers=workers,
            overrides=changes,
            stop_at=stop_at,
            restart=restart,
        )
    if (distributed := sys.modules.get("torch.distributed")) and distributed.is_initialized():
        distributed.destroy_process_group()
    if is_first_process():
        print_json(asdict(result)) if as_json else _print_summary(result)
    if result.interrupted:
        # So that `prep train ... && prep eval ...` goes no further.
        raise typer.Exit(130)


def _print_summary(result: "Trained") -> None:
    folder, steps = printable(str(result.path)), f"{plural(result.steps, 'step')} on {result.name}@{result.version}"
    if not result.steps:
        print(f"The job for {result.name}@{result.version} is in {folder}")
        return
    if not result.finished:
        print(f"Stopped after {steps}. Run the same command to go on.\nThe run is in {folder}")
        return
    loss = "" if result.loss is None else f", with a last loss of {result.loss:.4f}"
    print(f"{'Trained for' if result.new else 'Up to date:'} {steps}{loss}.")
    if result.eval:
        print(describe_scores(result.eval))
    print(f"The model is in {folder}")
