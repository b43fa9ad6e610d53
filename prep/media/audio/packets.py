"""Decoding an audio track's packets, and telling damage from the partial frames at the ends of a cut stream."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import cast

import av
from av.container import InputContainer

from prep.core.errors import Unreadable
from prep.media.audio.amr import decode_amr, is_amr
from prep.media.audio.placement import SHORTEST_PAUSE
from prep.media.timeline import keep_only

# Containers split these codecs anywhere, so a file that was cut from a longer one starts and ends inside a frame.
_BYTE_STREAMS = ("ac3", "eac3", "mp1", "mp2", "mp3", "dts", "aac_latm", "truehd", "mlp")
# With no container, half a frame at the end is the only sign of a file that was cut short.
_BARE = ("aac", "ac3", "eac3", "dts", "truehd", "mlp", "loas", "flac")
_MOST_LEADING_FRAGMENTS = 2
_LONGEST_FRAGMENT = 4096
# Random bytes can pass for a frame or two.
_FRAMES_PER_FRAGMENT = 4


def _decode_mpeg(decoder: av.AudioCodecContext, packet: av.Packet) -> list[av.AudioFrame]:
    frames = decoder.decode(packet)
    for frame in frames:
        # Where the rate changes, FFmpeg gives the first frame the old one.
        frame.sample_rate = decoder.sample_rate
    return frames


def _decoder(container: InputContainer, track: av.AudioStream) -> Callable[[av.Packet], list[av.AudioFrame]]:
    decoder = track.codec_context
    decoder.thread_count = 1
    if is_amr(decoder):
        return partial(decode_amr, decoder)
    if decoder.name in ("mp1", "mp2"):
        # FFmpeg's default works in integers, and so clips a loud file before we see it.
        decoder = cast(av.AudioCodecContext, av.CodecContext.create(f"{decoder.name}float", "r"))
        # With it, a frame's time moves on when the encoder's delay is cut from its start.
        decoder.options = {"pkt_timebase": str(track.time_base)}
    elif decoder.name == "flac":
        decoder.options = {"err_detect": "crccheck+explode"}
    elif decoder.name == "alac" and container.format.name == "caf":
        # Its last packet is short already, and FFmpeg would cut the padding from it a second time.
        decoder.options = {"flags2": "+skip_manual"}
    return partial(_decode_mpeg, decoder) if container.format.name == "mp3" else decoder.decode


def _flac_checksum(data: bytes) -> int:
    """The CRC-16, which is 0 over whole frames."""
    checksum = 0
    for byte in data:
        checksum ^= byte << 8
        for _ in range(8):
            checksum = checksum << 1 ^ (0x18005 if checksum >> 15 else 0)
    return checksum


def _packets(container: InputContainer, track: av.AudioStream, least_bytes: int) -> Iterator[av.Packet]:
    keep_only(container, track)
    size, last = 0, None
    for packet in container.demux(track):
        if length := packet.size:
            size, last = size + length, packet
        yield packet
    if size < least_bytes:
        raise Unreadable("corrupt", f"it has {least_bytes:,} bytes of audio, and only {size:,} can be decoded")
    # Where a FLAC's last frame has a damaged header, FFmpeg leaves it on the one before.
    if least_bytes and last is not None and _flac_checksum(bytes(last)):
        raise Unreadable("corrupt", "its last frame is damaged")
    if container.format.name == "avi":
        # FFmpeg passes over a damaged chunk without counting it, which makes all later audio early.
        chunks = [entry.size for entry in track.index_entries if entry.size]
        if chunks and sum(chunks) - size >= min(chunks):
            detail = f"its index lists {sum(chunks):,} bytes of audio, and only {size:,} can be found"
            raise Unreadable("corrupt", detail)


def _check_gap(last: av.AudioFrame | None, last_time: float | None, time: float | None, is_flac: bool) -> None:
    """Raise if audio was skipped between two frames. FLAC numbers its samples, so there any gap counts."""
    if is_flac and time is None:
        raise Unreadable("corrupt", f"a frame is damaged, near {last_time or 0:.2f} s")
    if last is not None and last_time is not None and time is not None:
        end = last_time + last.samples / last.sample_rate
        if time - end >= (1e-6 if is_flac else SHORTEST_PAUSE):
            raise Unreadable("corrupt", f"its audio cannot be decoded from {end:.2f} s to {time:.2f} s")


def decode_frames(container: InputContainer, track: av.AudioStream, least_bytes: int = 0) -> Iterator[av.AudioFrame]:
    """Yield the track's frames. A packet that cannot be decoded raises, unless it is a partial frame at either end."""
    decode, kind = _decoder(container, track), container.format.name
    is_stream = track.codec_context.codec.canonical_name in _BYTE_STREAMS or kind in ("aac", "mpegts")
    errors: list[av.FFmpegError] = []
    last, last_time = None, None
    count, bad_bytes, is_at_end, has_skipped = 0, 0, False, False
    for packet in _packets(container, track, least_bytes):
        if is_at_end and packet.size:
            raise errors[-1]
        try:
            frames = decode(packet)
        except av.FFmpegError as error:
            errors.append(error)
            bad_bytes += packet.size
            # In a program stream, FFmpeg can follow false headers for several packets before it finds a frame.
            is_brief = len(errors) <= _MOST_LEADING_FRAGMENTS or (kind == "mpeg" and bad_bytes <= 2 * _LONGEST_FRAGMENT)
            is_first = is_stream and not count and is_brief
            # A WAV file is padded to an even length.
            is_last = (is_stream and kind not in _BARE and packet.size <= _LONGEST_FRAGMENT) or packet.size == 1
            if isinstance(error, MemoryError) or not (is_first or is_last):
                raise
            is_at_end = not is_first
            continue
        if not frames:
            has_skipped = True
            continue
        if has_skipped or kind == "flac":
            _check_gap(last, last_time, frames[0].time, kind == "flac")
        # The caller clears a frame's time.
        last, last_time, has_skipped = frames[-1], frames[-1].time, False
        count += len(frames)
        yield from frames
    if count < _FRAMES_PER_FRAGMENT * len(errors):
        raise errors[0]
