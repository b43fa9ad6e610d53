"""Choosing a decoder for a file, and cutting rows out of it."""

# The functions inside `_sweep` would otherwise evaluate their annotations for each file.
from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, suppress
from dataclasses import replace
from functools import partial

from prep.core.errors import Unreadable
from prep.core.spans import END_TOLERANCE, Span, to_samples
from prep.io.files import MediaFile
from prep.media.audio.stream import AS_STORED, AudioStream, Blocks, Choice, Understated
from prep.media.audio.waveform import MonoConverter, Result, Target, Waveform, WaveformBuilder
from prep.media.integrity.headers import Header, check_complete

Results = Iterator[tuple[int, Waveform | Unreadable]]


def decode_audio(file: MediaFile, spans: Mapping[int, Span], target: Target, choice: Choice = AS_STORED) -> Results:
    """Yield each span's key and waveform. A later result for a key replaces an earlier one."""
    retry = {}
    for key, result in decode_spans(file, spans, partial(WaveformBuilder, target), choice):
        if isinstance(result, int):
            retry[key] = replace(spans[key], channel=result)
        else:
            yield key, result
    if retry:
        for key, again in decode_audio(file, retry, target, choice):
            yield key, replace(again, cancelled=True) if isinstance(again, Waveform) else again


def probe_seconds(file: MediaFile, choice: Choice = AS_STORED) -> float:
    """The duration from the file's header, or by counting samples where it states none."""
    header = _header(file, choice)
    if _suits_sndfile(header) and (header.states_length or header.kind == "pcm"):
        from prep.media.audio.sndfile import Refused, open_sndfile

        with suppress(Refused), open_sndfile(file, header) as stream:
            if not header.may_be_cut or _reaches_its_end(stream):
                return (stream.frames or 0) / stream.rate
            header = header._replace(understates=True)
    with _open_track(file, header, choice) as stream:
        return (stream.frames or sum(map(len, stream.read_all()))) / stream.rate


def seeks_exactly(file: MediaFile, choice: Choice = AS_STORED) -> bool:
    """Whether a span can be read alone. If not, any span costs the decoding of the whole file."""
    header = _header(file, choice)
    if header.kind in ("pcm", "flac") and _suits_sndfile(header):
        from prep.media.audio.sndfile import Refused, open_sndfile

        with suppress(Refused), open_sndfile(file, header) as stream:
            return stream.read_range is not None and (not header.may_be_cut or _reaches_its_end(stream))
    return False


def _header(file: MediaFile, choice: Choice) -> Header:
    header = check_complete(file)
    # Bare samples can start as an MP3 frame does.
    if choice.raw and header.kind in ("unknown", "mp3"):
        from prep.media.audio.container import has_a_format

        if not has_a_format(file, header):
            return Header("raw", understates=True, states_length=False)
    # Only FFmpeg knows of tracks.
    needs_ffmpeg = choice.by_ffmpeg or (isinstance(choice.track, int) and choice.track)
    return header._replace(understates=True) if needs_ffmpeg else header


def _suits_sndfile(header: Header) -> bool:
    return header.kind in ("pcm", "flac", "mp3", "ogg") and not header.understates


def _open_track(file: MediaFile, header: Header, choice: Choice) -> AbstractContextManager[AudioStream]:
    from prep.media.audio.container import open_track

    return open_track(file, header, choice)


def _check_end(stream: AudioStream) -> None:
    if stream.frames and stream.read_range:
        list(stream.read_range(stream.frames - 1, stream.frames))


def _reaches_its_end(stream: AudioStream) -> bool:
    with suppress(Unreadable):
        _check_end(stream)
        return True
    return False


# An int in place of a result is the channel to take, because the span's channels cancel.
_Attempts = Iterator[tuple[int, Result | Unreadable | int]]
_Start = Callable[[AudioStream, int | None], MonoConverter[Result]]


