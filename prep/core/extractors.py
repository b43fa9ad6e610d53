"""The contract of an `Extractor`: costly work on a row's media, which runs in workers and is cached."""

import os
from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Self

import numpy as np
import pyarrow as pa
from pydantic import model_validator

from prep.core import columns
from prep.core.errors import PrepError, Unreadable
from prep.core.spans import Span
from prep.core.steps import Step
from prep.core.user_code import bytecode_digest, file_digests, weights_digests

if TYPE_CHECKING:
    from prep.io.files import MediaFile


@dataclass(frozen=True)
class Extracted:
    """An extractor's result for one row."""

    payload: np.ndarray | None
    measurements: Mapping[str, Any] = field(default_factory=dict)
    encoding: str | None = None
    """How the payload is stored (see `prep.media.payloads`); by default as its own dtype."""
    encoded: bytes | None = None
    """The bytes to store, for an encoding that takes more than the payload's values to make."""


@dataclass(frozen=True)
class Resources:
    """What an extractor needs of a worker. It is no part of the cache key."""

    gpu: bool = False
    """Run in one process for each GPU, which sees that GPU alone, as `cuda`."""
    batch_rows: int = 32
    """The most rows that `extract_batch` gets."""
    batch_elements: int = 1 << 23
    """The most array elements in a batch of several rows, if each is padded to the longest: 9 minutes at 16 kHz."""

    def __post_init__(self) -> None:
        if min(self.batch_rows, self.batch_elements) < 1:
            raise ValueError("batch_rows and batch_elements must be at least 1")


Variation = Literal["batch", "device"]
_IS_WORKERS_COPY, _DRIVERS_VARIABLES = "_is_workers_copy", "_drivers_variables"


def _as_paths(given: Sequence[str | Path] | Path) -> list[Path]:
    return [Path(path) for path in ([given] if isinstance(given, str | Path) else given)]


class Extractor(Step):
    """Costly work on rows. It runs in parallel and is cached per row."""

    version: ClassVar[int]
    """Part of the cache key: raise it whenever the same input gives another result."""
    measurements: ClassVar[Mapping[str, pa.DataType]] = {}
    """The columns that `Extracted.measurements` fills."""
    resources: ClassVar[Resources] = Resources()
    progress_label: ClassVar[str] = ""
    """Follows the stage's name in progress lines, where a stage has several extractors."""
    varies_with: ClassVar[Sequence[Variation] | None] = None
    """What may change the last bits of a row's result: its `batch`, or the `device`. version.json records it.

    By default the batch, if a call gets several rows.
    """

    @cached_property
    def own_code(self) -> tuple[str, ...]:
        """Also in the key: hashes of a user's code, variables and weights, and of files that its options name."""
        code = [f"{kind.__module__} {found or bytecode_digest(kind)}" for kind, found in self.source_digests.items()]
        if not code:
            return ()
        from prep.core.user_variables import find_variables, variables_digest

        variables = variables_digest(find_variables(type(self), self.source_digests), type(self))
        return (*code, variables, *self._keyed_files, *self._keyed_weights)

    @cached_property
    def _keyed_files(self) -> list[str]:
        return self._file_digests()

    def _file_digests(self) -> list[str]:
        apart = [Path(os.path.abspath(path)) for path in (*self._weight_paths(), *_as_paths(self.output_files()))]
        return file_digests(self.model_dump(), [*self.reads(), *self.writes()], apart)

    def has_changed_files(self) -> bool:
        """Whether a file that its options name is no longer as the cache key has it."""
        return bool(self.own_code) and self._keyed_files != self._file_digests()

    @cached_property
    def _keyed_weights(self) -> list[str]:
        return weights_digests(self._weight_paths())

    def _weight_paths(self) -> list[Path]:
        return _as_paths(self.weight_files())

    @property
    def takes_batches(self) -> bool:
        """Whether it works on several rows in one call."""
        return False

    @property
    def variations(self) -> list[str]:
        """`varies_with`, and the device for any step on a GPU."""
        assumed = ["batch"] if self.takes_batches and self.resources.batch_rows > 1 else []
        return sorted(
            {*(assumed if self.varies_with is None else self.varies_with), *(["device"] if self.resources.gpu else [])}
        )

    def weight_files(self) -> Sequence[str | Path] | Path:
        """Files or folders, such as a model's, whose content is part of the cache key."""
        return ()

    def output_files(self) -> Sequence[str | Path] | Path:
        """Files or folders that it only writes, such as a log. They stay out of the cache key."""
        return ()

    def setup(self) -> None:
        """Called once in each worker, before its first row. Load a model here, and keep it on `self`."""

    def for_workers(self, scratch: Path) -> Self:
        """A copy that carries the run-time values which the key holds. Large ones wait in `scratch`."""
        if not self.source_digests:
            return self
        from prep.core.user_variables import find_variables, pack

        copy, variables = self.model_copy(), find_variables(type(self), self.source_digests)
        vars(copy)[_DRIVERS_VARIABLES] = [pack(variable, scratch) for variable in variables]
        return copy

    def worker_copy(self) -> Self:
        """A copy on which `setup` has run. It is not frozen, since no key is taken from it."""
        copy = self.model_copy()
        vars(copy)[_IS_WORKERS_COPY] = True
        if variables := vars(copy).pop(_DRIVERS_VARIABLES, None):
            from prep.core.user_variables import adopt

            adopt(type(self), variables)
        copy.setup()
        if not set(self._keyed_weights) <= set(weights_digests(self._weight_paths())):
            raise PrepError(
                f"The weights of {type(self).__name__} are not those that the run began with. "
                "Give it a copy that nothing writes to, and that every worker sees."
            )
        return copy

    # Hidden from type checkers, which would otherwise let any assignment pass.
    if not TYPE_CHECKING:

        def __setattr__(self, name: str, value: Any) -> None:
            if _IS_WORKERS_COPY in vars(self) and name not in self.__private_attributes__:
                object.__setattr__(self, name, value)
            else:
                super().__setattr__(name, value)

    def payload_column(self) -> str | None:
        """The column that refers to `Extracted.payload`, if there is one."""
        return None

    def inputs(self) -> Sequence[str]:
        """Columns whose values the result depends on. Payload columns arrive as arrays."""
        return ()

    def cached_settings(self) -> dict[str, Any]:
        """The options that the result depends on, as JSON values."""
        return self.model_dump(mode="json")

    def reads(self) -> Sequence[str]:
        return self.inputs()

    def writes(self) -> Sequence[str]:
        return (*filter(None, [self.payload_column()]), *self.measurements)


