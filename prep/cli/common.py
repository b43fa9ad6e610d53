"""What several commands share."""

from pathlib import Path
from typing import Annotated, Any

import typer

from prep.errors import PrepError

DEFAULT_PIPELINE = "pipeline.yaml"
"""What `prep init` writes, and other commands read, unless told otherwise."""

AsJson = Annotated[bool, typer.Option("--json", help="Print the result as one JSON object.")]
Output = Annotated[Path | None, typer.Option(metavar="DIR", help="The store, in place of the pipeline's.")]
PipelineFile = Annotated[Path, typer.Argument(metavar="PIPELINE", help="The pipeline file.")]
Workers = Annotated[int | None, typer.Option(min=0, help="Processes to use. By default, one for each CPU.")]
VersionName = Annotated[
    str, typer.Argument(metavar="VERSION", help="A version's folder, a pipeline file (its latest), or NAME@ID.")
]
Store = Annotated[Path | None, typer.Option(metavar="DIR", help="The store that holds NAME@ID. By default ./build.")]
StoreOrPipeline = Annotated[
    Path | None,
    typer.Argument(metavar="[STORE|PIPELINE]", help="A store, or a pipeline's file or name. By default ./build."),
]
Overrides = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Change a setting, as in load_audio.sample_rate=8000."),
]


def parse_overrides(settings: list[str] | None) -> dict[str, Any]:
    from prep.yaml_files import parse_yaml, plain

    overrides = {}
    for setting in settings or ():
        key, equals, value = setting.partition("=")
        if not key or not equals:
            raise PrepError(f"--set {setting}: write KEY=VALUE, as in load_audio.sample_rate=8000.")
        overrides[key.strip()] = plain(parse_yaml(value, f"--set {key}"))
    return overrides
