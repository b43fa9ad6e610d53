"""Video as cameras make it: interlaced, HDR, and with pixels that are not square."""

import io
import json
from fractions import Fraction

import av
import numpy as np
import pytest
from video.footage import cut, read_frames, write_video

from prep.config.init.template import pipeline_text
from prep.core.errors import Unreadable
from prep.core.extractors import Request
from prep.core.spans import Span
from prep.io.files import MediaFile
from prep.sources.discovery.survey import survey_corpus
from prep.stages.load_video import LoadVideo

HLG, PQ = 18, 16


def scene(count, height=96, width=128):
    """Grey frames in which a small striped patch moves over a still, finely lined background."""
    y, x = np.mgrid[:height, :width]
    still = 110 + 30 * np.sin(y * 1.9) * (x < width // 4)
    patch = (abs(y - height // 2) < 16) & (abs(x - width // 2) < 24)
    frames = [np.where(patch, 128 + 80 * np.sin((x - 3 * n) / 7), still) for n in range(count)]
    return np.rint(frames).astype(np.uint8)


def weave(instants, parity):
    first = 0 if parity == "tff" else 1
    frames = instants[1::2].copy()
    frames[:, first::2] = instants[::2, first::2]
    return frames


def write_fields(path, frames, codec, options, parity, pix_fmt="yuv420p", order=None):
    """With no `parity`, the frames are not flagged."""
    height, width = frames.shape[1:]
    graph = av.filter.Graph()
    source = graph.add_buffer(width=width, height=height, format=pix_fmt, time_base=Fraction(1, 25))
    graph.link_nodes(source, graph.add("setfield", parity or "prog"), graph.add("buffersink")).configure()
    with av.open(path, "w") as container:
        stream = container.add_stream(codec, rate=25, options=dict(options))
        encoder = stream.codec_context
        encoder.width, encoder.height, encoder.pix_fmt, encoder.thread_count = width, height, pix_fmt, 1
        if order:
            encoder.field_order = order
        for number, pixels in enumerate(frames):
            frame = av.VideoFrame.from_ndarray(np.stack([pixels] * 3, -1)).reformat(format=pix_fmt)
            frame.pts, frame.time_base = number, Fraction(1, 25)
            graph.push(frame)
            container.mux(stream.encode(graph.pull()))
        container.mux(stream.encode())
    return path


def pixels_of(path, span=(0, None), **options):
    return cut(path, [span], **options)[0].payload


def error(got, wanted):
    """The mean over the worst frame's moving middle."""
    height, width = wanted.shape[1:]
    middle = np.s_[:, height // 2 - 12 : height // 2 + 12, width // 2 - 20 : width // 2 + 20]
    return np.abs(got[:, 0].astype(float) - wanted)[middle].mean(axis=(1, 2)).max()


MBAFF = ("libx264", {"flags": "+ildct+ilme", "crf": "8", "g": "6", "bf": "2", "preset": "veryfast"})
MPEG2 = ("mpeg2video", {"flags": "+ildct+ilme", "qmin": "1", "qmax": "2", "g": "6", "bf": "2"})
INTERLACED = {"a.mp4": MBAFF, "a.ts": MBAFF, "a.vob": MPEG2, "a.mkv": MPEG2}


@pytest.mark.parametrize("parity", ["tff", "bff"])
@pytest.mark.parametrize("name", INTERLACED)
def test_each_field_becomes_the_frame_of_its_instant(tmp_path, name, parity):
    instants = scene(40)
    path = write_fields(tmp_path / name, weave(instants, parity), *INTERLACED[name], parity)
    assert error(read_frames(path)[:, None, ..., 1], instants[::2]) > 8
    assert error(pixels_of(path), instants[::2]) < 2.5
    whole = pixels_of(path, fps=50)
    assert error(whole, instants) < 2.5
    for first in range(0, 36, 3):
        assert np.array_equal(pixels_of(path, (first / 50, 0.08), fps=50), whole[first : first + 4]), first


def golomb(value):
    return f"{value + 1:b}".zfill(2 * (value + 1).bit_length() - 1)


def padded(bits):
    return int(bits + "0" * (-len(bits) % 8), 2).to_bytes(-(-len(bits) // 8))


def write_field_pictures(path, instants, parity):
    """H.264 with a picture for each field, as AVCHD has, which x264 cannot write. Macroblocks are uncompressed."""
    across, down = instants.shape[2] // 16, instants.shape[1] // 32
    start = b"\0\0\0\1"
    sps = "11" + "1" + golomb(4) + golomb(1) + "0" + golomb(across - 1) + golomb(down - 1) + "00101"
    sps += f"00001{1:032b}{50:032b}1" + "0000" + "1"  # 50 fields a second
    sps = padded(sps).replace(b"\0\0\0", b"\0\0\3\0")
    headers = start + b"\x67\x4d\0\x1e" + sps + start + b"\x68" + padded("1100111000111100" + "1")
    data = b""
    for number, pixels in enumerate(np.rint(16 + instants * (219 / 255)).astype(np.uint8)):
        place, bottom = number % 8, (number + (parity == "bff")) % 2
        head = f"1{golomb(7)}1{place // 2:04b}1{bottom}"
        head += f"{place:08b}0" if place else f"{golomb(number // 8)}{0:08b}00"
        head += "1" + golomb(1)
        data += start + b"\x61" if place else headers + start + b"\x65"
        for block in pixels[bottom::2].reshape(down, 16, across, 16).swapaxes(1, 2).reshape(-1, 256):
            data += padded(head + golomb(25)) + block.tobytes() + b"\x80" * 128
            head = ""
        data += b"\x80"
    with av.open(io.BytesIO(data), format="h264") as source, av.open(path, "w") as container:
        stream = container.add_stream_from_template(source.streams.video[0])
        for number, packet in enumerate(packet for packet in source.demux() if packet.size):
            packet.time_base, packet.pts, packet.dts, packet.duration = Fraction(1, 50), number, number, 1
            packet.stream = stream
            container.mux(packet)
    return path


@pytest.mark.parametrize(("name", "parity"), [("a.m2ts", "tff"), ("a.mp4", "bff"), ("a.mkv", "tff")])
def test_h264_with_a_picture_for_each_field(tmp_path, name, parity):
    instants = scene(32)
    path = write_field_pictures(tmp_path / name, instants, parity)
    assert error(pixels_of(path), instants[::2]) < 2.5
    whole = pixels_of(path, fps=50)
    assert error(whole, instants) < 2.5
    boxes = {"video.marks": json.dumps([[8 * number, 30, 8, 8] for number in range(16)]), "video.marks_file": None}
    stage = LoadVideo(size=8, mouth={"boxes": "lips"})
    [(_, crops)] = stage.extract(MediaFile(str(path)), [Request(Span(0.44, 0.04), boxes)])
    assert np.abs(crops.payload[0, 0] - whole[22, 0, 30:38, 88:96].astype(int)).max() <= 1
    for first in range(28):
        assert np.array_equal(pixels_of(path, (first / 50, 0.08), fps=50), whole[first : first + 4]), first


def test_dv_is_deinterlaced_and_given_square_pixels(tmp_path):
    instants = scene(8, 576, 720)
    path = write_fields(tmp_path / "tape.avi", weave(instants, "bff"), "dvvideo", {}, "bff")
    whole = pixels_of(path, fps=50, size=(576, 720))
    assert error(whole, instants) < 2.5
    assert np.array_equal(pixels_of(path, (0.08, 0.04), fps=50, size=(576, 720)), whole[4:6])
    assert pixels_of(path).shape == (4, 1, 576, 768)


def test_a_crop_and_a_small_frame_are_deinterlaced_too(tmp_path):
    instants = scene(12)
    path = write_fields(tmp_path / "a.mp4", weave(instants, "tff"), *MBAFF, "tff")
    twin = write_fields(tmp_path / "b.mp4", instants[::2], "libx264", {"crf": "8"}, None)
    for options in ({"size": 48, "mouth": {"box": [48, 36, 32, 24]}}, {"size": (48, 64), "color": "rgb"}):
        assert error(pixels_of(path, **options), pixels_of(twin, **options)[:, 0]) < 2.5


def test_progressive_video_that_is_flagged_as_interlaced_is_left_as_it_is(tmp_path):
    frames = scene(12)
    frames[:, 40] -= 6
    path = write_fields(tmp_path / "a.mp4", frames, *MBAFF, "tff")
    with av.open(path) as container:
        decoded = list(container.decode(video=0))
    assert all(frame.interlaced_frame for frame in decoded)
    assert np.abs(pixels_of(path)[:, 0].astype(int) - [each.to_ndarray(format="gray") for each in decoded]).max() <= 1


def test_a_wrong_flag_and_a_cut_leave_no_combing(tmp_path):
    instants = scene(16)
    instants[8:] = 255 - instants[8:]
    path = write_fields(tmp_path / "a.mp4", weave(instants, "bff"), *MBAFF, "tff")
    away_from_the_cut = np.r_[:6, 10:16]
    assert error(pixels_of(path, fps=50)[away_from_the_cut], instants[away_from_the_cut]) < 2.5
    assert np.abs(np.diff(pixels_of(path)[:, 0, 40:56, 50:80].astype(int), axis=1)).mean(axis=(1, 2)).max() < 2


@pytest.mark.parametrize("parity", ["tff", "bff"])
def test_unflagged_fields_are_deinterlaced_when_told_and_init_tells(tmp_path, parity):
    instants = scene(24)
    path = write_fields(tmp_path / "a.mp4", weave(instants, parity), "libx264", {"crf": "8", "g": "4"}, None)
    assert error(pixels_of(path), instants[::2]) > 8
    whole = pixels_of(path, fps=50, deinterlace=parity)
    assert error(whole, instants) < 2.5
    assert np.array_equal(pixels_of(path, (0.16, 0.08), fps=50, deinterlace=parity), whole[8:12])
    assert f"deinterlace: {parity}" in pipeline_text(survey_corpus(str(tmp_path)), "a", tmp_path)


def test_init_leaves_flagged_and_progressive_video_alone(tmp_path):
    write_fields(tmp_path / "a.mp4", weave(scene(24), "tff"), *MBAFF, "tff")
    write_fields(tmp_path / "b.mp4", scene(12), "libx264", {}, None)
    assert "deinterlace" not in pipeline_text(survey_corpus(str(tmp_path)), "a", tmp_path)


def test_deinterlacing_can_be_turned_off(tmp_path):
    woven = weave(scene(8), "tff")
    assert error(pixels_of(write_fields(tmp_path / "a.mp4", woven, *MBAFF, "tff"), deinterlace=False), woven) < 2.5


def test_a_bare_dv_file_gives_its_first_fields(tmp_path):
    instants = scene(6, 576, 720)
    path = write_fields(tmp_path / "tape.dv", weave(instants, "bff"), "dvvideo", {}, "bff")
    assert error(pixels_of(path, size=(576, 720)), instants[::2]) < 2.5


def test_a_field_order_that_only_the_container_states_counts(tmp_path):
    instants = scene(8)
    path = write_fields(tmp_path / "a.mov", weave(instants, "bff"), "v210", {}, None, "yuv422p10le", order=3)
    assert error(pixels_of(path, fps=50), instants) < 2.5


def hdr_signal(sdr, transfer, gain=1.0):
    """BT.2408's display-referred mapping of SDR into BT.2100, with white at 203 cd/m2."""
    to_bt2020 = [[0.6274, 0.3293, 0.0433], [0.0691, 0.9195, 0.0114], [0.0164, 0.0880, 0.8956]]
    nits = 203 * gain * (sdr / 255) ** 2.4 @ np.transpose(to_bt2020)
    if transfer == PQ:
        power = (nits / 10000) ** 0.1593017578125
        return ((0.8359375 + 18.8515625 * power) / (1 + 18.6875 * power)) ** 78.84375
    luminance = np.maximum(nits @ [0.2627, 0.678, 0.0593], 1e-9)[..., None] / 1000
    light = nits / 1000 * luminance ** (-0.2 / 1.2)
    logarithmic = 0.17883277 * np.log(np.maximum(12 * light - 0.28466892, 1e-9)) + 0.55991073
    return np.where(light <= 1 / 12, np.sqrt(3 * light), logarithmic)


def write_hdr(path, frames, transfer, gain=1.0, tags=None, trailer=b""):
    """`tags` are the transfer, primaries and matrix that the file states. `trailer` ends each packet."""
    height, width = frames[0].shape[:2]
    with av.open(path, "w") as container:
        # With fewer frames than it may reorder, x265 gives random timestamps.
        reordering = "" if len(frames) > 4 else ":bframes=0"
        options = {"preset": "ultrafast", "x265-params": f"lossless=1:log-level=none:pools=none{reordering}"}
        stream = container.add_stream("libx265", rate=25, options=options)
        encoder = stream.codec_context
        encoder.width, encoder.height, encoder.pix_fmt = width, height, "yuv420p10le"
        encoder.color_trc, encoder.color_primaries, encoder.colorspace = tags or (transfer, 9, 9)
        encoder.color_range, packets = 1, []
        for number, pixels in enumerate(frames):
            signal = hdr_signal(pixels, transfer, gain)
            luma = signal @ [0.2627, 0.678, 0.0593]
            chroma = [(signal[..., 2] - luma) / 1.8814, (signal[..., 0] - luma) / 1.4746]
            halved = [each.reshape(height // 2, 2, -1, 2).mean(axis=(1, 3)) for each in chroma]
            frame = av.VideoFrame(width, height, "yuv420p10le")
            for plane, values in zip(frame.planes, [64 + 876 * luma, *(512 + 896 * c for c in halved)], strict=True):
                np.frombuffer(plane, "<u2").reshape(plane.height, -1)[:, : plane.width] = np.rint(values)
            frame.pts = number
            packets += stream.encode(frame)
        for packet in packets + stream.encode():
            longer = av.Packet(bytes(packet) + trailer)
            for name in ("stream", "time_base", "pts", "dts", "is_keyframe"):
                setattr(longer, name, getattr(packet, name))
            container.mux(longer)
    return path


def colours():
    y, x = np.mgrid[:192, :256]
    return np.stack([120 + 90 * np.sin(x / 40), 115 + 80 * np.sin(y / 30), 110 + 70 * np.cos((x + y) / 50)], -1)


@pytest.mark.parametrize("transfer", [HLG, PQ])
def test_hdr_looks_like_its_sdr_twin(tmp_path, transfer):
    frames = [colours().astype(np.uint8)] * 2
    path = write_hdr(tmp_path / "hdr.mov", frames, transfer)
    twin = write_video(tmp_path / "sdr.mp4", frames, options={"crf": "0"}, pix_fmt="yuv444p")
    crops = [{"size": size, "mouth": {"box": [70, 40, 120, 120]}} for size in (96, 16)]
    for options in [{}, {"size": 96}, *crops]:
        for color in ("grey", "rgb"):
            got, wanted = (pixels_of(each, color=color, **options).astype(int) for each in (path, twin))
            assert np.abs(got - wanted).mean() < 1.2, (options, color)
    assert np.abs(read_frames(path).astype(int) - frames).mean() > 12


def test_hdr_that_states_no_matrix_has_bt2020s(tmp_path):
    tagged, bare = (write_hdr(tmp_path / f"{n}.mp4", [colours()] * 2, HLG, tags=(HLG, n, n)) for n in (9, 2))
    assert np.array_equal(pixels_of(bare, color="rgb"), pixels_of(tagged, color="rgb"))


@pytest.mark.parametrize("name", ["a.mov", "a.mkv"])
def test_hdr_that_only_the_container_states_is_tone_mapped(tmp_path, name):
    tagged, bare = (write_hdr(tmp_path / f"{n}.mp4", [colours()] * 2, HLG, tags=(n, 9, 9)) for n in (HLG, 2))
    with av.open(bare) as source, av.open(tmp_path / name, "w") as container:
        stream = container.add_stream_from_template(source.streams.video[0])
        stream.codec_context.color_trc = HLG
        for packet in filter(lambda packet: packet.size, source.demux()):
            packet.stream = stream
            container.mux(packet)
    assert np.array_equal(pixels_of(tmp_path / name), pixels_of(tagged))
    assert not np.array_equal(pixels_of(bare), pixels_of(tagged))


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv"])
def test_dolby_vision_is_refused_unless_its_base_layer_is_plain(tmp_path, name):
    frames, metadata = [colours()] * 2, b"\0\0\0\1\x7c\1\x19\x08\x09\x80"
    for tags, trailer in (((2, 2, 2), metadata), ((PQ, 9, 15), b"")):
        with pytest.raises(Unreadable, match="Dolby Vision with no HDR10, HLG or SDR layer"):
            pixels_of(write_hdr(tmp_path / name, frames, PQ, tags=tags, trailer=trailer))
    wanted = pixels_of(write_hdr(tmp_path / name, frames, HLG))
    assert np.array_equal(pixels_of(write_hdr(tmp_path / name, frames, HLG, trailer=metadata)), wanted)
    assert len(pixels_of(write_hdr(tmp_path / name, frames, HLG, tags=(2, 2, 2)))) == 2


def test_hdr_frames_keep_their_times(tmp_path):
    frames = [np.full((64, 64, 3), 20 + 15 * number) for number in range(12)]
    levels = pixels_of(write_hdr(tmp_path / "a.mov", frames, HLG), size=16)[:, 0, 8, 8]
    assert levels.tolist() == pytest.approx([frame[0, 0, 0] for frame in frames], abs=1)


@pytest.mark.parametrize("transfer", [HLG, PQ])
def test_what_is_brighter_than_white_keeps_its_shades(tmp_path, transfer):
    ramp = np.broadcast_to(np.linspace(0, 255, 256)[:, None], (64, 256, 3))
    line = pixels_of(write_hdr(tmp_path / "a.mp4", [ramp], transfer, gain=1000 / 203))[0, 0, 32].astype(int)
    assert (line[0], line[-1]) == (0, 255)
    assert np.diff(line).min() >= 0
    white = round(255 * 0.203 ** (1 / 2.4))
    assert len(set(line[white:])) > 12


def disc(aspect):
    """A frame of 64 x 96 stored pixels that shows a circle."""
    y, x = np.mgrid[:64, :96]
    return np.stack([np.where(np.hypot(y - 31.5, (x - 47.5) * aspect) < 20, 230, 20).astype(np.uint8)] * 3, -1)


def write_disc(path, aspect, rotation=0):
    def prepare(stream):
        stream.codec_context.sample_aspect_ratio = aspect
        stream.set_display_rotation(rotation)

    return write_video(path, [disc(float(aspect))] * 3, prepare=prepare)


@pytest.mark.parametrize(
    ("name", "aspect", "rotation", "size"),
    [
        ("a.mp4", Fraction(4, 3), 0, (64, 128)),
        ("a.mp4", Fraction(4, 3), 90, (128, 64)),
        ("a.mkv", Fraction(2, 3), 0, (64, 64)),
        ("a.ts", Fraction(2), 0, (64, 192)),
        ("a.avi", Fraction(3, 2), 0, (64, 144)),
        ("a.mp4", Fraction(1280, 1281), 0, (64, 96)),
    ],
)
def test_a_circle_stays_round_at_the_size_of_the_source(tmp_path, name, aspect, rotation, size):
    bright = pixels_of(write_disc(tmp_path / name, aspect, rotation))[0, 0] > 128
    assert bright.shape == size
    assert abs(bright.any(axis=0).sum() - 40) <= 2
    assert abs(bright.any(axis=1).sum() - 40) <= 2


def test_the_containers_aspect_overrides_the_codecs(tmp_path):
    path = write_disc(tmp_path / "a.mp4", Fraction(4, 3))
    data = path.read_bytes()
    at = data.index(b"pasp") + 4
    path.write_bytes(data[:at] + (2).to_bytes(4) + (1).to_bytes(4) + data[at + 8 :])
    assert pixels_of(path).shape[2:] == (64, 192)


def test_the_aspect_may_change_within_a_broadcast(tmp_path):
    parts = [write_disc(tmp_path / f"{n}.ts", aspect) for n, aspect in enumerate((Fraction(1), Fraction(2)))]
    with av.open(tmp_path / "joined.ts", "w") as joined:
        for place, part in enumerate(parts):
            with av.open(part) as container:
                if not place:
                    stream = joined.add_stream_from_template(container.streams.video[0])
                for packet in filter(lambda packet: packet.size, container.demux()):
                    packet.pts, packet.dts = (time + place * 3 * 3600 for time in (packet.pts, packet.dts))
                    packet.stream = stream
                    joined.mux(packet)
    assert [pixels_of(tmp_path / "joined.ts", (start, 0.04)).shape[3] for start in (0, 0.16)] == [96, 192]
