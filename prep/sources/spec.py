"""What a pipeline file may say about one source."""

import os
import re
from collections.abc import Collection, Iterator, Mapping
from typing import TYPE_CHECKING, Annotated, Any, Literal, Protocol, Self

from pydantic import (
    BeforeValidator,
    ConfigDict,
    Field,
    PositiveInt,
    PrivateAttr,
    ValidationError,
    ValidationInfo,
    field_validator,
    model_validator,
)

from prep.core.addresses import without_secrets
from prep.core.errors import suggest
from prep.core.redaction import redacted
from prep.core.settings import Settings, as_list, pipeline_folder
from prep.io.paths import AnyPath, PipelinePlace, Url, absolute
from prep.sources.formats import FORMATS, SYNONYMS
from prep.sources.roles import USUAL_KEYS, USUAL_NAMES, name_key
from prep.sources.splitting.names import split_in

if TYPE_CHECKING:
    from prep.sources.records import Records

HUB = "hf://datasets/"
_USUAL_FOLDERS = ("data", "dataset", "datasets", "corpus", "corpora", "manifests", "audio", "dump", "downloads")


def refuse_unknown(given: Mapping[Any, Any], valid: Collection[str], noun: str) -> None:
    """Raise a validation error that is located at the first unknown key."""
    for key in given:
        if key not in valid:
            cause = ValueError(f"unknown {noun} '{key}'. {suggest(str(key), valid)}")
            raise ValidationError.from_exception_data(
                noun, [{"type": "value_error", "loc": (str(key),), "input": key, "ctx": {"error": cause}}]
            )


def _as_label_sets(value: Any) -> Any:
    return {"units": value} if isinstance(value, str | os.PathLike | Url) else value


def _is_hub_name(written: str, folder: AnyPath) -> bool:
    """Whether a path is a Hub dataset's `owner/name`, and unlikely to be a typo for something on disk."""
    parts = re.fullmatch(r"([\w-]+)/([\w-]+(?:\.[0-9]+)*)", written)
    return bool(parts and not (parts[1] in _USUAL_FOLDERS or split_in(parts[2]) or (folder / parts[1]).exists()))


class Reader(Protocol):
    """Gives the rows of a source that is no manifest: a table in memory, or a version."""

    @property
    def format(self) -> str:
        """Its name in version.json."""

    def read(self, path: AnyPath, source: "Source") -> Iterator["Records"]: ...


