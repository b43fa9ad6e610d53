"""A row's media for the browser: a kept row's from the version, and any other's from its source."""

import io
from dataclasses import dataclass
from functools import lru_cache
from threading import Lock
from typing import Any

import numpy as np

from prep.core import columns
from prep.core.errors import PrepError, Unreadable
from prep.core.extractors import FileExtractor, Request
from prep.core.spans import Span
from prep.io.files import MediaFile
from prep.io.locations import Location
from prep.media.payloads import to_int16
from prep.report.explore.table import REASON, RowTable
from prep.store.cache.rejected_rows import read_rejected
from prep.store.references import reference_columns

_LONGEST_AUDIO, _LONGEST_VIDEO = 600.0, 60.0
_FATAL_REASONS = ("crashed", "timed_out", "out_of_memory")
_PEAKS = 600
_SOURCE_FPS, _SOURCE_SIDE = 25.0, 256
_PLAYABLE_RATES = 8000, 48000
_PLACES = {
    columns.AUDIO: (columns.AUDIO_FILE, columns.AUDIO_MEMBER),
    columns.VIDEO: (columns.VIDEO_FILE, columns.VIDEO_MEMBER),
}


@dataclass
class _Clip:
    audio: np.ndarray | None = None
    rate: int = 0
    video: np.ndarray | None = None
    fps: float = 0.0
    note: str = ""

    @property
    def seconds(self) -> float:
        if self.audio is not None:
            return len(self.audio) / self.rate
        return 0.0 if self.video is None else len(self.video) / self.fps


def _extract(loader: FileExtractor, file: MediaFile, span: Span) -> np.ndarray:
    result = dict(loader.extract(file, [Request(span, {})]))[0]
    if isinstance(result, Unreadable):
        raise result
    assert result.payload is not None
    return result.payload


