"""What `prep train` was asked for: its settings, and a pipeline to build or a version that exists."""

import os
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from prep.config.any_version import is_in_bucket, open_version
from prep.config.document import Document
from prep.config.locate import DEFAULT_STORE, Place, model_home
from prep.config.pipeline import FolderName, Pipeline, PipelineSettings, load_pipeline
from prep.core import columns
from prep.core.errors import PrepError, suggest
from prep.core.settings import PipelinePath, Settings, in_lower_case, local_path
from prep.store.versions import Version
from prep.train.settings import TrainSettings

_FOR_BUILDING = PipelineSettings.model_fields.keys() - {"name", "output", "train"}


class _TopLevel(Settings):
    """Of a file that trains on a version, and so needs no `splits`."""

    name: FolderName | None = None
    output: PipelinePath = DEFAULT_STORE
    train: dict[str, Any] = {}  # noqa: RUF012 (pydantic copies it)


@dataclass(frozen=True)
class Job:
    settings: TrainSettings
    document: Document
    data: Pipeline | Version
    store: Path
    model_home: Path
    """Where the run goes unless `train:` has an `output`."""

    @property
    def version(self) -> Version:
        """Of a job that builds nothing."""
        assert isinstance(self.data, Version)
        return self.data


def read_job(pipeline: Place, version: Place | None, overrides: Mapping[str, Any], store: Path | None) -> Job:
    """Read and check what to train on, and how. `store` replaces the file's own."""
    is_address = is_in_bucket(pipeline)
    if is_address and version is not None:
        raise PrepError(f"Both {pipeline} and --version name a version. With --version, give a file that has `train:`.")
    document = Document({"train": {}} if is_address else Path(pipeline), overrides, PipelineSettings.model_fields)
    if is_address or version is not None or _names_version(document):
        return _on_version(document, pipeline if is_address else version, overrides, store)
    loaded = load_pipeline(Path(pipeline), overrides, store)
    settings = loaded.document.validate(TrainSettings, _with_whispers_model(loaded), ("train",))
    written = {column for entry in loaded.entries for part in entry.step.parts() for column in part.writes()}
    _check_data(document, settings, written, loaded.settings.splits)
    store = store or loaded.settings.output
    return Job(settings, document, loaded, store, model_home(store, loaded.settings.name, Path(pipeline)))


def _with_whispers_model(pipeline: Pipeline) -> dict[str, Any]:
    """The `train:` section. With no `model`, Whisper starts from the one whose vocabulary the labels are in."""
    section = pipeline.settings.train
    if in_lower_case(section.get("objective")) != "whisper" or section.get("model"):
        return section
    vocabs = [getattr(entry.step, "vocab", None) for entry in pipeline.entries if entry.name == "tokenize"]
    return section | {"model": vocabs[-1]} if vocabs else section


def _names_version(document: Document) -> bool:
    return isinstance(section := document.data.get("train"), dict) and section.get("version") is not None


def job_on_version(named: Place, store: Place | None) -> Job | None:
    """Read the job of a file with `version:` under `train:`. None for any other name of a version."""
    if is_in_bucket(named, store) or not (path := Path(named).expanduser()).is_file():
        return None
    if not _names_version(document := Document(path, {}, PipelineSettings.model_fields)):
        return None
    return _on_version(document, None, {}, None if store is None else local_path(os.fspath(store), Path.cwd()))


def _on_version(document: Document, named: Place | None, overrides: Mapping[str, Any], store: Path | None) -> Job:
    for key in overrides:
        if key.partition(".")[0] not in _TopLevel.model_fields:
            raise PrepError(f"--set {key}: the version is built already, so only `train:` can be changed.")
    given = {key: value for key, value in document.data.items() if key not in _FOR_BUILDING and value is not None}
    top = document.validate(_TopLevel, given)
    settings, store = document.validate(TrainSettings, top.train, ("train",)), store or top.output
    if named is None:
        named = str(settings.version)
        # NAME@ID lies in the store, and a path starts from the file.
        if not is_in_bucket(named) and (os.sep in named or (document.folder / named.partition("@")[0]).exists()):
            named = local_path(named, document.folder)
    version = open_version(named, store, settings.cache_size)
    written = {name for split in version.splits for name in version.rows(split).column_names}
    _check_data(document, settings, written, version.splits)
    return Job(settings, document, version, store, model_home(store, top.name or version.name))


def _check_data(document: Document, settings: TrainSettings, written: Collection[str], splits: Collection[str]) -> None:
    """Raise if the data lacks a column or split that the settings need."""
    needs = {
        columns.AUDIO: settings.uses_audio,
        columns.VIDEO: settings.objective == "audio_visual" and settings.video.modality != "audio",
        columns.LABELS: settings.objective != "hubert",
    }
    for column, is_needed in needs.items():
        if is_needed and column not in written:
            stage = columns.WRITTEN_BY[column]
            if column == columns.LABELS and settings.objective == "whisper":
                stage = f"`tokenize: {{vocab: {settings.model}, timestamps: true}}`"
            raise document.error(["train", "objective"], f"{settings.objective} needs the stage {stage}.")
    named = {"splits": settings.splits, "eval_split": {settings.eval_split} - {"auto", None}}
    for key, wanted in named.items():
        for split in map(str, wanted):
            if split not in splits:
                raise document.error(["train", key], f"there is no split '{split}'. {suggest(split, splits)}")
