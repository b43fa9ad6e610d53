"""The `load_video` stage."""

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import BeforeValidator, Field, model_validator

from prep.core import columns
from prep.core.addresses import is_url
from prep.core.extractors import Extracted, Request
from prep.core.settings import as_pair
from prep.core.steps import Outcome, Rejection, Step
from prep.io.files import MediaFile
from prep.io.paths import absolute, as_path
from prep.io.remote import objects
from prep.media.video.numbering import numbering_fault
from prep.media.video.stillness import longest_stillness
from prep.stages.common import av_alignment
from prep.stages.common.notes import about_file, note
from prep.stages.load_video.av_offset import (
    AUDIO_FRAMES,
    MOST_SHIFT,
    SOURCE_HEIGHT,
    SOURCE_WIDTH,
    FittedToAudio,
    MeasureOffset,
    SetShift,
    ShiftingExtractor,
)
from prep.stages.load_video.mouth import CHOSEN, LANDMARKS, LANDMARKS_FILE, TRACK, FindLandmarks, Mouth, TrackMouth

if TYPE_CHECKING:
    from prep.media.video.clips import Clip, Sink

Side = Annotated[int, Field(ge=1, le=8192)]
_IS_FOLDER = "video.is_folder"
_HOLD = "video.longest_hold"
_LONG_HOLD = 0.5
_LANDMARKS_GAP = "video.marks_gap"
_LANDMARKS_GAP_START = "video.marks_gap_start"


def _frame_size(size: Any) -> Any:
    return None if size == "source" else as_pair(size)


def _one_spelling(color: Any) -> Any:
    return color.lower().replace("gray", "grey") if isinstance(color, str) else color


def _as_mouth(mouth: Any) -> Any:
    if isinstance(mouth, str) and mouth not in ("auto", "detect"):
        raise ValueError("write `auto`, or a mapping such as {box: [left, top, width, height]}")
    return None if mouth is False else {} if mouth is True or isinstance(mouth, str) else mouth


def _as_shift(given: Any) -> Any:
    if given is True:
        raise ValueError("write the seconds by which the audio is late, the name of a column of them, or `auto`")
    with suppress(TypeError, ValueError):
        given = float(given)
    if isinstance(given, float) and not abs(given) <= MOST_SHIFT:
        raise ValueError(f"it counts seconds, up to {MOST_SHIFT:g} either way")
    return given or None


