"""What the lip-reading layouts share: for each row, an MP4 at 25 frames a second and a 16-bit WAV at 16 kHz."""

from collections.abc import Sequence
from typing import ClassVar

import pyarrow as pa
from pydantic import Field

from prep.core import columns
from prep.core.errors import PrepError
from prep.export.base import Format
from prep.export.shards import Job, Row, Shard
from prep.export.whole_faces import check_mouths
from prep.io.wrapping import as_wave
from prep.media.payloads import to_int16

FPS = 25
SAMPLE_RATE = 16000
# Both toolkits cut this many pixels each way out of every frame.
_TRAINING_CROP = 88
_LARGEST_FRAME = 112


def frame_count(row: Row) -> int:
    return row[columns.VIDEO]["shape"][0]


class ClipFiles(Format):
    needs: ClassVar[Sequence[str]] = (columns.VIDEO,)
    # Encoding is slow, so even a few clips are worth sharing among workers.
    least_shard_values: ClassVar[int] = 1 << 19

    crf: int = Field(0, ge=0, le=51, description="H.264 quality. 0 is lossless; the public recipes use about 20.")
    allow_uncropped: bool = Field(
        False, description="Export frames that show whole faces, which are refused by default."
    )

    def carries(self, column: pa.Field) -> bool:
        return column.name in (columns.ID, columns.AUDIO, columns.VIDEO, columns.TEXT, columns.DURATION)

    def check(self, job: Job) -> Sequence[str]:
        rows = job.version.rows(job.splits[0])
        if (fps := rows[columns.FPS][0].as_py()) != FPS:
            raise PrepError(f"This format has {FPS} frames a second, and the version has {fps:g}. Set load_video.fps.")
        notes = []
        if columns.AUDIO not in job.columns:
            notes.append("The version has no audio, so the export suits lip reading alone.")
        elif job.sample_rate != SAMPLE_RATE:
            raise PrepError(f"This format has {SAMPLE_RATE} Hz audio, and the version has {job.sample_rate} Hz.")
        elif columns.DRIFT not in rows.column_names:
            raise PrepError("This format needs audio and video of one length. Remove `align: false` from load_video.")
        if not self.allow_uncropped:
            notes += check_mouths(job)
        height, width = rows[columns.VIDEO][0].as_py()["shape"][2:]
        if min(height, width) < _TRAINING_CROP:
            notes.append(f"The frames are {height} x {width}, and the toolkit's recipes crop {_TRAINING_CROP} pixels.")
        elif max(height, width) > _LARGEST_FRAME:
            notes.append(
                f"The frames are {height} x {width}, and the toolkit's recipes see only {_TRAINING_CROP} pixels each "
                "way. They expect 96 x 96 around the mouth."
            )
        return notes

    def write_clip(self, shard: Shard, row: Row, video_name: str, audio_name: str) -> None:
        from prep.media.video.encoding import write_video

        version = shard.job.version
        with shard.create(video_name) as file:
            write_video(file, version.read(row[columns.VIDEO]), FPS, self.crf)
        if columns.AUDIO in row:
            shard.save(audio_name, as_wave(to_int16(version.read_stored(row[columns.AUDIO])), SAMPLE_RATE))
