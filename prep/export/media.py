"""Rows as the files that other toolkits read: audio, arrays, JSON lines and tar members."""

import base64
import io
import json
import tarfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import BeforeValidator, Field

from prep.core import columns
from prep.core.settings import in_lower_case
from prep.export.base import Format
from prep.export.shards import Job, Row, Shard
from prep.io.wrapping import as_wave
from prep.media.payloads import to_int16

# A fixed time makes equal exports equal bytes, and tar warns about 0.
_MEMBER_TIME = 946684800
_TAR_BUFFER_BYTES = 1 << 24
# JSON allows these bare, but `str.splitlines` breaks a line at them.
_LINE_BREAKS = ("\x85", "\u2028", "\u2029")


class AudioFiles(Format):
    """A format that holds each row's audio as a file."""

    audio_format: Annotated[Literal["wav", "flac"] | None, BeforeValidator(in_lower_case)] = Field(
        None, description="By default FLAC if the version stores it, else WAV."
    )

    def check(self, job: Job) -> Sequence[str]:
        if self.audio_format == "flac" and job.audio_encoding == "float32":
            return ["FLAC holds no floats, so the version's float32 samples are rounded to 16 bits."]
        return ()

    def suffix(self, job: Job) -> str:
        return self.audio_format or ("flac" if job.audio_encoding == "flac" else "wav")

    def audio_bytes(self, job: Job, row: Row) -> bytes | bytearray:
        reference, rate, suffix = row[columns.AUDIO], job.sample_rate, self.suffix(job)
        if suffix == reference["encoding"] == "flac":
            stored = job.version.read_bytes(reference)
            if _flac_rate_and_length(stored) == (rate, sample_count(row)):
                return stored
        return audio_file(job.version.read_stored(reference), rate, suffix)

    def write_audio(self, shard: Shard, row: Row) -> str:
        """Write the row's audio as a file of its own, and return its path in the export."""
        name = f"audio/{shard.split}/{shard.number:05d}/{shard.name(row)}.{self.suffix(shard.job)}"
        shard.save(name, self.audio_bytes(shard.job, row))
        return name


def audio_file(samples: np.ndarray, rate: int, suffix: str) -> bytes:
    if suffix == "wav":
        return as_wave(samples, rate)
    import soundfile

    file = io.BytesIO()
    soundfile.write(file, to_int16(samples), rate, "PCM_16", format=suffix)
    return file.getvalue()


def _flac_rate_and_length(data: bytearray) -> tuple[int, int]:
    """From STREAMINFO, which always comes first: 20 bits of rate, 8 of channels and depth, and 36 of length."""
    bits = int.from_bytes(data[18:26])
    return bits >> 44, bits & (1 << 36) - 1


def sample_count(row: Row) -> int:
    return row[columns.AUDIO]["shape"][0]


def array_bytes(values: np.ndarray) -> bytes:
    file = io.BytesIO()
    np.save(file, values, allow_pickle=False)
    return file.getvalue()


def _as_text(value: Any) -> str:
    return base64.b64encode(value).decode() if isinstance(value, bytes) else str(value)


_STRICT = json.JSONEncoder(ensure_ascii=False, allow_nan=False, default=_as_text)


def json_line(value: Any) -> bytes:
    """Strict JSON on one line, whatever splits it. NaN and infinity become null."""
    try:
        text = _STRICT.encode(value)
    except ValueError:
        return json_line(json.loads(json.dumps(value, default=_as_text), parse_constant=lambda _: None))
    for mark in _LINE_BREAKS:
        text = text.replace(mark, f"\\u{ord(mark):04x}")
    return f"{text}\n".encode()


@contextmanager
def tar_writer(shard: Shard, name: str) -> Iterator[Callable[[str, bytes | bytearray], None]]:
    """Yield a function that adds a member to a new tar file."""
    with shard.create(name) as file, tarfile.TarFile(fileobj=file, mode="w", copybufsize=_TAR_BUFFER_BYTES) as archive:

        def add(member: str, data: bytes | bytearray) -> None:
            info = tarfile.TarInfo(member)
            info.size, info.mtime = len(data), _MEMBER_TIME
            archive.addfile(info, io.BytesIO(data))

        yield add
