"""Valid files as phones, browsers, tag editors and `ffmpeg -c copy` leave them, and their damaged twins."""

import io
import struct
from contextlib import suppress
from fractions import Fraction

import av
import numpy as np
import pytest
import soundfile
from matrix import Pipe, read_audio, remux, sweep, write_audio

from prep.core.errors import Unreadable
from prep.core.extractors import Request
from prep.core.spans import Span
from prep.io.files import MediaFile
from prep.media.audio.decode import probe_seconds
from prep.stages.load_audio import LoadAudio

RATE = 16000
SAMPLES = (sweep(RATE, 2) * 32767).astype(np.int16)
PICTURE = np.random.default_rng(0).bytes(20000)


@pytest.fixture
def load(tmp_path):
    """Gives the samples that `load_audio` makes of some bytes, or its reason to reject them."""

    def load(data, *span, **options):
        (tmp_path / "a").write_bytes(data)
        try:
            given = LoadAudio(**options).extract(MediaFile(str(tmp_path / "a")), [Request(Span(*span), {})])
            result = dict(filter(None, given))[0]
        except Unreadable as error:
            result = error
        return result.reason if isinstance(result, Unreadable) else result.payload

    return load


def encoded(codec, container, rate=RATE, layout="mono", **options):
    return write_audio(codec, container, io.BytesIO(), rate, layout, options, sweep(rate, 2))


def by_libsndfile(kind, subtype=None):
    file = io.BytesIO()
    soundfile.write(file, SAMPLES, RATE, subtype, format=kind)
    return file.getvalue()


def assert_close(samples, expected, error=0.1):
    assert len(samples) == len(expected)
    assert np.std(samples - expected.astype(float)) <= error * np.std(expected)


def ogg_pages(data):
    return [b"OggS" + page for page in data.split(b"OggS")[1:]]


def marked_last(page):
    page, checksum = page[:5] + b"\4" + page[6:22] + bytes(4) + page[26:], 0
    for byte in page:
        checksum ^= byte << 24
        for _ in range(8):
            checksum = (checksum << 1) ^ (0x104C11DB7 if checksum >> 31 else 0)
    return page[:22] + checksum.to_bytes(4, "little") + page[26:]


@pytest.mark.parametrize("rate", [16000, 48000])
def test_a_voice_note_that_marks_two_pages_as_its_last(load, rate):
    *pages, before, last = ogg_pages(encoded("libopus", "ogg", rate, page_duration="60000"))
    data = b"".join([*pages, marked_last(before), last])
    assert_close(load(data, sample_rate=48000), read_audio(data)[0] * 32768, 0.001)
    assert len(load(data)) == 2 * RATE


@pytest.mark.parametrize("rate", [16000, 48000])
def test_an_ogg_page_that_is_lost_or_damaged(load, rate):
    pages = ogg_pages(encoded("libopus", "ogg", rate, page_duration="20000"))
    assert load(b"".join(pages[:20] + pages[21:])) == "corrupt"
    assert load(b"".join([*pages[:20], pages[20][:-2] + b"??", *pages[21:]])) == "corrupt"
    # A recording of a live stream joins it on the way.
    assert len(load(b"".join(pages[:2] + pages[52:]))) == pytest.approx(RATE, abs=400)


@pytest.mark.parametrize(("magic", "size", "rate", "noise"), [(b"#!AMR\n", 13, 8000, 8), (b"#!AMR-WB\n", 18, 16000, 9)])
@pytest.mark.parametrize("container", [None, "3gp"])
def test_amr_keeps_its_pauses_in_their_places(load, magic, size, rate, noise, container):
    # Any bits are a valid frame of speech.
    speech = b"".join(b"\4" + np.random.default_rng(seed).bytes(size - 1) for seed in range(50))
    pause = (bytes([noise << 3 | 4]) + b"noise" + b"\x7c" * 4) * 5
    data = magic + speech + pause + speech
    samples = load(remux(data, container, io.BytesIO()) if container else data, sample_rate=rate)
    assert len(samples) == 2.5 * rate
    assert samples.reshape(125, -1).any(axis=1).tolist() == [True] * 50 + [False] * 25 + [True] * 50
    expected = read_audio(magic + speech)[0]
    assert np.corrcoef(samples[:rate], expected)[0, 1] > 0.99
    assert load(data[:-5]) == "truncated"
    assert load(data[:900].ljust(len(data), b"\0")) == "corrupt"


