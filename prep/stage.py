"""The contracts of a pipeline's steps: a `Stage` works on the table, an `Extractor` on one row's media."""

from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, ClassVar, Literal, Self

import numpy as np
import pyarrow as pa
from pydantic import Field

from prep import columns
from prep.errors import Unreadable
from prep.media.files import MediaFile
from prep.media.spans import Span
from prep.own_code import bytecode_digest, file_digests, source_digest
from prep.settings import Settings


@dataclass(frozen=True)
class Rejection:
    """Rows that a stage wants dropped. A row that several rejections name takes the first."""

    mask: Any
    """One boolean per row, from NumPy, Arrow or a list. Null means keep."""
    reason: str
    """A short code, such as `too_long`."""
    detail: str | Callable[[int], str] = ""
    """A sentence, or a function from the row's position in the table to one."""
    unreadable: bool = False
    """Whether these rows count towards the pipeline's `max_unreadable`."""


@dataclass(frozen=True)
class Outcome:
    """What a stage found. The runner applies it; a stage never drops a row itself."""

    columns: Mapping[str, Any] = field(default_factory=dict)
    """Columns to add or replace, with one value per row."""
    rejections: Sequence[Rejection] = ()
    files: Mapping[str, bytes] = field(default_factory=dict)
    """Artefacts by their path in the version. They count towards its id, so they hold no time or location."""
    notes: Sequence[str] = ()
    """Sentences for the run's summary."""


class Step(Settings):
    """An entry under `stages:`. Its fields are its options."""

    needs_final_input: ClassVar[bool] = False
    """Its result describes the columns that it reads, so no later step may rewrite them."""
    needs_final_rows: ClassVar[bool] = False
    """Its result describes the rows as a whole, so it runs last, writes no column, and no filter may follow it."""
    source_digests: ClassVar[Mapping[type, str | None]] = {}
    """For each class outside prep that this one is built from, a hash of its source, if it has any."""

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        # Now, at import: the file may be edited while this process still runs the old code.
        outside = (kind for kind in cls.__mro__ if kind not in Step.__mro__)
        cls.source_digests = {kind: source_digest(kind) for kind in outside if not kind.__module__.startswith("prep.")}

    def reads(self) -> Sequence[str]:
        """Columns that must exist before this step. The order of a pipeline is checked before any work."""
        return ()

    def reads_if_present(self) -> Sequence[str]:
        """Columns that this step can do without, but that must not be written only after it."""
        return ()

    def writes(self) -> Sequence[str]:
        """Columns that this step adds or replaces."""
        return ()

    def parts(self) -> Sequence["Step"]:
        """The steps that carry this one out, for an entry that stands for several."""
        return (self,)

    def harm_from(self, earlier: "Step") -> str | None:
        """What a step that stands before this one would spoil for it, as the end of a sentence."""
        return None

    def adapted(self, rows: pa.Table, earlier: Sequence["Step"]) -> "Step":
        """The step to carry out, given the rows that reach it and the steps that ran before it."""
        return self

    def check(self, rows: pa.Table) -> None:
        """Raise `PrepError` if this step cannot work on the rows as read. It runs before any media is decoded."""


class Stage(Step):
    """Vectorised work on the rows of all splits at once. It is never cached, and so never stale."""

    @abstractmethod
    def run(self, rows: pa.Table) -> Outcome: ...


class Filter(Stage):
    """A stage whose rejections spare evaluation rows, because a score must cover the whole set."""

    apply_to: Literal["training", "all"] = Field("training", description="The splits whose rows it may reject.")

    def harm_from(self, earlier: Step) -> str | None:
        return "would describe rows that are dropped after it" if earlier.needs_final_rows else None


@dataclass(frozen=True)
class Extracted:
    """An extractor's result for one row."""

    payload: np.ndarray | None
    measurements: Mapping[str, Any] = field(default_factory=dict)
    encoding: str | None = None
    """How the payload is stored (see `prep.media.payloads`); by default as its own dtype."""


class Extractor(Step):
    """Costly work on one row at a time. It runs in parallel and is cached per row."""

    version: ClassVar[int]
    """Part of the cache key: raise it whenever the same input gives another result."""
    measurements: ClassVar[Mapping[str, pa.DataType]] = {}
    """The columns that `Extracted.measurements` fills."""

    @cached_property
    def own_code(self) -> tuple[str, ...]:
        """Also part of the key: hashes of a user's code, and of the files that its options name."""
        code = [f"{kind.__module__} {found or bytecode_digest(kind)}" for kind, found in self.source_digests.items()]
        return (*code, *file_digests(self.model_dump(), [*self.reads(), *self.writes()])) if code else ()

    def payload_column(self) -> str | None:
        """The column that refers to `Extracted.payload`, if there is one."""
        return None

    def inputs(self) -> Sequence[str]:
        """Columns whose values the result depends on. Payload columns arrive as arrays."""
        return ()

    def cached_settings(self) -> dict[str, Any]:
        """The options that the result depends on, as JSON values."""
        return self.model_dump(mode="json")

    def conclude(self, rows: pa.Table) -> Outcome:
        """Cheap, uncached work on the measurements of all rows that were extracted."""
        return Outcome()

    def reads(self) -> Sequence[str]:
        return self.inputs()

    def writes(self) -> Sequence[str]:
        return (*filter(None, [self.payload_column()]), *self.measurements)


class RowExtractor(Extractor):
    """An extractor that reads other columns, such as the samples that `load_audio` stored."""

    @abstractmethod
    def extract(self, values: Mapping[str, Any]) -> Extracted:
        """Work on one row's `inputs`, or raise `Unreadable`."""


class FittedExtractor(RowExtractor):
    """An extractor that first learns from some of the training rows. What it learns is cached too."""

    @abstractmethod
    def sample(self, training: pa.Table) -> pa.Table | None:
        """The rows to learn from, or None if it has been given all that it needs."""

    @abstractmethod
    def features(self) -> RowExtractor:
        """Makes the payloads that `fit` gets, one for each row of the sample."""

    @abstractmethod
    def fit(self, payloads: Sequence[np.ndarray]) -> bytes:
        """The same payloads and `cached_settings` must give the same bytes."""

    @abstractmethod
    def fitted(self, learnt: bytes) -> Self:
        """A copy that is ready to extract. Its `cached_settings` must depend on what was learnt."""


@dataclass(frozen=True)
class Request:
    """What one row wants from a file."""

    span: Span
    values: Mapping[str, Any]
    """The row's `inputs`."""


Results = Iterator[tuple[int, Extracted | Unreadable] | None]


class FileExtractor(Extractor):
    """An extractor that decodes source files. It gets all the rows of one file together."""

    media: ClassVar[Literal["audio", "video"]]

    def reads(self) -> Sequence[str]:
        return (columns.AUDIO_FILE if self.media == "audio" else columns.VIDEO_FILE, *self.inputs())

    @abstractmethod
    def extract(self, file: MediaFile, requests: Sequence[Request]) -> Results:
        """Yield each request's position and result, in any order.

        A result must not depend on which other requests came with it. A later result for a position
        replaces an earlier one, and raising `Unreadable`, even after yielding, rejects every row of the file.
        Yielding None lets a few other files catch up, which is faster where each holds little memory.
        """