class RowMedia:
    def __init__(self, table: RowTable) -> None:
        self._table = table
        # A player asks for several things of one row at once, and for each range of them.
        self._decoding = Lock()
        self._clip = lru_cache(2)(self._load)
        self._encoded = lru_cache(4)(self._encode)

    def outline(self, number: int) -> dict[str, Any]:
        """The clip's length, and the envelope of its waveform."""
        with self._decoding:
            clip = self._clip(number)
        found = {"seconds": clip.seconds, "rate": clip.rate, "has_video": clip.video is not None, "note": clip.note}
        if clip.audio is not None:
            starts = np.unique(np.arange(_PEAKS) * len(clip.audio) // _PEAKS)
            # Quiet rows are drawn larger, but silence stays flat.
            scale = max(float(np.abs(clip.audio).max()), 0.05)
            for name, extreme in (("lows", np.minimum), ("highs", np.maximum)):
                found[name] = np.round(extreme.reduceat(clip.audio, starts).astype(float) / scale, 3).tolist()
        return found

    def encoded(self, number: int, kind: str) -> tuple[bytes, str]:
        """The `audio`, `video` or `spectrogram`, and its MIME type."""
        with self._decoding:
            return self._encoded(number, kind)

    def _encode(self, number: int, kind: str) -> tuple[bytes, str]:
        clip, file = self._clip(number), io.BytesIO()
        if kind == "video" and clip.video is not None:
            from prep.media.video.encoding import write_playable

            write_playable(file, clip.video, clip.fps, clip.audio, clip.rate)
            return file.getvalue(), "video/mp4"
        if kind == "video" or clip.audio is None:
            raise PrepError(f"This row has no {kind}.")
        if kind == "spectrogram":
            from prep.report.previews import spectrogram

            return spectrogram(clip.audio), "image/jpeg"
        import soundfile
        import soxr

        # Not the report's small clips, whose own noise a listener would take for the recording's.
        rate = int(np.clip(clip.rate, *_PLAYABLE_RATES))
        samples = clip.audio if rate == clip.rate else soxr.resample(clip.audio, clip.rate, rate)
        soundfile.write(file, to_int16(samples), rate, format="WAV")
        return file.getvalue(), "audio/wav"

    def _load(self, number: int) -> _Clip:
        clip, notes, table = _Clip(), [], self._table
        loaded = [name for name in _PLACES if name in reference_columns(table.rows.schema)]
        names, is_cut = loaded or list(_PLACES), False
        has_video = columns.VIDEO in names and table.value(columns.VIDEO_FILE, number)
        longest = _LONGEST_VIDEO if has_video else _LONGEST_AUDIO
        for name in names:
            if name in loaded and (reference := table.value(name, number)):
                values = table.version.read(reference)
                rate = table.value(columns.SAMPLE_RATE if name == columns.AUDIO else columns.FPS, number)
            elif path := table.value(_PLACES[name][0], number):
                try:
                    values, rate = self._from_source(name, number, longest)
                    notes.append("Played from its source.")
                except Exception as error:  # A damaged file can make a decoder raise anything.
                    notes.append(f"The {name} of {path} cannot be played: {getattr(error, 'strerror', None) or error}.")
                    continue
            else:
                continue
            is_cut |= len(values) >= round(longest * rate)
            if not len(values := values[: round(longest * rate)].copy()):
                continue
            if name == columns.AUDIO:
                clip.audio, clip.rate = values, rate
            else:
                clip.video, clip.fps = values, rate
        clip.note = " ".join([*dict.fromkeys(notes), *[f"These are its first {longest:g} s."] * is_cut])
        if clip.audio is None and clip.video is None:
            raise PrepError(clip.note or self._why_none(number))
        return clip

    def _why_none(self, number: int) -> str:
        if number >= self._table.kept and read_rejected(self._table.version) is None:
            return "A version holds no text or media of its rejected rows. Run its pipeline here to make them playable."
        return "This row names no media."

    def _from_source(self, name: str, number: int, longest: float) -> tuple[np.ndarray, float]:
        """Decode a row from its source as the pipeline's loader would, but with the whole frame of a video."""
        from prep.stages.load_audio import LoadAudio
        from prep.stages.load_video import LoadVideo

        value, stages = self._table.value, self._table.version.info["pipeline"]["stages"]
        path, member = (value(column, number) for column in _PLACES[name])
        # It would do the same to this process.
        if (reason := value(REASON, number)) in _FATAL_REASONS:
            raise PrepError(f"it was rejected as {reason}, and decoding it could stop this page too")
        # A version may come from anyone. A Kaldi pipe is a command, and a Lhotse cut may hold one.
        if (member or "").partition(":")[0] in ("command", "lhotse"):
            raise PrepError("it is made by a command or a Lhotse recipe, which only `prep run` carries out")
        file, offset = MediaFile(Location(path, member)), value(columns.OFFSET, number)
        seconds = None if offset is None else value(columns.STATED_DURATION, number)
        options: dict[str, Any] = next((stage[f"load_{name}"] for stage in stages if f"load_{name}" in stage), {})

        def first(loader: FileExtractor, most: float) -> np.ndarray:
            channel = value(columns.AUDIO_CHANNEL, number) if name == columns.AUDIO else None
            if seconds is not None:
                return _extract(loader, file, Span(offset, min(seconds, most), channel))
            try:
                return _extract(loader, file, Span(offset or 0.0, most, channel))
            except Unreadable:  # It is shorter than that.
                return _extract(loader, file, Span(offset or 0.0, None, channel))

        if name == columns.AUDIO:
            loader = LoadAudio.model_validate({**options, "dtype": "float32"})
            return first(loader, longest), loader.sample_rate
        video = {"fps": _SOURCE_FPS, "folder_fps": options.get("folder_fps", _SOURCE_FPS), "color": "rgb"}
        video["deinterlace"] = options.get("deinterlace", "auto")
        sides = first(LoadVideo.model_validate(video | {"size": "source"}), 2 / _SOURCE_FPS).shape[2:]
        size = [2 * max(1, round(side * min(1, _SOURCE_SIDE / max(sides)) / 2)) for side in sides]
        return first(LoadVideo.model_validate(video | {"size": size}), longest), _SOURCE_FPS