class LoadVideo(ShiftingExtractor):
    """Decode each row's video, or folder of frames, at one size and frame rate, in step with its audio."""

    version: ClassVar[int] = 6
    measurements: ClassVar[Mapping[str, pa.DataType]] = {
        columns.FRAMES: pa.int64(),
        columns.SOURCE_FPS: pa.float64(),
        SOURCE_HEIGHT: pa.int32(),
        SOURCE_WIDTH: pa.int32(),
        av_alignment.VIDEO_DELAY: pa.float64(),
        av_alignment.AUDIO_DELAY: pa.float64(),
        _IS_FOLDER: pa.bool_(),
        _HOLD: pa.float64(),
        columns.STILL: pa.int32(),
        _LANDMARKS_GAP: pa.float64(),
        _LANDMARKS_GAP_START: pa.float64(),
    }

    size: Annotated[tuple[Side, Side] | None, BeforeValidator(_frame_size)] = Field(
        (96, 96), description="[height, width], one number for a square, or `source` to resize nothing."
    )
    color: Annotated[Literal["grey", "rgb"], BeforeValidator(_one_spelling)] = Field(
        "grey", description="One channel or three."
    )
    mouth: Annotated[Mouth | None, BeforeValidator(_as_mouth)] = Field(
        None,
        examples=["auto"],
        description="`auto` finds the mouth and crops to it. By default the whole frame is kept.",
    )
    codec: Literal["raw", "h264"] = Field("raw", description="How frames are stored. `h264` is lossless at `crf: 0`.")
    crf: int = Field(
        0, ge=0, le=51, description="For `h264`: 0 keeps every pixel, and about 18 is far smaller but lossy."
    )
    align: bool = Field(True, description="Trim or pad the audio to the length of the video.")
    max_drift: float | None = Field(
        None, ge=0, description="The most seconds that audio and video may differ by: 0.2, or 0.7 within one file."
    )
    av_offset: Annotated[float | str | None, BeforeValidator(_as_shift)] = Field(
        None,
        examples=["auto", 0.2],
        description="Corrects audio that is this many seconds late, or early if negative. It may name a column of "
        "seconds, and `auto` corrects what is confidently measured.",
    )

    @model_validator(mode="after")
    def _crops_have_a_size(self) -> Self:
        if self.mouth and self.size is None:
            raise ValueError("a mouth crop needs a size in pixels, not `source`")
        return self

    @model_validator(mode="after")
    def _crf_has_a_codec(self) -> Self:
        if self.crf and self.codec == "raw":
            raise ValueError("`crf` needs `codec: h264`")
        return self

    @model_validator(mode="after")
    def _landmarks_cover_the_shift(self) -> Self:
        if self.av_offset and self.mouth and self.mouth.column and self.mouth.per == "row":
            raise ValueError("`av_offset` reads other frames than those that `per: row` has boxes or landmarks for")
        return self

    @property
    def _seeks_speaker(self) -> bool:
        return bool(self.mouth and self.mouth.is_detected and self.mouth.face == "speaker")

    @property
    def wants_audio(self) -> bool:
        """Whether the frames that it gives depend on the audio, which must then be loaded first."""
        return self._seeks_speaker or self.av_offset is not None

    def parts(self, has_audio: bool = False) -> Sequence[Step]:
        if self.av_offset is None:
            return self._reading(has_audio)
        trial: Sequence[Step] = ()
        if self.av_offset == "auto":
            # Rows that need no shift have the same keys both times, and so are decoded once.
            unshifted = self.model_copy(update={"align": False})._reading(has_audio, is_trial=True)
            trial = (SetShift(given=0.0, fps=self.fps), *unshifted, self.offset_meter())
        shift = SetShift(given=columns.AV_OFFSET if trial else self.av_offset, fps=self.fps)
        return (*trial, shift, *self._reading(has_audio))

    def _reading(self, has_audio: bool, is_trial: bool = False) -> Sequence[Step]:
        if not (self.mouth and self.mouth.is_detected):
            return (FindLandmarks(column=self.mouth.column), self) if self.mouth and self.mouth.column else (self,)
        from prep.stages.load_video.speaker import ChooseFaces, CompareFaces

        read_as = self.model_dump(include={"fps", "folder_fps", "deinterlace"})
        return (
            TrackMouth(**read_as, mouth=self.mouth, is_shifted=self.av_offset is not None),
            CompareFaces(fps=self.fps, has_audio=has_audio and self._seeks_speaker),
            ChooseFaces(fps=self.fps, mouth=self.mouth, is_trial=is_trial),
            self,
        )

    def offset_meter(self) -> Step:
        """The step that measures the shift between its frames and the audio."""
        is_aligned = self.mouth and not (self.mouth.box or self.mouth.boxes)
        return MeasureOffset(scale=self.mouth.scale if self.mouth and is_aligned else None, is_stretched=not self.mouth)

    def check(self, rows: pa.Table) -> None:
        for part in self.parts():
            if not isinstance(part, LoadVideo):
                part.check(rows)

    def payload_column(self) -> str:
        return columns.VIDEO

    def inputs(self) -> Sequence[str]:
        shift = () if self.av_offset is None else (columns.AV_SHIFT, AUDIO_FRAMES)
        if self.mouth is None or self.mouth.box:
            return shift
        return (*shift, *((TRACK, CHOSEN, columns.FRAMES) if self.mouth.is_detected else (LANDMARKS, LANDMARKS_FILE)))

    def writes(self) -> Sequence[str]:
        return (*super().writes(), *av_alignment.WRITES, columns.FPS, *[av_alignment.MAX_DRIFT] * self.align)

    def cached_settings(self) -> dict[str, Any]:
        unused = {"codec", "crf"} if self.codec == "raw" else set()
        settings = self.model_dump(mode="json", exclude={"align", "max_drift", "av_offset", "mouth", *unused})
        if self.mouth:
            settings["mouth"] = [self.mouth.box, self.mouth.boxes is None, self.mouth.per, self.mouth.scale]
            if not (self.mouth.box or self.mouth.boxes):
                settings["geometry"] = "mean face"
        return settings

    def sink(self, file: MediaFile, request: Request, source_rate: float) -> "Sink":
        sink = self._renderer(file, request, source_rate)
        if shift := request.values.get(columns.AV_SHIFT):
            return FittedToAudio(sink, request.values[AUDIO_FRAMES], math.ceil(abs(shift) * self.fps))
        return sink

    def _renderer(self, file: MediaFile, request: Request, source_rate: float) -> "Sink":
        from prep.media.face.landmarks import load_landmarks
        from prep.media.face.tracks import follow, unpack
        from prep.media.video import crops
        from prep.media.video.pixels import WholeFrames
        from prep.media.video.resample import Box

        mouth, rgb, values = self.mouth, self.color == "rgb", request.values
        if mouth is None or self.size is None:
            return WholeFrames(self.size, rgb)
        if mouth.box:
            return crops.FixedCrop(self.size, rgb, Box(*mouth.box))
        if mouth.column:
            path = values[LANDMARKS_FILE] and str(absolute(values[LANDMARKS_FILE], as_path(file.path)))
            load = partial(
                load_landmarks, values[LANDMARKS], path, "boxes" if mouth.boxes else "landmarks", source_rate
            )
            crop = crops.BoxCrop if mouth.boxes else crops.LandmarkCrop
            return crop(self.size, rgb, load, mouth.scale, mouth.per == "row")
        tracks = unpack(values[TRACK])
        poses = follow([tracks[number] for number in values[CHOSEN]], values[columns.FRAMES], self.fps)
        return crops.TrackedCrop(self.size, rgb, poses, mouth.scale)

    def frame_bytes(self, source: tuple[int, int]) -> int:
        height, width = self.size or source
        return height * width * (3 if self.color == "rgb" else 1)

    def whole_frames(self) -> tuple[tuple[int, int], bool] | None:
        return (self.size, self.color == "rgb") if self.size and not self.mouth else None

    def describe(self, clip: "Clip") -> Extracted:
        measured = {
            columns.FRAMES: len(clip.values.pixels),
            columns.SOURCE_FPS: clip.source_rate,
            SOURCE_HEIGHT: clip.source_size[0],
            SOURCE_WIDTH: clip.source_size[1],
            av_alignment.VIDEO_DELAY: clip.video_delay,
            av_alignment.AUDIO_DELAY: clip.audio_delay,
            _IS_FOLDER: clip.is_folder,
            _HOLD: clip.longest_hold,
            columns.STILL: longest_stillness(clip.values.pixels),
            _LANDMARKS_GAP: len(clip.values.longest_gap) / clip.source_rate,
            _LANDMARKS_GAP_START: clip.values.longest_gap.start / clip.source_rate,
        }
        if self.codec == "raw":
            return Extracted(clip.values.pixels, measured)
        from prep.media.video.h264 import encode_frames

        return Extracted(clip.values.pixels, measured, "h264", encode_frames(clip.values.pixels, self.crf))

    def conclude(self, rows: pa.Table) -> Outcome:
        added = {columns.FPS: np.full(len(rows), self.fps)}
        if self.align:
            added[av_alignment.MAX_DRIFT] = np.full(len(rows), np.nan if self.max_drift is None else self.max_drift)
        rejections = [_missing_frames(rows)]
        if self.mouth:
            starts, gaps = rows[_LANDMARKS_GAP_START].to_numpy(), rows[_LANDMARKS_GAP].to_numpy()
            rejections.append(self.mouth.reject_gaps(rows, starts, gaps))
        is_frozen = rows[_HOLD].to_numpy() > max(_LONG_HOLD, 1.5 / self.fps)
        notes = note(rows, is_frozen, f"show one frame for over {_LONG_HOLD} s")
        if columns.SAMPLES not in rows.column_names:
            added[columns.DURATION] = rows[columns.FRAMES].to_numpy() / self.fps
        return Outcome(added, rejections, notes=notes)


def _missing_frames(rows: pa.Table) -> Rejection:
    """File names are in no cache key, so they are checked on every run."""
    files = rows[columns.VIDEO_FILE]
    faults = {}
    folders = pc.unique(files.filter(rows[_IS_FOLDER])).to_pylist()
    objects.learn(filter(is_url, folders))
    for folder in folders:
        with suppress(OSError):
            if fault := numbering_fault(folder):
                faults[folder] = fault
    mask = pc.is_in(files, pa.array(list(faults), files.type))
    return Rejection(mask, "missing_frames", lambda row: about_file(rows, row, faults[files[row].as_py()]), True)
