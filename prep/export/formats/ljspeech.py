"""LJSpeech's layout, which TTS toolkits read: `id|raw|normalised` lines in metadata.csv, and wavs/ beside it."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import ClassVar, Self

import pyarrow as pa
import pyarrow.compute as pc
from pydantic import model_validator

from prep.core import columns
from prep.export.audio import AudioFiles
from prep.export.base import Pairing
from prep.export.formats.label_files import line_notes, one_line
from prep.export.names import file_name
from prep.export.shards import Job, Shard
from prep.io.wrapping import as_wave
from prep.media.payloads import to_int16

_RAW_TEXT = "raw_text"
_USUAL_RATE = 22050


def _cell(text: str | None) -> str:
    """Make a transcript fit one cell. The layout has no quoting, so a quote stays as it is and a pipe cannot."""
    return one_line(text and text.replace("|", " "))


def _short_name(row_id: str) -> str:
    """Return an id as a plain name if it can be one: `book/a.wav@1.5-4` gives `book_a_1_5-4`."""
    short = re.sub(r"[/.@+ ]", "_", re.sub(r"(?i)\.(wav|flac|mp3|m4a|ogg|opus|mp4)(?=@|$)", "", row_id))
    return short if file_name(short) == short else file_name(row_id)


def _folder(job: Job, split: str) -> str:
    """Return a split's folder.

    The layout has no splits, so the first for training is at the top and others lie below.
    """
    first = max(job.splits, key=lambda name: job.version.splits[name]["training"])
    return "" if split == first else f"{split}/"


class Ljspeech(AudioFiles):
    needs: ClassVar[Sequence[str]] = (columns.AUDIO, columns.TEXT)

    @model_validator(mode="after")
    def _holds_wav_only(self) -> Self:
        if self.audio_format not in (None, "wav"):
            raise ValueError("its readers look for wavs/ID.wav. Leave out `audio_format`, or choose another format")
        return self

    def pairing(self) -> Pairing | None:
        return Pairing("*metadata.csv", ["*.wav"])

    def plan_shards(self, job: Job, split: str) -> list[Shard]:
        names = {row_id: _short_name(row_id).lower() for row_id in job.version.rows(split)[columns.ID].to_pylist()}
        counts = Counter(names.values())
        clashing = frozenset(row_id for row_id, name in names.items() if counts[name] > 1)
        return [replace(shard, clashing_ids=clashing) for shard in super().plan_shards(job, split)]

    def carries(self, column: pa.Field) -> bool:
        if column.name == _RAW_TEXT:
            return pa.types.is_string(column.type)
        return column.name in (columns.ID, columns.AUDIO, columns.TEXT, columns.DURATION)

    def check(self, job: Job) -> Sequence[str]:
        notes = []
        if "float32" in job.audio_encodings:
            notes.append("LJSpeech has 16-bit audio, so the version's float32 samples are rounded.")
        if job.sample_rate != _USUAL_RATE:
            notes.append(
                f"The audio has {job.sample_rate} Hz, and recipes for LJSpeech expect {_USUAL_RATE}. "
                f"Set their rate, or `load_audio: {{sample_rate: {_USUAL_RATE}}}`."
            )
        for split in job.splits:
            rows = job.rows(split)
            text = rows[columns.TEXT]
            if _RAW_TEXT in job.columns:
                text = pc.binary_join_element_wise(rows[_RAW_TEXT].fill_null(""), text, "")
            notes += line_notes(text, split, "a '|', which parts the columns and so becomes a space")
        return notes

    def write_shard(self, shard: Shard) -> None:
        job, folder = shard.job, _folder(shard.job, shard.split)
        with shard.append(f"{folder}metadata.csv") as metadata:
            for row in shard.rows():
                # People read these names, since the layout has no other place for an id.
                name = shard.name(row) if row[columns.ID] in shard.clashing_ids else _short_name(row[columns.ID])
                text = _cell(row[columns.TEXT])
                samples = to_int16(job.version.read_stored(row[columns.AUDIO]))
                shard.save(f"{folder}wavs/{name}.wav", as_wave(samples, job.sample_rate))
                # Readers take the raw text where the other is empty, so a row with no transcript has neither.
                raw = text and (_cell(row.get(_RAW_TEXT)) or text)
                metadata.write(f"{name}|{raw}|{text}\n".encode())