@pytest.mark.parametrize("codec", ["ac3", "mp2", "libmp3lame"])
def test_an_avi_that_starts_and_ends_inside_a_frame(load, codec):
    data = encoded(codec, "avi", 48000)
    with av.open(io.BytesIO(data)) as source, av.open(target := io.BytesIO(), "w", format="avi") as file:
        track = file.add_stream_from_template(source.streams[0])
        packets = [packet for packet in source.demux() if packet.size]
        for number, whole in enumerate(packets):
            packet = av.Packet(bytes(whole)[50 * (number == 0) : -50 if whole is packets[-1] else None])
            packet.pts, packet.dts, packet.time_base, packet.stream = whole.pts, whole.dts, whole.time_base, track
            file.mux(packet)
    with av.open(io.BytesIO(target.getvalue())) as file:
        to_float, frames = av.AudioResampler("flt"), []
        for packet in file.demux():
            with suppress(av.FFmpegError):
                frames += [each.to_ndarray()[0] for frame in packet.decode() for each in to_float.resample(frame)]
    assert len(frames) > len(packets) - 7
    assert_close(load(target.getvalue(), sample_rate=48000), np.concatenate(frames) * 32768, 0.001)


def id3(content):
    entry = b"APIC" + len(content).to_bytes(4) + bytes(2) + content
    return b"ID3\3\0\0" + bytes(len(entry) >> shift & 127 for shift in (21, 14, 7, 0)) + entry


def ape(content):
    item = struct.pack("<II", len(content), 2) + b"Cover Art (Front)\0" + content
    ends = [b"APETAGEX" + struct.pack("<IIII8x", 2000, len(item) + 32, 1, flags) for flags in (0xA << 28, 0x8 << 28)]
    return item.join(ends)


FILES = {
    "wav": lambda: by_libsndfile("WAV"),
    "flac": lambda: by_libsndfile("FLAC"),
    "vorbis": lambda: by_libsndfile("OGG"),
    "opus": lambda: encoded("libopus", "ogg", 48000),
    "mp3": lambda: encoded("libmp3lame", "mp3"),
    "mp3 with no length": lambda: encoded("libmp3lame", "mp3", write_xing="0"),
    "adts": lambda: encoded("aac", "adts", write_id3v2="1"),
    "ac3": lambda: encoded("ac3", "ac3", 48000),
    "wavpack": lambda: encoded("wavpack", "wv"),
    "m4a": lambda: encoded("aac", "mp4"),
}


@pytest.mark.parametrize("kind", FILES)
def test_tags_and_cover_art_around_any_format(load, kind):
    data = FILES[kind]()
    expected, version_1 = load(data), b"TAG" + b"title".ljust(125, b"\0")
    for tagged in id3(PICTURE) + data, id3(PICTURE) * 2 + data + version_1, data + ape(PICTURE) + version_1:
        assert_close(load(tagged), expected, 0.001)
        assert len(load(tagged, 1.0, 0.5)) == RATE // 2


@pytest.mark.parametrize("kind", ["wav", "flac", "opus", "mp3", "mp3 with no length", "adts"])
def test_a_file_joined_to_itself(load, kind):
    data = FILES[kind]()
    second = id3(PICTURE) + data if kind.startswith("mp3") else data
    assert_close(load(data + second), np.tile(load(data), 2), 0.01)
    assert len(load(data + second, 1.5, 2.0)) == 2 * RATE
    if kind != "mp3 with no length":
        assert load(data + second[:-700]) in ("truncated", "corrupt")


@pytest.mark.parametrize(
    ("codec", "container"), [("aac", "adts"), ("libmp3lame", "mp3"), ("flac", "ogg"), ("libopus", "ogg")]
)
def test_a_rate_and_channel_count_that_change_on_the_way(load, codec, container):
    options = {"write_xing": "0", "id3v2_version": "0"} if container == "mp3" else {}
    first, second = encoded(codec, container, **options), encoded(codec, container, 48000, "stereo", **options)
    samples, parts = load(first + second), [load(first), load(second)]
    assert len(samples) == sum(map(len, parts))
    assert_close(samples[-RATE:], parts[1][-RATE:], 0.05)


