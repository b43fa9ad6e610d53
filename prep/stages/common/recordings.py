"""The base of extractors that run a model over a long recording."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Self

import numpy as np

from prep.core.extractors import Extracted, FileExtractor, Request, Results
from prep.core.steps import Step
from prep.io.files import MediaFile
from prep.stages.load_audio import LoadAudio

if TYPE_CHECKING:
    from prep.media.audio.blocks import BlockConsumer


class RecordingExtractor(FileExtractor):
    """Reads each row's audio in mono blocks, so memory does not grow with its length.

    Sample `n` lies `n / rate` seconds from the row's start, as `load_audio` places it.
    """

    media: ClassVar[Literal["audio", "video"]] = "audio"

    loader: LoadAudio = LoadAudio()
    """The pipeline's `load_audio`, which says what track and channel the rows will have."""

    @property
    def rate(self) -> int:
        """The sample rate of the blocks, in Hz."""
        return 16000

    @abstractmethod
    def consumer(self) -> "BlockConsumer[Extracted]":
        """Make one row's consumer. Several may be open at once, and one may be dropped before its `finish`."""

    def among(self, steps: Sequence[Step]) -> Self:
        loaders = [step for step in steps if isinstance(step, LoadAudio)]
        return self.model_copy(update={"loader": loaders[-1]}) if loaders else self

    def cached_settings(self) -> dict[str, Any]:
        reading = self.loader.model_dump(mode="json", include={"channel", "track", "raw"})
        return {"decoder": LoadAudio.version, **reading}

    def extract(self, file: MediaFile, requests: Sequence[Request]) -> Results:
        from prep.media.audio.blocks import consume_blocks

        def start() -> _WithHeartbeat:
            return _WithHeartbeat(self.consumer(), requests[0].heartbeat)

        spans = {position: self.loader.with_channel(request.span) for position, request in enumerate(requests)}
        return consume_blocks(file, spans, self.rate, self.loader.choice, start)


@dataclass(frozen=True)
class _WithHeartbeat:
    consumer: "BlockConsumer[Extracted]"
    heartbeat: Callable[[], None]

    def add(self, samples: np.ndarray) -> None:
        self.heartbeat()
        self.consumer.add(samples)

    def finish(self) -> Extracted:
        return self.consumer.finish()