def decode_spans(file: MediaFile, spans: Mapping[int, Span], new: _Start[Result], choice: Choice) -> _Attempts[Result]:
    """Try the decoders from fastest to most forgiving. Each is imported only for a corpus that needs it."""
    header = _header(file, choice)
    if header.kind == "flac" and not header.understates:
        from prep.media.audio.flac import open_flac

        try:
            # On any damage, start again with a decoder that can say which spans it touches.
            with suppress(Unreadable), open_flac(file) as stream:
                if _need_most(spans, (stream.frames or 0) / stream.rate):
                    yield from _sweep(stream, stream.read_all(), spans, new)
                    return
        except Understated:
            header = header._replace(understates=True)
    if _suits_sndfile(header):
        from prep.media.audio.sndfile import Refused, open_sndfile

        with suppress(Refused), open_sndfile(file, header) as stream:
            if header.may_be_cut and not _reaches_its_end(stream):
                header = header._replace(understates=True)
                raise Refused
            if stream.read_range is None or (header.kind == "pcm" and list(spans.values()) == [Span()]):
                yield from _sweep(stream, stream.read_all(), spans, new)
            else:
                yield from _seek_each(stream, spans, new)
            return
    with _open_track(file, header, choice) as stream:
        yield from _sweep(stream, stream.read_all(), spans, new)


def _need_most(spans: Mapping[int, Span], seconds: float) -> bool:
    """Whether the spans cover half of a recording, or reach past its end, where another may have been joined on."""
    is_past_end = any(span.end > seconds + END_TOLERANCE for span in spans.values())
    return is_past_end or sum(span.end - span.offset for span in spans.values()) >= seconds / 2


def _frame_range(span: Span, rate: int) -> tuple[int, float]:
    start = to_samples(span.offset, rate)
    return start, math.inf if span.duration is None else start + to_samples(span.duration, rate)


def _seek_each(stream: AudioStream, spans: Mapping[int, Span], new: _Start[Result]) -> _Attempts[Result]:
    assert stream.read_range is not None
    frames = stream.frames or 0
    # A missing end must reject the early spans too.
    _check_end(stream)
    for key, span in spans.items():
        start, stop = (int(min(frame, frames)) for frame in _frame_range(span, stream.rate))
        try:
            blocks = stream.read_range(start, stop) if start < stop else iter(())
            yield from _sweep(stream, blocks, {key: span}, new, start if start < stop else frames)
        except Unreadable as error:
            yield key, error


def _sweep(
    stream: AudioStream, blocks: Blocks, spans: Mapping[int, Span], new: _Start[Result], at: int = 0
) -> _Attempts[Result]:
    """Hand each block to the spans that it overlaps.

    All blocks are read even when the spans end early, so that damage shows whichever spans were asked for.
    """
    ranges = {key: _frame_range(span, stream.rate) for key, span in spans.items()}
    waiting = sorted(spans, key=ranges.__getitem__, reverse=True)
    builders: dict[int, MonoConverter[Result]] = {}
    started: list[int] = []

    def builder(key: int) -> MonoConverter[Result]:
        if key not in builders:
            builders[key] = new(stream, spans[key].channel)
        return builders[key]

    def finish(key: int, seconds: float) -> Result | Unreadable | int:
        try:
            spans[key].check_within(seconds)
            channel = builder(key).channel_to_take_instead()
            return builder(key).finish() if channel is None else channel
        except Unreadable as error:
            return error
        finally:
            builders.pop(key, None)

    for block in blocks:
        end = at + len(block)
        while waiting and ranges[waiting[-1]][0] < end:
            started.append(waiting.pop())
        for key in list(started):
            start, stop = ranges[key]
            try:
                spans[key].check_not_too_long(max(end, stream.frames or 0) / stream.rate, builder(key).longest_seconds)
                builder(key).add(block[max(start - at, 0) : int(min(stop, end)) - at])
            except Unreadable as error:
                started.remove(key)
                yield key, error
                continue
            if stop <= end:
                started.remove(key)
                yield key, finish(key, math.inf)
        at = end
    for key in started + waiting:
        yield key, finish(key, at / stream.rate)