@pytest.mark.parametrize("frames", [range(5), range(3, 9), range(3, 99)])
def test_part_of_a_flac_that_was_copied_with_the_header_of_the_whole(load, tmp_path, frames):
    data = encoded("flac", "flac")
    whole, part = load(data), remux(data, "flac", Pipe(), lambda number, _: number in frames)
    assert part[:42] == data[:42]
    size = int.from_bytes(data[10:12])
    expected = whole[frames.start * size : frames.stop * size]
    np.testing.assert_array_equal(load(part), expected)
    np.testing.assert_array_equal(load(part, 0.1, 0.05), expected[1600:2400])
    assert probe_seconds(MediaFile(str(tmp_path / "a"))) == len(expected) / RATE
    assert load(part[:-100]) in ("truncated", "corrupt")
    for back in range(30, 1900, 70):
        assert str(load(part[:-back] + b"damage" + part[6 - back :])) in ("truncated", "corrupt")


@pytest.mark.parametrize(
    ("codec", "container"), [("aac", "mp4"), ("aac", "flv"), ("aac", "mpegts"), ("libopus", "ogg")]
)
def test_a_pause_that_was_left_out_comes_back_as_silence(load, codec, container):
    data = encoded(codec, container, 48000)
    options = {"page_duration": "1", "pes_payload_size": "0"}
    muted = remux(data, container, io.BytesIO(), lambda number, _: not 25 <= number < 60, options)
    samples = load(muted)
    assert len(samples) == pytest.approx(len(load(data)), abs=400)
    assert not samples[10000:18000].any()


@pytest.mark.parametrize(("codec", "container"), [("libopus", "ogg"), ("flac", "matroska"), ("aac", "mp4")])
def test_timestamps_that_start_late(load, tmp_path, codec, container):
    samples = load(encoded(codec, container, 48000, output_ts_offset="100"))
    assert len(samples) == pytest.approx(2 * RATE, abs=700)
    assert probe_seconds(MediaFile(str(tmp_path / "a"))) == pytest.approx(2, abs=0.05)


def test_damage_inside_an_mp3_with_no_length_shifts_nothing(load):
    data = encoded("libmp3lame", "mp3", 48000, write_xing="0")
    assert len(load(data, sample_rate=48000)) == len(read_audio(data)[0])
    assert str(load(data[:5000] + bytes(1000) + data[6000:])) == "corrupt"


def test_aiff_that_was_written_to_a_pipe(load):
    data = write_audio("pcm_s16be", "aiff", Pipe(), RATE, samples=SAMPLES / 32768)
    np.testing.assert_array_equal(load(data), SAMPLES)
    at = data.index(b"SSND") + 4
    as_sox_writes_it = data[:4] + b"\x7f\0\0\x2e" + data[8:at] + b"\x7f\0\0\x08" + data[at + 4 :]
    np.testing.assert_array_equal(load(as_sox_writes_it), SAMPLES)


def test_floats_in_wave64(load):
    np.testing.assert_array_equal(
        load(write_audio("pcm_f32le", "w64", io.BytesIO(), RATE, samples=SAMPLES / 32768)), SAMPLES
    )


def test_samples_with_no_header(load):
    raw = {"sample_rate": RATE}
    assert load(SAMPLES.tobytes()) == "undecodable"
    np.testing.assert_array_equal(load(SAMPLES.tobytes(), raw=raw), SAMPLES)
    np.testing.assert_array_equal(load(b"\xff\xfb" + SAMPLES.tobytes(), raw=raw)[1:], SAMPLES)
    stereo = np.stack([SAMPLES * 0, SAMPLES], axis=1).astype(">i2").tobytes()
    np.testing.assert_array_equal(load(stereo, channel=1, raw={**raw, "format": "s16be", "channels": 2}), SAMPLES)
    assert_close(load(encoded("pcm_alaw", "alaw"), raw={**raw, "format": "alaw"}), SAMPLES, 0.03)
    assert len(load(encoded("g722", "g722"), raw={**raw, "format": "g722"})) == len(SAMPLES)
    for kind in "wav", "adts", "mp3 with no length":
        np.testing.assert_array_equal(load(FILES[kind](), raw=raw), load(FILES[kind]()))


