"""A row's audio as a file: WAV, FLAC, Opus, or the bytes of its source."""

import io
from collections.abc import Iterator, Sequence
from typing import Annotated, Any, ClassVar, Literal, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
from pydantic import BeforeValidator, Field

from prep.core import columns
from prep.core.errors import PrepError
from prep.core.settings import in_lower_case
from prep.export.base import Format
from prep.export.shards import Job, Row, Shard
from prep.io.wrapping import as_wave
from prep.media.payloads import to_int16

FILE_FIELDS = ("sampling_rate", "num_samples", "num_channels")
_SOURCE_KIND = (columns.SOURCE_CODEC, columns.SOURCE_RATE, columns.SOURCE_CHANNELS)
# Decoders of one lossy file differ by its encoder delay and padding.
_PADDING_SECONDS = 0.1


class AudioFile(NamedTuple):
    data: bytes | bytearray
    suffix: str
    rate: int
    samples: int
    """In each channel."""
    channels: int = 1

    @property
    def duration(self) -> float:
        return self.samples / self.rate


class AudioFiles(Format):
    """A format that holds each row's audio as a file."""

    reads_with_libsndfile: ClassVar[bool] = True
    """False where the reader decodes whatever FFmpeg does."""

    audio_format: Annotated[Literal["wav", "flac", "opus", "source"] | None, BeforeValidator(in_lower_case)] = Field(
        None, description="`source` is each file's own bytes. By default FLAC if the version is compressed, else WAV."
    )

    @property
    def describes_files(self) -> bool:
        return self.audio_format in ("opus", "source")

    def reserves(self, name: str) -> bool:
        return super().reserves(name) or (self.describes_files and name in FILE_FIELDS)

    def objection(self, job: Job, file: AudioFile) -> str | None:
        """Why the format's reader cannot take a file, if it cannot."""
        return None

    def check(self, job: Job) -> Sequence[str]:
        encodings = job.audio_encodings
        if self.audio_format == "flac" and "float32" in encodings:
            return ["FLAC holds no floats, so the version's float32 samples are rounded to 16 bits."]
        if not encodings or not self.describes_files:
            return ()
        if self.audio_format == "source" and not encodings & {"source", "flac"}:
            raise PrepError(
                "The version does not hold its sources' bytes. Run it with `load_audio: {dtype: source}`, "
                "or choose another `audio_format`."
            )
        files = [self.audio_file(job, row) for row in _row_of_each_kind(job)]
        notes = []
        if self.audio_format == "source" and "flac" in encodings:
            notes.append("Rows that the version stores as FLAC, such as segments and changed audio, stay FLAC.")
        if len(suffixes := sorted({file.suffix for file in files})) > 1:
            notes.append(f"The audio files are of several types: {', '.join(suffixes)}.")
        if rates := sorted({file.rate for file in files} - {job.sample_rate}):
            listed = ", ".join(map(str, rates))
            notes.append(f"Files have {listed} Hz where the version has {job.sample_rate}: their reader must resample.")
        if any(file.channels > 1 for file in files):
            notes.append("Files have several channels where the version has their mix: their reader must mix them.")
        return notes

    def audio_file(self, job: Job, row: Row) -> AudioFile:
        """Encode or copy a row's audio in the chosen `audio_format`."""
        reference = row[columns.AUDIO]
        if not self.describes_files:
            is_wav = self.audio_format == "wav" or (
                not self.audio_format and job.audio_encodings <= {"pcm16", "float32"}
            )
            return _wav(job, reference) if is_wav else _flac(job, reference)
        file = _opus(job, reference) if self.audio_format == "opus" else self._source(job, row)
        if cause := self.objection(job, file):
            raise _refusal(row, cause)
        return file

    def _source(self, job: Job, row: Row) -> AudioFile:
        from prep.media.audio.source_file import SourceFile

        reference = row[columns.AUDIO]
        is_source = reference["encoding"] == "source"
        source = SourceFile.parse(bytes(job.version.read_bytes(reference))) if is_source else None
        # Aligning to video changes a row's length, and not its stored bytes. An .mka is a track taken out of a video.
        if source is None or source.length != reference["shape"][0] or source.suffix == "mka":
            return _flac(job, reference)
        file = AudioFile(bytes(source.data), source.suffix, source.source_rate, source.frames, source.channels)
        if not self.reads_with_libsndfile:
            return file
        if (seen := _as_libsndfile_reads(file)) is None:
            raise _refusal(row, f"this format's reader decodes with libsndfile, which cannot read that .{file.suffix}")
        # libsndfile stops where it guesses that an MP3 with no length in its header ends.
        return seen if seen.duration > file.duration - _PADDING_SECONDS else _flac(job, reference)

    def file_values(self, file: AudioFile) -> dict[str, Any]:
        """What a row of a manifest says of its file, in addition to or in place of the version's columns."""
        if not self.describes_files:
            return {}
        stated = zip(FILE_FIELDS, (file.rate, file.samples, file.channels), strict=True)
        return {columns.DURATION: file.duration, **dict(stated)}

    def write_audio(self, shard: Shard, row: Row) -> tuple[str, AudioFile]:
        """Write the row's audio as a file of its own. Returns its path in the export too."""
        file = self.audio_file(shard.job, row)
        name = f"audio/{shard.media_folder}/{shard.name(row)}.{file.suffix}"
        shard.save(name, file.data)
        return name, file


