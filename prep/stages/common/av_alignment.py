"""Making each row's audio exactly as long as its video. Only references change, so nothing is decoded or copied."""

from collections.abc import Sequence
from typing import ClassVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from prep.core import columns
from prep.core.spans import to_samples
from prep.core.steps import Outcome, Rejection, Stage
from prep.media.lips.evidence import RATE, REACH
from prep.stages.common.notes import about_file, note

MAX_DRIFT = "video.max_drift"
VIDEO_DELAY = "video.picture_delay"
AUDIO_DELAY = "video.sound_delay"
WRITES = (columns.DURATION, columns.DRIFT)

# Seconds. Between two files, equal length is the only sign of being in step. In one file, timestamps ensure it.
_APART = 0.2
_TOGETHER = 0.7


class AlignAudioToVideo(Stage):
    """The plan puts it after whichever of `load_audio` and `load_video` comes second."""

    row_local: ClassVar[bool] = True

    def reads(self) -> Sequence[str]:
        return (columns.SAMPLES, MAX_DRIFT)

    def writes(self) -> Sequence[str]:
        return (columns.AUDIO, columns.SAMPLES, *WRITES)

    def run(self, rows: pa.Table) -> Outcome:
        return _align(rows)

    def conclude(self, rows: pa.Table) -> Outcome:
        is_far = pc.greater(pc.abs(rows[columns.DRIFT]), _APART)
        return Outcome(notes=note(rows, is_far, f"were trimmed or padded by over {_APART} s"))


def _align(rows: pa.Table) -> Outcome:
    frames, fps, samples, rates, video_delay, audio_delay, limits = (
        rows[name].to_numpy()
        for name in (
            columns.FRAMES,
            columns.FPS,
            columns.SAMPLES,
            columns.SAMPLE_RATE,
            VIDEO_DELAY,
            AUDIO_DELAY,
            MAX_DRIFT,
        )
    )
    is_one_file = _same(rows, columns.AUDIO_FILE, columns.VIDEO_FILE)
    is_one_file &= _same(rows, columns.AUDIO_MEMBER, columns.VIDEO_MEMBER)
    limits = np.where(np.isnan(limits), np.where(is_one_file, _TOGETHER, _APART), limits)
    video, audio = frames / fps, samples / rates
    if columns.AV_SHIFT in rows.column_names:
        # A shift that reaches before the file's start has made both streams seem to begin that late.
        offsets = rows[columns.OFFSET].fill_null(0).to_numpy() if columns.OFFSET in rows.column_names else 0
        lead = np.maximum(rows[columns.AV_SHIFT].to_numpy() - offsets, 0)
        video_delay, audio_delay = np.maximum(video_delay - lead, 0), np.maximum(audio_delay - lead, 0)
    # Positive where there is audio with no video, at either end.
    at_end, at_start = audio - video, video_delay - np.where(is_one_file, audio_delay, 0)
    drift = np.where(np.abs(at_start) > np.abs(at_end), at_start, at_end).round(6)
    is_rejected = np.abs(drift) > limits

    def detail(row: int) -> str:
        problem = f"the audio has {audio[row]:.2f} s and the video {video[row]:.2f} s"
        if abs(at_start[row]) > abs(at_end[row]):
            problem = f"the {'video' if at_start[row] > 0 else 'audio'} starts {abs(at_start[row]):.2f} s late"
        elif not is_one_file[row]:
            problem += f" at {rows[columns.SOURCE_FPS][row].as_py():.4g} frames a second (see folder_fps for folders)"
        may_be_shifted = abs(drift[row]) <= REACH / RATE and columns.AV_SHIFT not in rows.column_names
        way_out = ", and `av_offset: auto` corrects audio that is shifted" if may_be_shifted else ""
        return about_file(rows, row, f"{problem}; max_drift is {limits[row]:g}{way_out}")

    pairs = zip(video.tolist(), rates.tolist(), strict=True)
    aligned = np.array([to_samples(seconds, rate) for seconds, rate in pairs], np.int64)
    return Outcome(
        columns={
            columns.AUDIO: _with_length(rows[columns.AUDIO], aligned),
            columns.SAMPLES: aligned,
            columns.DURATION: video,
            columns.DRIFT: drift,
        },
        rejections=[Rejection(is_rejected, "out_of_sync", detail, values={"drift": drift})],
    )


def _same(rows: pa.Table, *names: str) -> np.ndarray:
    absent = pa.chunked_array([pa.nulls(len(rows))])
    values = ((rows[name] if name in rows.column_names else absent).cast(pa.string()).fill_null("") for name in names)
    return np.array(pc.equal(*values))


def _with_length(references: pa.ChunkedArray, lengths: np.ndarray) -> pa.Array:
    whole = references.combine_chunks()
    shapes = pa.ListArray.from_arrays(np.arange(len(lengths) + 1, dtype=np.int32), lengths)
    parts = [shapes if field.name == "shape" else whole.field(field.name) for field in whole.type]
    return pa.StructArray.from_arrays(parts, fields=list(whole.type))
