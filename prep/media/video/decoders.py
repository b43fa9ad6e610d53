"""Video decoders, each set up to notice all the damage that it can."""

import re
from collections.abc import Container, Iterator
from typing import cast

import av
from av.video.frame import PictureType

from prep.core.errors import Unreadable
from prep.media.video.frame import MOST_PIXELS
from prep.media.video.hdr import IPT_C2, UNSPECIFIED

_START_CODE = b"\0\0\1"
# H.264 and HEVC never have three zero bytes in a row inside a slice. Downloads and disks lose far more at a time.
_HOLE = bytes(16)
# VP8 and VP9 allow zeros, but only thousands of like decisions in a row would give this many.
_VPX_HOLE = bytes(256)
_HEVC_FIRST_KEY, _HEVC_PREFIX_SEI, _HEVC_DOLBY_VISION = 16, 39, 62
# The byte that opens a picture's first H.264 slice, where its type is P or B: 1, then 1, 010, 00110 or 00111.
_PREDICTED = re.compile(rb"[\xc0-\xff\xa0-\xaf\x98-\x9f]")


class Decoder:
    """Decodes a stream's packets, and tells which are damaged or key frames. Subclasses know one codec each."""

    # Most of FFmpeg's decoders mark the frames that they patch up. With `explode` they would stop at bad metadata.
    err_detect = "0"
    may_skip_frames = False
    """Whether a damaged frame can go missing with no error."""

    def __init__(self, context: av.VideoCodecContext) -> None:
        if context.width * context.height > MOST_PIXELS:
            size = f"{context.width} x {context.height}"
            raise Unreadable("too_large", f"its frames are {size}, and a frame may have {MOST_PIXELS:,} pixels")
        context.thread_count = 1
        # A stream can change its size on the way.
        context.options = {"max_pixels": str(MOST_PIXELS), "err_detect": self.err_detect}
        self.context = context
        self._is_dolby_vision = False

    def decode(self, packet: av.Packet | None) -> list[av.VideoFrame]:
        return self.context.decode(packet)

    def is_damaged(self, packet: av.Packet) -> bool:
        """Whether a packet that decodes with no error is damaged all the same."""
        return packet.is_corrupt or self._shows_damage(bytes(packet))

    def _shows_damage(self, data: bytes) -> bool:
        return False

    def is_shown(self, packet: av.Packet) -> bool:
        return not packet.is_discard

    def is_key(self, packet: av.Packet) -> bool:
        """Whether decoding gives the same frames if it starts here."""
        return packet.is_keyframe

    def stands_alone(self, frame: av.VideoFrame) -> bool:
        """Whether a frame is whole in a stream that lacks its start. Many decoders paint on grey."""
        if frame.pict_type == PictureType.NONE:
            # Some decoders give no types. One that reorders gives none to the grey frame itself.
            return not self.context.reorder_depth
        return frame.pict_type not in (PictureType.P, PictureType.B, PictureType.S)

    def check_colours(self, frame: av.VideoFrame) -> None:
        """Refuse Dolby Vision whose base layer is not HDR10, HLG or SDR. It would come out green and purple."""
        if frame.colorspace == IPT_C2 or (self._is_dolby_vision and frame.color_trc == UNSPECIFIED):
            raise Unreadable(
                "unsupported",
                "it is Dolby Vision with no HDR10, HLG or SDR layer, such as profile 5; "
                "convert it first, as with the ffmpeg command's libplacebo filter",
            )

    def with_metadata(self, frame: av.VideoFrame) -> av.VideoFrame:
        """A frame that has the side data which applies to this one."""
        return frame


class _Sliced(Decoder):
    slice_heads: Container[int]
    """The first bytes of the units that hold a picture."""

    def stands_alone(self, frame: av.VideoFrame) -> bool:
        return True

    def _slices(self, data: bytes) -> Iterator[bytes]:
        return (unit for unit in _units(data) if unit[0] in self.slice_heads)

    def _shows_damage(self, data: bytes) -> bool:
        return _HOLE in data and any(_HOLE in unit.rstrip(b"\0") for unit in self._slices(data))


class _H264(_Sliced):
    # Also refuses a slice that has bits left over.
    err_detect = "aggressive"
    slice_heads = frozenset(head for head in range(256) if 1 <= head & 31 <= 5)

    def is_key(self, packet: av.Packet) -> bool:
        """A stream with intra refresh also marks predicted frames, after which frames recover only gradually."""
        return packet.is_keyframe and not _PREDICTED.match(next(self._slices(bytes(packet)), b""), 1)