def _refusal(row: Row, cause: str) -> PrepError:
    return PrepError(f"The audio of '{row[columns.ID]}' cannot be exported so: {cause}. Use `--audio-format flac`.")


def _row_of_each_kind(job: Job) -> Iterator[Row]:
    """Yield a row of each encoding and each source codec, rate and channel count, so that refusals come early."""
    for rows in map(job.version.rows, job.splits):
        kinds = rows.select([name for name in _SOURCE_KIND if name in rows.column_names])
        kinds = kinds.append_column("encoding", pc.struct_field(rows[columns.AUDIO], "encoding"))
        numbered = kinds.append_column("row", pa.arange(0, len(rows)))
        for number in sorted(numbered.group_by(kinds.column_names).aggregate([("row", "min")])["row_min"].to_pylist()):
            yield from rows.select([columns.ID, columns.AUDIO]).slice(number, 1).to_pylist()


def _wav(job: Job, reference: Row) -> AudioFile:
    samples = job.version.read_stored(reference)
    return AudioFile(as_wave(samples, job.sample_rate), "wav", job.sample_rate, len(samples))


def _flac(job: Job, reference: Row) -> AudioFile:
    rate, length = job.sample_rate, reference["shape"][0]
    if reference["encoding"] == "flac":
        stored = bytes(job.version.read_bytes(reference))
        if _flac_rate_and_length(stored) == (rate, length):
            return AudioFile(stored, "flac", rate, length)
    import soundfile

    file = io.BytesIO()
    soundfile.write(file, to_int16(job.version.read_stored(reference)), rate, "PCM_16", format="flac")
    return AudioFile(file.getvalue(), "flac", rate, length)


def _flac_rate_and_length(data: bytes) -> tuple[int, int]:
    """Read the rate and length from STREAMINFO: 20 bits of rate, 8 of channels and depth, and 36 of length."""
    bits = int.from_bytes(data[18:26])
    return bits >> 44, bits & (1 << 36) - 1


def _opus(job: Job, reference: Row) -> AudioFile:
    """Return the audio as Opus. Stored Opus is copied, as coding it again would lose more."""
    import soundfile

    from prep.media.audio.opus import encode_opus, opus_rate_and_length

    data = bytes(job.version.read_bytes(reference)) if reference["encoding"] == "opus" else None
    if data is None or opus_rate_and_length(data) != (job.sample_rate, reference["shape"][0]):
        data = encode_opus(job.version.read_stored(reference), job.sample_rate)
    # Opus has five rates, and codes any other at the next above.
    with soundfile.SoundFile(io.BytesIO(data)) as file:
        return AudioFile(data, "opus", file.samplerate, file.frames)


def _as_libsndfile_reads(file: AudioFile) -> AudioFile | None:
    """Return the file with the rate and length that libsndfile decodes it to, or None if it cannot."""
    import soundfile

    try:
        with soundfile.SoundFile(io.BytesIO(file.data)) as opened:
            samples = file.samples
            if (opened.samplerate, opened.frames) != (file.rate, samples):
                samples = sum(iter(lambda: len(opened.read(1 << 20, "int16")), 0))
            return file._replace(rate=opened.samplerate, samples=samples, channels=opened.channels)
    except soundfile.LibsndfileError:
        return None
