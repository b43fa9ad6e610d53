"""Reading a long recording in mono blocks, with flat memory, at the times that `decode_audio` gives its samples."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import NamedTuple, Protocol

import numpy as np

from prep.core.errors import Unreadable
from prep.core.spans import Span
from prep.io.files import MediaFile
from prep.media.audio.decode import decode_spans
from prep.media.audio.stream import AudioStream, Choice
from prep.media.audio.waveform import MonoConverter, Result, peak_of
from prep.media.payloads import to_float32


class BlockConsumer(Protocol[Result]):
    """Works on one span of a recording. Its result must not depend on where the blocks end."""

    def add(self, samples: np.ndarray) -> None:
        """Take the next samples: float32 in [-1, 1], of any length but 0. The array is the consumer's own."""

    def finish(self) -> Result: ...


class _TooLoud(NamedTuple):
    peak: float


class _Feeder(MonoConverter[Result | _TooLoud]):
    # The longest audiobooks.
    longest_seconds = 72 * 3600

    def __init__(
        self,
        start: Callable[[], BlockConsumer[Result]],
        rate: int,
        peak: float,
        source: AudioStream,
        channel: int | None,
    ) -> None:
        super().__init__(source, rate, channel)
        self._consumer, self._peak = start(), peak

    def _keep(self, piece: np.ndarray) -> None:
        if not len(piece) or self._source_peak > self._peak:
            return
        if piece.dtype == np.int16:
            self._consumer.add(to_float32(piece))
        else:
            peak_of(piece)  # Refuses NaN.
            self._consumer.add(np.clip(piece / np.float32(self._peak), -1, 1))

    def finish(self) -> Result | _TooLoud:
        self._flush()
        return _TooLoud(self._source_peak) if self._source_peak > self._peak else self._consumer.finish()


def consume_blocks(
    file: MediaFile,
    spans: Mapping[int, Span],
    rate: int,
    choice: Choice,
    start: Callable[[], BlockConsumer[Result]],
    peak: float = 1.0,
) -> Iterator[tuple[int, Result | Unreadable]]:
    """Feed each span, divided by `peak`, to a consumer from `start`, and yield the span's key and result.

    A span starts over with a new consumer if its decoder gives up, its channels cancel, or its floats exceed full
    scale. A later result for a key replaces an earlier one.
    """
    retry: dict[float, dict[int, Span]] = {}
    for key, result in decode_spans(file, spans, partial(_Feeder, start, rate, peak), choice):
        if isinstance(result, int):
            retry.setdefault(peak, {})[key] = replace(spans[key], channel=result)
        elif isinstance(result, _TooLoud):
            retry.setdefault(result.peak, {})[key] = spans[key]
        else:
            yield key, result
    for found, again in retry.items():
        yield from consume_blocks(file, again, rate, choice, start, found)
