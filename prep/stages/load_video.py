"""The `load_video` stage."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal

import pyarrow as pa
import pyarrow.compute as pc
from pydantic import BeforeValidator, Field

from prep import columns
from prep.stage import Extracted, Outcome, Request
from prep.stages._video import VideoExtractor

if TYPE_CHECKING:
    from prep.media.video.clips import Clip, Sink

Side = Annotated[int, Field(ge=1, le=8192)]


def _as_pair(size: Any) -> Any:
    return None if size == "source" else (size, size) if isinstance(size, int) else size


def _british(colour: Any) -> Any:
    return colour.lower().replace("gray", "grey") if isinstance(colour, str) else colour


class LoadVideo(VideoExtractor):
    """Decode each row's video, or folder of frames, at one size and frame rate."""

    version: ClassVar[int] = 1
    measurements: ClassVar[Mapping[str, pa.DataType]] = {
        columns.FRAMES: pa.int64(),
        "video.source_height": pa.int32(),
        "video.source_width": pa.int32(),
        "video.source_fps": pa.float32(),
    }

    size: Annotated[tuple[Side, Side] | None, BeforeValidator(_as_pair)] = Field(
        (96, 96), description="[height, width], one number for a square, or `source` to resize nothing."
    )
    color: Annotated[Literal["grey", "rgb"], BeforeValidator(_british)] = "grey"

    def payload_column(self) -> str:
        return columns.VIDEO

    def writes(self) -> Sequence[str]:
        return (*super().writes(), columns.DURATION)

    def sink(self, request: Request) -> "Sink":
        from prep.media.video.pixels import Pixels

        return Pixels(self.size, self.color == "rgb")

    def describe(self, clip: "Clip") -> Extracted:
        values = (clip.frames, *clip.source_size, clip.source_rate)
        return Extracted(clip.values, dict(zip(self.measurements, values, strict=True)))

    def conclude(self, rows: pa.Table) -> Outcome:
        if columns.AUDIO in rows.column_names:
            return Outcome()
        return Outcome(columns={columns.DURATION: pc.divide(rows[columns.FRAMES].cast(pa.float64()), self.fps)})