class RowExtractor(Extractor):
    """An extractor that reads other columns, such as the samples that `load_audio` stored.

    It defines `extract`, or `extract_batch`, or both.
    """

    @model_validator(mode="after")
    def _extracts(self) -> Self:
        if self._extracting_class() is RowExtractor:
            raise ValueError(f"{type(self).__name__} must define extract or extract_batch")
        return self

    @classmethod
    def _extracting_class(cls) -> type:
        return next(kind for kind in cls.__mro__ if {"extract", "extract_batch"} & vars(kind).keys())

    @property
    def takes_batches(self) -> bool:
        # A subclass's `extract` wins over the `extract_batch` that it inherits.
        return "extract_batch" in vars(self._extracting_class())

    def sampled_rows(self, rows: pa.Table) -> np.ndarray | None:
        """A mask with some row set, for a step that measures only a sample. The others get nulls; it rejects none."""
        return None

    def wider_sample(self, rows: pa.Table, measured: Mapping[str, Any]) -> np.ndarray | None:
        """A mask of rows to measure too, given the columns `measured` so far. It is asked until it adds none."""
        return None

    def extract(self, values: Mapping[str, Any]) -> Extracted:
        """Work on one row's `inputs`, or raise `Unreadable`."""
        (result,) = self.extract_batch([values])
        if isinstance(result, Unreadable):
            raise result
        return result

    def extract_batch(self, batch: Sequence[Mapping[str, Any]]) -> Sequence[Extracted | Unreadable]:
        """Give a result for each row's `inputs`, in order. An `Unreadable` in its place rejects that row.

        Rows come longest first, as many as `resources` allows. If this raises, each row is tried alone.
        A result may depend on the other rows only in its last bits (see `varies_with`).
        """
        return [self.extract(values) for values in batch]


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
    heartbeat: Callable[[], None] = field(default=lambda: None, compare=False, repr=False)
    """Call it during work that may outlast `hang_seconds`, to show that the worker has not hung."""


Results = Iterator[tuple[int, Extracted | Unreadable]]


class FileExtractor(Extractor):
    """An extractor that decodes source files. It gets all the rows of one file together."""

    media: ClassVar[Literal["audio", "video"]]
    whole_files: ClassVar[bool] = False
    """It gets the whole file whatever a row's span, so the rows of one file and channel share a result."""

    def reads(self) -> Sequence[str]:
        return (columns.AUDIO_FILE if self.media == "audio" else columns.VIDEO_FILE, *self.inputs())

    @abstractmethod
    def extract(self, file: "MediaFile", requests: Sequence[Request]) -> Results:
        """Yield each request's position and result, in any order.

        A result must not depend on which other requests came with it. A later result for a position
        replaces an earlier one, and raising `Unreadable`, even after yielding, rejects every row of the file.
        Results are stored later, so none may share a buffer with the next.
        """

    def can_share(self, file: "MediaFile") -> bool:
        """Whether several workers may each take some of this long file's rows. It is called without `setup`.

        Return False where each of them would have to do most of the file's work.
        """
        return True

    def finish(self, result: Extracted) -> Extracted:
        """The second phase for each result of `extract`, such as measuring its payload.

        A few small files go through each phase together, which keeps that phase's code in the CPU's caches.
        """
        return result
