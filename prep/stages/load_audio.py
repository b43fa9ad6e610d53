"""The `load_audio` stage."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, ClassVar, Literal

import pyarrow as pa
import pyarrow.compute as pc
from pydantic import BeforeValidator, Field, StrictInt

from prep.core import columns
from prep.core.errors import Unreadable
from prep.core.extractors import Extracted, FileExtractor, Request, Results
from prep.core.settings import Settings
from prep.core.spans import END_TOLERANCE, Span
from prep.core.steps import Outcome
from prep.io.files import MediaFile
from prep.media.audio.stream import Choice, Raw
from prep.stages.common.notes import note
from prep.text.languages.codes import language_code

GAIN = "audio.gain"
CANCELLED = "audio.channels_cancel"


def _mean_is_none(channel: Any) -> Any:
    return None if channel == "mean" else channel


def _number_or_language(track: Any) -> Any:
    if isinstance(track, str) and track.isdecimal():
        return int(track)
    if isinstance(track, str) and language_code(track) is None:
        raise ValueError(f"'{track}' is neither a track's number nor a language, such as `hi`")
    return track


class RawAudio(Settings):
    """What files with no header hold."""

    format: Literal[
        "s16le", "s16be", "s24le", "s24be", "s32le", "s32be", "f32le", "f32be", "f64le", "f64be", "s8", "u8",
        "mulaw", "alaw", "g722", "gsm",
    ] = Field("s16le", description="FFmpeg's name for the kind of sample.")  # fmt: skip
    sample_rate: int = Field(ge=1000, le=384000, description="The files' own rate, in Hz.")
    channels: int = Field(1, ge=1, le=64, description="How many are interleaved.")


class LoadAudio(FileExtractor):
    """Decode each row's audio to mono samples at one rate."""

    version: ClassVar[int] = 5
    media: ClassVar[Literal["audio", "video"]] = "audio"
    measurements: ClassVar[Mapping[str, pa.DataType]] = {
        columns.SAMPLES: pa.int64(),
        columns.SAMPLE_RATE: pa.int32(),
        GAIN: pa.float32(),
        CANCELLED: pa.bool_(),
        columns.SOURCE_RATE: pa.int32(),
        columns.SOURCE_CHANNELS: pa.int32(),
        columns.SOURCE_CODEC: pa.string(),
        columns.SOURCE_SECONDS: pa.float64(),
        columns.CLIPPED: pa.float32(),
        columns.LEVEL: pa.float32(),
        columns.SOUNDING: pa.float32(),
        columns.SPEECH: pa.float32(),
        columns.BANDWIDTH: pa.float32(),
        columns.FINGERPRINT: pa.binary(),
    }

    sample_rate: int = Field(16000, ge=1000, le=384000, description="In Hz.")
    channel: Annotated[int | None, BeforeValidator(_mean_is_none)] = Field(
        None, ge=0, description="The channel to take, from 0, or `mean`. A channel that the manifest gives wins."
    )
    track: Annotated[Annotated[StrictInt, Field(ge=0)] | str | None, BeforeValidator(_number_or_language)] = Field(
        None,
        examples=[1, "hi"],
        description="An audio track's number, from 0, or its language. By default the file's default track.",
    )
    raw: RawAudio | None = Field(None, description="How to read files that have no header, such as `.pcm`.")
    dtype: Literal["int16", "float32", "flac", "source", "opus"] = Field(
        "int16",
        description="How samples are stored. `flac` holds the int16 values in about half the space. `source` gives "
        "them from each whole file's own bytes, and from FLAC for segments. `opus` is lossy, at 15 MB an hour.",
    )

    def payload_column(self) -> str:
        return columns.AUDIO

    @property
    def choice(self) -> Choice:
        raw = Raw(self.raw.format, self.raw.sample_rate, self.raw.channels) if self.raw else None
        return Choice(self.track, raw, language_code)

    def writes(self) -> Sequence[str]:
        return (*super().writes(), columns.DURATION)

    def extract(self, file: MediaFile, requests: Sequence[Request]) -> Results:
        from prep.media.audio.decode import decode_audio
        from prep.media.audio.waveform import Target

        spans = {position: self.with_channel(request.span) for position, request in enumerate(requests)}
        target = Target(self.sample_rate, "float32" if self.dtype == "float32" else "int16")
        for position, result in decode_audio(file, spans, target, self.choice):
            if isinstance(result, Unreadable):
                yield position, result
                continue
            measured = {
                columns.SAMPLES: len(result.samples),
                columns.SAMPLE_RATE: self.sample_rate,
                GAIN: result.gain,
                CANCELLED: result.cancelled,
                columns.SOURCE_RATE: result.source.rate,
                columns.SOURCE_CHANNELS: result.source.channels,
                columns.SOURCE_CODEC: result.source.codec,
                columns.SOURCE_SECONDS: len(result.samples) / self.sample_rate,
                columns.CLIPPED: result.clipped,
            }
            encoding: str = "pcm16" if self.dtype == "int16" else self.dtype
            encoded = None
            if encoding == "source":
                from prep.media.audio.storing import store_as_source

                encoding, encoded = store_as_source(file, spans[position], self.choice, result, self.sample_rate)
            yield position, Extracted(result.samples, measured, encoding, encoded)

    def can_share(self, file: MediaFile) -> bool:
        from prep.media.audio.decode import seeks_exactly

        return seeks_exactly(file, self.choice)

    def finish(self, result: Extracted) -> Extracted:
        from prep.media.audio.measures import measure

        assert result.payload is not None
        measures = measure(result.payload, self.sample_rate)
        measured = {
            **result.measurements,
            columns.LEVEL: measures.level,
            columns.SOUNDING: measures.sounding,
            columns.SPEECH: measures.speech,
            columns.BANDWIDTH: measures.bandwidth,
            columns.FINGERPRINT: measures.fingerprint,
        }
        encoded = result.encoded
        if self.dtype == "opus":
            from prep.media.audio.opus import encode_opus

            encoded = encode_opus(result.payload, self.sample_rate)
        return Extracted(result.payload, measured, result.encoding, encoded)

    def with_channel(self, span: Span) -> Span:
        return Span(span.offset, span.duration, self.channel) if span.channel is None else span

    def conclude(self, rows: pa.Table) -> Outcome:
        seconds = pc.divide(rows[columns.SAMPLES].cast(pa.float64()), float(self.sample_rate))
        remarks = {
            "were louder than full scale and were scaled down": pc.less(rows[GAIN], 1),
            "have channels that cancel, so one channel was taken": rows[CANCELLED],
        }
        if columns.STATED_DURATION in rows.column_names:
            gap = pc.subtract(seconds, rows[columns.STATED_DURATION])
            remarks[f"are over {END_TOLERANCE} s shorter than their manifest's duration"] = pc.less(gap, -END_TOLERANCE)
            remarks[f"are over {END_TOLERANCE} s longer than their manifest's duration"] = pc.greater(
                gap, END_TOLERANCE
            )
        notes = [line for remark, mask in remarks.items() for line in note(rows, mask, remark)]
        return Outcome(columns={columns.DURATION: seconds}, notes=notes)
