"""The `mouth` option of `load_video`, and the steps that find where the mouth is."""

import json
import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Self

import numpy as np
import pyarrow as pa
import xxhash
from pydantic import Field, FiniteFloat, model_validator

from prep.core import columns
from prep.core.errors import BadAddress, PrepError
from prep.core.extractors import Extracted, Request
from prep.core.settings import PipelinePath, Settings
from prep.core.spans import to_samples
from prep.core.steps import Outcome, Rejection, Stage
from prep.io.files import MediaFile
from prep.io.paths import AnyPath, Url, absolute, as_path, relative
from prep.io.remote.client import concurrently
from prep.stages.common.notes import about_file, note
from prep.stages.load_video.av_offset import ShiftingExtractor
from prep.stages.load_video.sync_pools import row_starts

if TYPE_CHECKING:
    from prep.media.video.clips import Clip, Sink

TRACK = "video.track"
CHOSEN = "video.chosen_tracks"
TURNS = "video.turns"
FACE_GAP = "video.face_gap"
_GAP_START = "video.face_gap_start"
LANDMARKS = "video.marks"
LANDMARKS_FILE = "video.marks_file"


class Mouth(Settings):
    """Where the mouth is. With none of `box`, `boxes` and `landmarks`, it is detected."""

    box: tuple[FiniteFloat, FiniteFloat, FiniteFloat, FiniteFloat] | None = Field(
        None, description="[left, top, width, height] in pixels of the upright frame, for all rows."
    )
    boxes: str | None = Field(None, description="The column of each row's box or boxes, or of paths to them.")
    landmarks: str | None = Field(None, description="The column of each row's face landmarks, or of paths to them.")
    face: Literal["speaker", "largest"] = Field(
        "speaker", description="Of detected faces: the one whose lips move with the audio, or the largest in each shot."
    )
    per: Literal["file", "row"] = Field("file", description="Whose frames a segment's boxes or landmarks count.")
    scale: float = Field(1.0, ge=0.25, le=4, description="Above 1 shows more of the face.")
    max_gap: float = Field(0.5, ge=0, description="The most seconds with no face that are bridged.")
    detect_every: float = Field(0.2, ge=0, le=1, description="Seconds between detections while the face is calm.")
    model: PipelinePath | None = Field(None, description="A YuNet ONNX file, for OpenCV to run.")

    @model_validator(mode="after")
    def _one_way(self) -> Self:
        if sum(way is not None for way in (self.box, self.boxes, self.landmarks)) > 1:
            raise ValueError("give only one of box, boxes and landmarks")
        if self.face != "speaker" and not self.is_detected:
            raise ValueError("`face` chooses among detected faces, so it has no effect with box, boxes or landmarks")
        if self.box and min(self.box[2:]) < 2:
            raise ValueError("box is [left, top, width, height] in pixels, and at least 2 pixels each way")
        return self

    @property
    def column(self) -> str | None:
        return self.boxes or self.landmarks

    @property
    def is_detected(self) -> bool:
        return self.box is None and self.column is None

    def reject_gaps(self, rows: pa.Table, starts: np.ndarray, gaps: np.ndarray) -> Rejection:
        """`starts` and `gaps` are seconds: how far into each row its longest gap begins, and how long it lasts."""
        starts = starts + row_starts(rows)

        def detail(row: int) -> str:
            span = f"from {starts[row]:.2f} to {starts[row] + gaps[row]:.2f} s"
            return about_file(rows, row, f"{span}, the face is missing; max_gap is {self.max_gap:g}")

        return Rejection(gaps.round(6) > self.max_gap, "no_face", detail)