class Source(Settings):
    """One manifest, folder or glob of them."""

    model_config = ConfigDict(hide_input_in_errors=True)

    path: str = Field(description="A manifest, folder or glob, an address such as s3://, a Hub dataset, or a version.")
    format: str | None = Field(None, description="By default it is told from the path and its content.")
    root: PipelinePlace | None = Field(None, description="The base of relative media paths.")
    columns: dict[str, str | None] = Field(
        default_factory=dict,
        description="The manifest's column for each role. Null leaves the role empty, whatever the columns are called.",
    )
    where: dict[str, Any] = Field(
        default_factory=dict,
        description="Only rows with this value, or one of these values, in each of these columns belong to the source.",
    )
    tags: dict[str, Any] = Field(default_factory=dict, description="Values that every row takes.")
    speaker_prefix: str | None = Field(
        None, description="Put before each speaker's name, to tell them from another corpus's speakers of that name."
    )
    weight: float | None = Field(
        None, ge=0, le=1e100, description="How often training draws a row from it, beside the other sources."
    )
    swap_prefix: dict[str, PipelinePlace] = Field(
        default_factory=dict,
        description="Beginnings of media paths as the manifest has them, and the folders where they lie now.",
    )
    encoding: str | None = Field(None, description="Of text that is not UTF-8 and has no byte-order mark.")
    delimiter: str | None = Field(
        None,
        min_length=1,
        max_length=1,
        pattern=r"^[\t !#-~]$",
        description="Between the cells of a table. By default it is told from the file.",
    )
    decimal: Literal[".", ","] | None = Field(
        None, description="The decimal mark. By default it is told from the file."
    )
    quoting: bool | None = Field(
        None, description="Whether cells are quoted as in CSV. By default it is told from the file."
    )
    header: tuple[str, ...] | None = Field(
        None, min_length=1, description="The column names of a table that has no header row."
    )
    sheet: str | None = Field(None, description="The sheet to read, in a workbook that has several manifests.")
    sample_rate: PositiveInt | None = Field(None, description="Turns counts of samples into seconds.")
    time_unit: Literal["s", "cs", "ms", "us", "samples"] | None = Field(
        None, description="Of offsets, ends and durations whose column's name gives none. Samples need `sample_rate`."
    )
    allow_commands: bool = Field(False, description="Whether shell commands in the manifest may run.")
    tars: Annotated[tuple[PipelinePlace, ...], BeforeValidator(as_list)] = Field(
        (), description="The archives of a NeMo tarred set."
    )
    recordings: PipelinePlace | None = Field(
        None, description="The Lhotse recordings that a file of supervisions refers to."
    )
    units: Annotated[dict[str, PipelinePlace], BeforeValidator(_as_label_sets)] = Field(
        default_factory=dict,
        description="For a fairseq tsv: each column of frame labels, with its .km file or the folder that holds it.",
    )
    timed_text: bool | str | None = Field(
        None,
        description="The ending of the timed text to read, such as `en.vtt`. True takes any, and false none.",
    )
    tiers: Annotated[tuple[str, ...], BeforeValidator(as_list)] = Field(
        (), description="The tiers of TextGrids to read. By default their names decide."
    )
    overlap: Literal["reject", "merge"] = Field(
        "reject", description="Timed text of people who speak at once is rejected, or merged into one row."
    )
    split: str | None = Field(None, description="The split to take from a path that holds several.")
    subset: str | None = Field(None, description="The config of a Hub dataset, also of one that was downloaded.")
    revision: str | None = Field(None, description="A Hub dataset's branch, tag or commit.")

    _reader: Reader | None = PrivateAttr(None)

    @property
    def reader(self) -> Reader | None:
        """What reads it in place of a format."""
        return self._reader

    def read_by(self, reader: Reader, **changes: Any) -> Self:
        """A copy that `reader` reads, with some options changed."""
        copy = self.model_copy(update=changes)
        copy._reader = reader
        return copy

    @model_validator(mode="before")
    @classmethod
    def _from_path(cls, value: Any) -> Any:
        if isinstance(value, str | os.PathLike | Url):
            return {"path": value}
        if isinstance(value, Mapping):
            refuse_unknown(value, cls.model_fields, "source option")
            if not value.get("format") and value.get("tars"):
                return {**value, "format": "nemo_tarred"}
            if value.get("units"):
                if value.get("format") not in (None, "fairseq"):
                    raise ValueError("`units` names the label files of a fairseq tsv")
                return {**value, "format": "fairseq"}
        elif not isinstance(value, cls):
            raise ValueError("a source is a path, or a mapping with `path:`")
        return value

    @field_validator("sheet", mode="before")
    @classmethod
    def _sheet_as_text(cls, name: Any) -> Any:
        return str(name) if isinstance(name, int) else name

    @field_validator("path", mode="before")
    @classmethod
    def _locate(cls, value: Any, info: ValidationInfo) -> str:
        if not isinstance(value, str | os.PathLike | Url) or not str(value).strip():
            raise ValueError("expected the path of a manifest or a folder")
        # What `prep.run` returned is a path too, but does not print as one.
        written, folder = str(value) if isinstance(value, Url) else os.fspath(value), pipeline_folder(info)
        if written.startswith("hf://"):
            if redacted(written) != written:
                raise ValueError("this address has credentials. Take them out, and set HF_TOKEN")
            return HUB + written.removeprefix("hf://").removeprefix("datasets/")
        if isinstance(value, str) and _is_hub_name(written, folder):
            return HUB + written
        return str(absolute(written, folder))

    @field_validator("tags", "where", "swap_prefix")
    @classmethod
    def _no_credentials(cls, settings: dict[str, Any]) -> dict[str, Any]:
        if without_secrets(written := repr(settings)) != written:
            raise ValueError("an address here has credentials, which would end up in versions. Take them out")
        return settings

    @field_validator("format")
    @classmethod
    def _known_format(cls, name: str | None) -> str | None:
        if name is None:
            return None
        if name in FORMATS:
            if name not in FORMATS.built_in and (fault := FORMATS.fault(name)):
                raise ValueError(fault)
            return name
        if name in SYNONYMS:
            return SYNONYMS[name]
        raise ValueError(f"unknown format '{name}'. {suggest(name, FORMATS.names())}")

    @field_validator("columns")
    @classmethod
    def _known_roles(cls, columns: dict[str, str | None]) -> dict[str, str | None]:
        refuse_unknown(columns, USUAL_NAMES, "column role")
        return columns

    @field_validator("units")
    @classmethod
    def _free_columns(cls, units: dict[str, Any]) -> dict[str, Any]:
        for name in units:
            if not name.isidentifier() or name.startswith("_") or name_key(name) in USUAL_KEYS:
                raise ValueError(f"'{name}' cannot hold units. Choose another name of letters, digits and '_'")
        return units

    @field_validator("encoding")
    @classmethod
    def _known_encoding(cls, name: str | None) -> str | None:
        try:
            "".encode(name or "utf-8")
        except LookupError:
            raise ValueError(f"unknown encoding '{name}'. Usual ones are cp1252, gb18030 and big5.") from None
        return name