def with_tracks(container, *tracks):
    """Track n is a tone of 400 * (n + 1) Hz for n + 1 seconds. Each is a language and a disposition."""
    with av.open(target := io.BytesIO(), "w", format=container) as file:
        streams = [file.add_stream("aac", rate=RATE, layout="mono") for _ in tracks]
        for stream, (language, disposition) in zip(streams, tracks, strict=True):
            stream.metadata["language"], stream.disposition = language, disposition
        for count, stream in enumerate(streams, 1):
            tone = np.sin(2 * np.pi * 400 * count * np.arange(RATE * count) / RATE, dtype=np.float32) / 2
            frame = av.AudioFrame.from_ndarray(tone[None], "fltp", "mono")
            frame.sample_rate, frame.pts, frame.time_base = RATE, 0, Fraction(1, RATE)
            file.mux(stream.encode(frame) + stream.encode())
    return target.getvalue()


@pytest.mark.parametrize("container", ["mp4", "matroska"])
@pytest.mark.parametrize(
    ("track", "expected"), [(None, 1), (0, 0), (2, 2), ("de", 2), ("deu", 2), ("en-GB", 0), ("hin", 1)]
)
def test_the_default_track_or_the_one_that_is_asked_for(load, tmp_path, container, track, expected):
    data = with_tracks(container, ("eng", 0), ("hin", av.stream.Disposition.default), ("ger", 0))
    samples = load(data, track=track)
    assert np.abs(np.fft.rfft(samples[:RATE])).argmax() == 400 * (expected + 1)
    seconds = probe_seconds(MediaFile(str(tmp_path / "a")), LoadAudio(track=track).choice)
    assert [seconds, len(samples) / RATE] == pytest.approx([expected + 1] * 2, abs=0.13)


def test_a_track_that_is_not_there(load):
    data = with_tracks("mp4", ("eng", 0), ("hin", 0))
    assert load(data, track=2) == load(data, track="fr") == load(by_libsndfile("WAV"), track=1) == "no_track"
    np.testing.assert_array_equal(load(by_libsndfile("WAV"), track="fr"), SAMPLES)


def test_a_commentary_is_not_taken_for_the_default(load):
    data = with_tracks("mpegts", ("eng", av.stream.Disposition.visual_impaired), ("eng", 0))
    assert np.abs(np.fft.rfft(load(data)[:RATE])).argmax() == 800


@pytest.mark.parametrize(("codec", "container"), [("pcm_s16be", "aiff"), ("aac", "mp4"), ("alac", "mp4")])
def test_joined_files_of_which_ffmpeg_reads_only_the_first(load, codec, container):
    first, second = encoded(codec, container), encoded(codec, container, RATE, "stereo")
    assert_close(load(first + second), np.concatenate([load(first), load(second)]), 0.01)
    assert load(first + second[:-700]) == "truncated"


def test_samples_that_spell_a_tag_are_samples(load):
    samples = np.concatenate([SAMPLES[:-64], np.frombuffer(b"TAG\0", np.int16), SAMPLES[-62:]])
    soundfile.write(file := io.BytesIO(), samples, RATE, format="wav")
    np.testing.assert_array_equal(load(file.getvalue()), samples)
    assert load(file.getvalue()[:-1000] + b"TAG".ljust(128)) == "truncated"


@pytest.mark.parametrize(("first", "is_read"), [(0, True), (20, False)])
def test_a_program_stream_that_was_cut_where_ffmpeg_finds_false_frames(load, first, is_read):
    with av.open(io.BytesIO(encoded("mp2", "mp2", 48000))) as source:
        packets = [packet for packet in source.demux() if packet.size]
        with av.open(target := io.BytesIO(), "w", format="mpeg") as file:
            track = file.add_stream_from_template(source.streams[0])
            for number, whole in enumerate(packets):
                # The header of a 96-byte frame, as the samples in half a frame may spell it.
                scraps = (b"\1" * 20 + b"\xff\xfd\x14\xc4" + b"\1" * 92) * 4 * (number == first)
                packet = av.Packet(scraps + bytes(whole))
                packet.pts, packet.dts, packet.time_base, packet.stream = whole.pts, whole.dts, whole.time_base, track
                file.mux(packet)
    result = load(target.getvalue(), sample_rate=48000)
    assert len(result) == 1152 * len(packets) if is_read else result == "corrupt"