class TrackMouth(ShiftingExtractor):
    """Tracks every face. The tracks are cached apart, so no change to the crop detects anything again."""

    version: ClassVar[int] = 6
    progress_label: ClassVar[str] = "tracking faces"
    measurements: ClassVar[Mapping[str, pa.DataType]] = {
        columns.FRAMES: pa.int64(),
        columns.FACES: pa.int32(),
        FACE_GAP: pa.float64(),
        _GAP_START: pa.float64(),
        TURNS: pa.int32(),
    }

    mouth: Mouth
    is_shifted: bool = False

    def inputs(self) -> Sequence[str]:
        return (columns.AV_SHIFT,) if self.is_shifted else ()

    def payload_column(self) -> str:
        return TRACK

    @property
    def _model(self) -> str | None:
        return str(self.mouth.model) if self.mouth.model else None

    @property
    def _every(self) -> int:
        return max(1, to_samples(self.mouth.detect_every, self.fps))

    def cached_settings(self) -> dict[str, Any]:
        from prep.media.face.detection import choose_runtime
        from prep.media.lips import motion

        model = xxhash.xxh3_128_hexdigest(self.mouth.model.read_bytes()) if self.mouth.model else None
        found_by = {"runtime": choose_runtime(self._model), "model": model, "every": self._every}
        read_as = {"fps": self.fps, "folder_fps": self.folder_fps, "deinterlace": self.deinterlace}
        return {**read_as, "lips": motion.VERSION, **found_by}

    def check(self, rows: pa.Table) -> None:
        from prep.media.face.detection import load_detector

        if self.mouth.model and not self.mouth.model.is_file():
            raise PrepError(f"mouth.model names {self.mouth.model}, which is not a file.")
        load_detector(self._model)

    def sink(self, file: MediaFile, request: Request, source_rate: float) -> "Sink":
        from prep.media.face.detection import load_detector
        from prep.media.face.tracking import Tracker
        from prep.media.lips.motion import lip_motion

        return Tracker(load_detector(self._model), self._every, self.fps, lambda views: lip_motion(views)[1:])

    def describe(self, clip: "Clip") -> Extracted:
        from prep.media.face.tracks import longest_absence, pack

        tracks, most_faces, turns = clip.values
        gap = longest_absence(tracks, clip.frames)
        measured = {columns.FRAMES: clip.frames, columns.FACES: most_faces, TURNS: turns}
        measured |= {FACE_GAP: len(gap) / self.fps, _GAP_START: gap.start / self.fps}
        return Extracted(pack(tracks) if tracks else None, measured)

    def conclude(self, rows: pa.Table) -> Outcome:
        is_faceless = rows[columns.FACES].to_numpy() == 0
        starts, gaps, offsets = rows[_GAP_START].to_numpy(), rows[FACE_GAP].to_numpy(), row_starts(rows)

        def detail(row: int) -> str:
            return about_file(
                rows, row, f"from {offsets[row]:.2f} to {offsets[row] + gaps[row]:.2f} s, no face was found"
            )

        rejections = [
            Rejection(is_faceless, "no_face", detail),
            self.mouth.reject_gaps(rows, starts, gaps),
        ]
        is_kept = ~(is_faceless | rejections[1].mask)
        turned = is_kept & (rows[TURNS].to_numpy() > 0)
        notes = note(rows, turned, "show a face on its side or upside down, and were turned")
        return Outcome(rejections=rejections, notes=notes)


class FindLandmarks(Stage):
    """Puts users' boxes or landmarks into the cache key: the numbers in a cell, or a hash of the file that it names."""

    column: str

    def reads(self) -> Sequence[str]:
        return (self.column, columns.VIDEO_FILE)

    def writes(self) -> Sequence[str]:
        return (LANDMARKS, LANDMARKS_FILE)

    def run(self, rows: pa.Table) -> Outcome:
        from prep.media.face.landmarks import digest, is_inline

        def digest_of(path: AnyPath) -> str | Exception:
            try:
                return digest(path.read_bytes())
            except (OSError, ValueError) as error:
                return error

        landmarks: list[str | None] = [None] * len(rows)
        files: list[str | None] = [None] * len(rows)
        paths: dict[int, AnyPath] = {}
        faults: dict[int, str] = {}
        places = rows.select([columns.VIDEO_FILE, columns.VIDEO_PATH, columns.SOURCE_FILE]).to_pylist()
        for row, (cell, place) in enumerate(zip(rows[self.column].to_pylist(), places, strict=True)):
            if is_inline(cell):
                landmarks[row] = cell if isinstance(cell, str) else json.dumps(cell or [], default=str)
                continue
            try:
                paths[row] = absolute(cell.strip().replace("\\", "/"), _root(place))
            except BadAddress as error:
                faults[row] = str(error)
        distinct = list(dict.fromkeys(paths.values()))
        is_remote = any(isinstance(path, Url) for path in distinct)
        digests = dict(zip(distinct, (concurrently if is_remote else map)(digest_of, distinct), strict=True))
        for row, path in paths.items():
            if isinstance(found := digests[path], str):
                landmarks[row] = found
            else:
                faults[row] = f"{path}: {getattr(found, 'strerror', found)}"
            # Counted from the video, so that moving the corpus changes no key.
            files[row] = relative(path, places[row][columns.VIDEO_FILE] or ".")
        missing = Rejection([row in faults for row in range(len(rows))], "bad_marks", faults.__getitem__, True)
        return Outcome(
            {LANDMARKS: pa.array(landmarks, pa.large_string()), LANDMARKS_FILE: pa.array(files, pa.string())}, [missing]
        )


def _root(place: Mapping[str, str | None]) -> AnyPath:
    """The folder that the row's video path counts from."""
    file, written = place[columns.VIDEO_FILE] or "", place[columns.VIDEO_PATH] or ""
    if written and file.endswith(f"/{written}"):
        return as_path(file.removesuffix(written))
    return as_path(os.path.dirname(place[columns.SOURCE_FILE] or ""))
