"""The contract of an `Extractor`: costly work on a row's media, which runs in workers and is cached."""

from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Self

import numpy as np
import pyarrow as pa

from prep.core import columns
from prep.core.errors import Unreadable
from prep.core.spans import Span
from prep.core.steps import Outcome, Step
from prep.core.user_code import bytecode_digest, file_digests

if TYPE_CHECKING:
    from prep.io.files import MediaFile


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
    def extract(self, file: "MediaFile", requests: Sequence[Request]) -> Results:
        """Yield each request's position and result, in any order.

        A result must not depend on which other requests came with it. A later result for a position
        replaces an earlier one, and raising `Unreadable`, even after yielding, rejects every row of the file.
        Yielding None lets a few other files catch up, which is faster where each holds little memory.
        """