class _Hevc(_Sliced):
    # It marks no frame as damaged. Some encoders add a checksum of each picture.
    err_detect = "explode+crccheck"
    may_skip_frames = True
    slice_heads = frozenset(head for head in range(256) if head >> 1 & 63 < 32)

    def __init__(self, context: av.VideoCodecContext) -> None:
        super().__init__(context)
        self._has_started = False
        options = context.options
        try:
            context.open()
        except av.InvalidDataError:
            # The header has malformed metadata, which only a lenient decoder gets past.
            context.options = {**options, "err_detect": "0"}

    def decode(self, packet: av.Packet | None) -> list[av.VideoFrame]:
        if packet is not None and not self._has_started:
            # A stream that was cut from a longer one can begin with frames that refer to what was cut off.
            kinds = [unit[0] >> 1 for unit in self._slices(bytes(packet))]
            if kinds and max(kinds) < _HEVC_FIRST_KEY and not packet.is_keyframe:
                return []
            self._has_started = bool(kinds)
            self._is_dolby_vision = any(unit[0] >> 1 == _HEVC_DOLBY_VISION for unit in _units(bytes(packet)))
        try:
            return self.context.decode(packet)
        except av.InvalidDataError:
            # Malformed metadata comes before the picture, and does it no harm.
            if packet is None or (bare := _without_sei(packet)) is None:
                raise
            return self.context.decode(bare)


class _Mpeg(Decoder):
    """An MP4 that lists no key frames has FFmpeg mark them all, so the picture's own type counts too."""

    picture, type_at, type_bits, intra = b"\0\0\1\0", 5, 0x38, 0x08

    def is_key(self, packet: av.Packet) -> bool:
        if not packet.is_keyframe:
            return False
        data = bytes(packet)
        at = data.find(self.picture) + self.type_at
        return int.from_bytes(data[at : at + 1]) & self.type_bits == self.intra


class _Mpeg4(_Mpeg):
    picture, type_at, type_bits, intra = b"\0\0\1\xb6", 4, 0xC0, 0


class _MotionJpeg(Decoder):
    # It marks no frame as damaged.
    err_detect = "explode"

    def _shows_damage(self, data: bytes) -> bool:
        """FFmpeg does not notice data that runs out early. Spare bytes are no sign, because webcams leave them."""
        import simplejpeg

        try:
            simplejpeg.decode_jpeg(data, "GRAY", min_height=1, min_width=1)
        except ValueError as error:
            return "Corrupt JPEG data" in str(error) and "extraneous" not in str(error)
        return False


class _Vp9(Decoder):
    """libvpx checks where a frame's data ends, and so notices most damage. FFmpeg's own decoder notices little."""

    library = "libvpx-vp9"

    def __init__(self, context: av.VideoCodecContext) -> None:
        self._own = Decoder(context)
        self._key_frames: list[av.VideoFrame] = []
        name = self.library if self.library in av.codecs_available else context.name
        super().__init__(cast(av.VideoCodecContext, av.CodecContext.create(name, "r")))

    def decode(self, packet: av.Packet | None) -> list[av.VideoFrame]:
        uses_libvpx = self.context is not self._own.context
        if uses_libvpx and packet is not None and (packet.is_keyframe or not self._key_frames):
            # libvpx knows nothing of the container's metadata, and would allocate for any size that a header claims.
            frames = self._own.decode(packet)
            self._key_frames = frames or self._key_frames
            # PyAV's libvpx is built for 8 bits only.
            if frames and frames[0].format.components[0].bits > 8:
                self.context = self._own.context
                return frames
        return self.context.decode(packet)

    def _shows_damage(self, data: bytes) -> bool:
        return _VPX_HOLE in data.rstrip(b"\0")

    def with_metadata(self, frame: av.VideoFrame) -> av.VideoFrame:
        return self._key_frames[0] if self._key_frames else frame


class _Vp8(_Vp9):
    library = "libvpx"

    def is_shown(self, packet: av.Packet) -> bool:
        # A hidden reference frame is a packet of its own.
        return not packet.is_discard and bool(bytes(packet)[0] & 0x10)


_DECODERS: dict[str, type[Decoder]] = {
    "h264": _H264,
    "hevc": _Hevc,
    "mjpeg": _MotionJpeg,
    "vp8": _Vp8,
    "vp9": _Vp9,
    "mpeg1video": _Mpeg,
    "mpeg2video": _Mpeg,
    "mpeg4": _Mpeg4,
}


def decoder_for(context: av.VideoCodecContext) -> Decoder:
    return _DECODERS.get(context.codec.canonical_name, Decoder)(context)


def _has_start_codes(data: bytes) -> bool:
    return data.startswith(b"\0" + _START_CODE)


def _units(data: bytes) -> Iterator[bytes]:
    if _has_start_codes(data):
        yield from filter(None, data.split(_START_CODE)[1:])
        return
    position = 0
    while position < len(data):
        length = int.from_bytes(data[position : position + 4])
        if unit := data[position + 4 : position + 4 + length]:
            yield unit
        position += 4 + length


def _without_sei(packet: av.Packet) -> av.Packet | None:
    """None if the HEVC packet has no metadata before its picture."""
    data = bytes(packet)
    units = list(_units(data))
    kept = [unit for unit in units if unit[0] >> 1 & 63 != _HEVC_PREFIX_SEI]
    if len(kept) in (0, len(units)):
        return None
    joined = b"".join((_START_CODE if _has_start_codes(data) else len(unit).to_bytes(4)) + unit for unit in kept)
    # Made from a size, a packet gets the padding that decoders read into.
    bare = av.Packet(len(joined))
    bare.update(joined)
    bare.pts, bare.dts, bare.duration = packet.pts, packet.dts, packet.duration
    return bare
