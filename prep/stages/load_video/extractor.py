"""What the steps that decode video share."""

from abc import abstractmethod
from collections.abc import Sequence
from fractions import Fraction
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal

from pydantic import BeforeValidator, Field

from prep.core.errors import Unreadable
from prep.core.extractors import Extracted, FileExtractor, Request, Results
from prep.core.spans import Span
from prep.io.files import MediaFile

if TYPE_CHECKING:
    from prep.media.video.clips import Clip, Sink
    from prep.media.video.resample import Size


def _ratio_as_number(value: Any) -> Any:
    """NTSC rates are written as ratios, such as 30000/1001."""
    try:
        return float(Fraction(value)) if isinstance(value, str) else value
    except (ValueError, ZeroDivisionError):
        return value


FrameRate = Annotated[float, BeforeValidator(_ratio_as_number), Field(ge=0.1, le=1000)]


class VideoExtractor(FileExtractor):
    """Feeds each row's frames, at one rate, to a sink."""

    media: ClassVar[Literal["audio", "video"]] = "video"

    fps: FrameRate = Field(25.0, description="Frames per second in the dataset.")
    folder_fps: FrameRate = Field(25.0, description="The rate of folders of frames, which have no timestamps.")
    deinterlace: Literal["auto", "tff", "bff", False] = Field(
        "auto",
        description="`auto` goes by the file's flags. `tff` or `bff` says that unflagged video is interlaced, top or "
        "bottom field first.",
    )

    @abstractmethod
    def sink(self, file: MediaFile, request: Request, source_rate: float) -> "Sink": ...

    @abstractmethod
    def describe(self, clip: "Clip") -> Extracted: ...

    def frame_bytes(self, source: "Size") -> int:
        """What the sink keeps of each frame."""
        return 0

    def whole_frames(self) -> "tuple[Size, bool] | None":
        """The size and whether it is RGB, if the sink only ever renders whole frames in that one way."""
        return None

    def extract(self, file: MediaFile, requests: Sequence[Request]) -> Results:
        from prep.media.video.clips import cut_clips, open_frames

        spans = {position: request.span for position, request in enumerate(requests)}
        with open_frames(file, self.folder_fps) as source:
            source.deinterlace = self.deinterlace
            if Span() in spans.values() and source.rate <= self.fps * 1.01 and (way := self.whole_frames()):
                source.expect_whole(*way)
            clips = cut_clips(
                source, spans, self.fps, lambda key: self.sink(file, requests[key], source.rate), self.frame_bytes
            )
            for position, clip in clips:
                yield position, clip if isinstance(clip, Unreadable) else self.describe(clip)
