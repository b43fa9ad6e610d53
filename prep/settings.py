"""The base of everything that a pipeline file configures."""

import os
from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, BaseModel, ConfigDict, ValidationInfo


class Settings(BaseModel):
    """Frozen and strict about names, so that a typo is an error and never a silent default."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)


def pipeline_folder(info: ValidationInfo) -> Path:
    """The folder of the pipeline file being read, or the working directory outside one."""
    return (info.context or {}).get("folder") or Path.cwd()


def _beside_pipeline(path: Path, info: ValidationInfo) -> Path:
    return Path(os.path.abspath(pipeline_folder(info) / path.expanduser()))


PipelinePath = Annotated[Path, AfterValidator(_beside_pipeline)]
"""A path as written in a pipeline file, made absolute."""
