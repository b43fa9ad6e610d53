"""The base of everything that a pipeline file configures."""

import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any, get_args

from pydantic import AfterValidator, BaseModel, ConfigDict, ValidationInfo

from prep.core.errors import BadAddress
from prep.core.file_names import require_utf8


class Settings(BaseModel):
    """A pydantic model that is frozen and strict about names, so that a typo is an error and never a silent default."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)

    @classmethod
    def __pydantic_init_subclass__(cls, **options: Any) -> None:
        # A default path starts from the pipeline too, and pydantic leaves defaults as they are unless told.
        for field in cls.model_fields.values():
            if field.default is not None and _has_path([field.annotation, *field.metadata]):
                field.validate_default = True


def _has_path(types: Iterable[Any]) -> bool:
    return any(each is _BESIDE_PIPELINE or _has_path(get_args(each)) for each in types)


def as_list(value: Any) -> Any:
    """Wrap a single value in a list."""
    return value if isinstance(value, list | tuple) else [value]


def as_pair(value: Any) -> Any:
    """Take one number for both a height and a width."""
    return (value, value) if isinstance(value, int) else value


def in_lower_case(value: Any) -> Any:
    return value.lower() if isinstance(value, str) else value


def pipeline_folder(info: ValidationInfo) -> Path:
    """The folder of the pipeline file being read, or the working directory outside one."""
    return (info.context or {}).get("folder") or Path.cwd()


def user_cache() -> Path:
    """The folder for what belongs to no store. Anything there may be deleted between runs."""
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")) / "prep"


def on_this_machine(path: Path) -> Path:
    """Check that a path from the command line or a caller is one that prep can work in, and return it."""
    require_utf8(path.absolute())
    return _not_an_address(path)


def _not_an_address(path: Path) -> Path:
    """Refuse s3://bucket, which `Path` takes for a folder called `s3:` that would then be made."""
    if len(path.parts) > 1 and re.fullmatch(r"[A-Za-z][A-Za-z0-9]+:", path.parts[0]):
        raise BadAddress(
            f"{path.parts[0]}// cannot stand here, where a path on this machine is needed. "
            "Sources and exports may lie in a bucket, and `prep push` and `prep pull` move versions."
        )
    return path


def local_path(written: str | os.PathLike[str], folder: Path | None = None) -> Path:
    """Make a path absolute, from a folder or else the working directory, with `~` expanded."""
    path = os.path.abspath(os.path.join(folder or "", os.path.expanduser(written)))
    require_utf8(path)
    return Path(path)


def _beside_pipeline(path: Path, info: ValidationInfo) -> Path:
    return local_path(_not_an_address(path), pipeline_folder(info))


_BESIDE_PIPELINE = AfterValidator(_beside_pipeline)
PipelinePath = Annotated[Path, _BESIDE_PIPELINE]
"""A path that is relative to the pipeline file, or to the working directory if there is none, made absolute."""


def is_hub_name(name: str, folder: Path) -> bool:
    """Whether a name is one on the Hugging Face Hub. What looks like a path from `folder` is never looked up there."""
    return (
        bool(re.fullmatch(r"\w[\w.-]*(/\w[\w.-]*)?", name))
        and not name.lower().endswith((".model", ".spm", ".json", ".txt", ".vocab"))
        and not os.path.exists(folder / name.split("/")[0])
    )


def path_or_hub_name(value: Any, info: ValidationInfo) -> Any:
    """Validate an option that names a model or tokenizer: a Hub name stays, and a path is made absolute."""
    folder = pipeline_folder(info)
    if not isinstance(value, str | os.PathLike) or (isinstance(value, str) and is_hub_name(value, folder)):
        return value
    return str(local_path(value, folder))
