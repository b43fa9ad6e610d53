"""Bad files cost their own row, with a reason. Odd but valid files are read right."""

import json
import os

import av
import numpy as np
import pytest
import soundfile
from corpora import build, rejected, voice, write_clips
from encoders import decode, encode

import prep

SAMPLES = (voice(9, 3) * 32767).astype(np.int16)

WRITERS = {
    **{
        kind.lower(): lambda path, kind=kind: soundfile.write(path, SAMPLES, 16000, format=kind)
        for kind in ("WAV", "FLAC", "NIST", "AIFF", "RF64", "W64", "AU", "CAF", "MP3", "OGG")
    },
    "opus": lambda path: encode(path, voice(9, 3, 48000), 48000, "libopus", "ogg"),
    "m4a": lambda path: encode(path, voice(9, 3), 16000, "aac", "mp4"),
    "faststart": lambda path: encode(path, voice(9, 3), 16000, "aac", "mp4", {"movflags": "faststart"}),
    "webm": lambda path: encode(path, voice(9, 3, 48000), 48000, "libopus", "webm"),
    "live": lambda path: encode(path, voice(9, 3, 48000), 48000, "libopus", "webm", {"live": "1"}),
    "wma": lambda path: encode(path, voice(9, 3), 16000, "wmav2", "asf", codec_options={"b": "32000"}),
    "avi": lambda path: encode(path, voice(9, 3), 16000, "pcm_s16le", "avi"),
}


def run_with(folder, *odd_rows, stages=("load_audio",)):
    """Build a corpus of good rows and odd ones. Returns the odd rows that were kept, and the rejected."""
    odd = [{"id": f"odd{number or ''}", "audio": "odd", "text": "a", **row} for number, row in enumerate(odd_rows)]
    result = build(folder, [*write_clips(folder, 2), *odd], stages, max_unreadable=0.9)
    kept = {row["id"]: row for row in prep.load(result, details=True)["train"]}
    assert kept.pop("clip0")
    assert kept.pop("clip1")
    counts = result.splits["train"]
    assert counts["read"] == 2 + len(odd) == counts["kept"] + counts["rejected"]
    return kept, rejected(result), result


def reason_for(folder, **row):
    kept, dropped, _ = run_with(folder, row)
    assert kept == {}
    assert dropped["odd"]["source"] == f"{folder}/train.jsonl:3"
    assert dropped["odd"]["stage"] == "load_audio"
    assert dropped["odd"]["detail"].startswith(f"{folder}/odd: ")
    return dropped["odd"]["reason"]


def samples_of(folder, **row):
    kept, dropped, _ = run_with(folder, row)
    assert dropped == {}
    return kept["odd"]["audio"] * 32768


def edit(path, change):
    path.write_bytes(change(path.read_bytes()))


def test_a_missing_file(tmp_path):
    assert reason_for(tmp_path) == "missing"


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        (b"", "empty_file"),
        (b"<html><body>404 Not Found</body></html>", "undecodable"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:4d7a\nsize 12345\n", "undecodable"),
        (bytes(50000), "undecodable"),
        (b"RIFF\x24\x10\0\0WAVEfmt ", "truncated"),
        (b"ffconcat version 1.0\nfile 0.wav\n", "undecodable"),
    ],
    ids=["empty", "error page", "git-lfs pointer", "zeros", "half a header", "playlist"],
)
def test_a_file_that_is_not_audio(tmp_path, monkeypatch, content, reason):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "odd").write_bytes(content)
    assert reason_for(tmp_path) == reason


@pytest.mark.parametrize("start", [b"", b"fLaC", b"OggS", b"\xff\xfb\x90\x64", b"ID3\4\0\0\0\0\0\0"])
def test_random_bytes_are_never_audio(tmp_path, start):
    for seed in range(25):
        (tmp_path / f"junk{seed}.mp3").write_bytes(start + np.random.default_rng(seed).bytes(400 * (seed + 1) ** 2))
    result = build(
        tmp_path,
        write_clips(tmp_path, 1) + [{"audio": f"junk{seed}.mp3", "text": "a"} for seed in range(25)],
        max_unreadable=1,
    )
    assert result.splits["train"]["kept"] == 1


def test_a_folder_or_a_pipe_in_place_of_a_file(tmp_path):
    (tmp_path / "a/odd").mkdir(parents=True)
    assert reason_for(tmp_path / "a") == "undecodable"
    os.mkfifo(tmp_path / "odd")
    assert reason_for(tmp_path) == "io_error"


def test_a_wav_with_no_samples(tmp_path):
    soundfile.write(tmp_path / "odd", SAMPLES[:0], 16000, format="WAV")
    assert reason_for(tmp_path) == "no_samples"


@pytest.mark.parametrize("kind", WRITERS)
@pytest.mark.parametrize("share", [0.5, 0.97])
def test_a_half_downloaded_file(tmp_path, kind, share):
    WRITERS[kind](tmp_path / "odd")
    assert len(samples_of(tmp_path)) == pytest.approx(48000, abs=1100)
    edit(tmp_path / "odd", lambda data: data[: int(len(data) * share)])
    assert reason_for(tmp_path) in ("truncated", "undecodable", "corrupt")
    assert reason_for(tmp_path, offset=0.0, duration=0.2) in ("truncated", "undecodable", "corrupt")


@pytest.mark.parametrize("kind", ["flac", "mp3", "ogg", "opus", "faststart", "webm", "live"])
def test_a_download_that_reserved_its_space_and_stopped(tmp_path, kind):
    WRITERS[kind](tmp_path / "odd")
    edit(tmp_path / "odd", lambda data: data[: len(data) * 2 // 3].ljust(len(data), b"\0"))
    assert reason_for(tmp_path) in ("truncated", "corrupt", "undecodable")


def test_damage_inside_a_flac_never_shifts_a_segment(tmp_path):
    samples = (voice(4, 30) * 32767).astype(np.int16)
    soundfile.write(tmp_path / "odd", samples, 16000, format="FLAC")
    edit(tmp_path / "odd", lambda data: data[: len(data) // 2] + b"damage" + data[len(data) // 2 + 6 :])
    spans = [{"offset": 0, "duration": 10}, {"offset": 10, "duration": 10}, {"offset": 20, "duration": 8}, {}]
    kept, dropped, _ = run_with(tmp_path, *spans)
    assert set(dropped) == {"odd1", "odd3"}
    np.testing.assert_array_equal(kept["odd"]["audio"] * 32768, samples[:160000])
    np.testing.assert_array_equal(kept["odd2"]["audio"] * 32768, samples[320000:448000])


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize(("rate", "channels"), [(16000, 1), (44100, 2)])
def test_samples_that_are_not_numbers(tmp_path, value, rate, channels):
    samples = np.stack([voice(1, 1, rate)] * channels, axis=1)
    samples[777, -1] = value
    soundfile.write(tmp_path / "odd", samples, rate, "FLOAT", format="WAV")
    assert reason_for(tmp_path) == "not_finite"


@pytest.mark.parametrize("kind", ["wav", "flac", "mp3"])
def test_a_segment_past_the_end(tmp_path, kind):
    WRITERS[kind](tmp_path / "odd")
    assert len(samples_of(tmp_path, offset=2.0, duration=1.1)) == 16000
    assert reason_for(tmp_path, offset=2.0, duration=1.11) == "past_end"
    assert reason_for(tmp_path, offset=3.0, duration=0.05) == "past_end"
    assert reason_for(tmp_path, offset=70.0) == "past_end"


def test_compressed_sphere_says_how_to_convert_it(tmp_path):
    WRITERS["nist"](tmp_path / "odd")
    edit(tmp_path / "odd", lambda data: data.replace(b"-s3 pcm\n", b"-s26 pcm,embedded-shorten-v2.00\n"))
    assert reason_for(tmp_path) == "unsupported"


@pytest.mark.parametrize("text", ["", "  \t", "?!", None])
def test_an_empty_transcript_is_rejected_from_training_only(tmp_path, text):
    rows = write_clips(tmp_path, 3)
    rows[1]["text"] = text
    result = build(tmp_path, {"train": rows, "test": rows}, ["clean_text", "load_audio", "tokenize"])
    (line,) = map(json.loads, (result.path / "rejected.jsonl").read_text().splitlines())
    assert (line["id"], line["split"], line["reason"]) == ("clip1", "train", "empty_text")
    assert "1.wav" in line["detail"]
    assert result.splits["test"]["kept"] == 3


@pytest.mark.parametrize("size", [0xFFFFFFFF, 0x7FFFFFFF, 0x7FFFF000, 0x80000000, 0, 8000])
def test_a_wav_whose_header_was_never_finished(tmp_path, size):
    WRITERS["wav"](tmp_path / "odd")
    riff, stated = (min(value, 0xFFFFFFFF).to_bytes(4, "little") for value in (size + 36, size))
    edit(tmp_path / "odd", lambda data: data[:4] + riff + data[8:40] + stated + data[44:])
    np.testing.assert_array_equal(samples_of(tmp_path), SAMPLES)
    np.testing.assert_array_equal(samples_of(tmp_path, offset=1, duration=1), SAMPLES[16000:32000])


@pytest.mark.parametrize("tail", [b"LIST\x88\x13\0\0" + b"x" * 5000, b"ID3" + bytes(9000), bytes(100)], ids=len)
def test_what_follows_a_wavs_samples_is_not_audio(tmp_path, tail):
    WRITERS["wav"](tmp_path / "odd")
    edit(tmp_path / "odd", lambda data: data + tail)
    np.testing.assert_array_equal(samples_of(tmp_path), SAMPLES)


def test_a_flac_with_no_sample_count(tmp_path):
    WRITERS["flac"](tmp_path / "odd")
    edit(tmp_path / "odd", lambda data: data[:22] + bytes(4) + data[26:])
    np.testing.assert_array_equal(samples_of(tmp_path), SAMPLES)
    edit(tmp_path / "odd", lambda data: data[: len(data) // 2])
    assert reason_for(tmp_path) == "corrupt"


@pytest.mark.parametrize(("kind", "name"), [("flac", "odd.wav"), ("wav", "odd.mp3"), ("wav", "odd.raw")])
def test_a_wrong_extension(tmp_path, kind, name):
    WRITERS[kind](tmp_path / name)
    np.testing.assert_array_equal(samples_of(tmp_path, audio=name), SAMPLES)
    np.testing.assert_array_equal(samples_of(tmp_path, audio=name, offset=0, duration=0.5), SAMPLES[:8000])


@pytest.mark.parametrize(("stated", "word"), [(1.0, "longer"), (9.0, "shorter")])
def test_the_measured_duration_wins_and_the_gap_is_counted(tmp_path, stated, word):
    WRITERS["wav"](tmp_path / "odd")
    kept, _, result = run_with(tmp_path, {"duration": stated})
    np.testing.assert_array_equal(kept["odd"]["audio"] * 32768, SAMPLES)
    assert kept["odd"]["duration"] == 3
    assert result.notes == [f"1 row(s) are over 0.1 s {word} than their manifest's duration, such as odd."]


@pytest.mark.parametrize(("right", "cancels"), [(-1, True), (-0.7, True), (0, False), (1, False)])
def test_channels_that_cancel(tmp_path, right, cancels):
    stereo = np.stack([SAMPLES, (SAMPLES * right).astype(np.int16)], axis=1)
    soundfile.write(tmp_path / "odd", stereo, 16000, format="WAV")
    row = run_with(tmp_path, {})[0]["odd"]
    assert row["audio.channels_cancel"] == cancels
    np.testing.assert_allclose(row["audio"] * 32768, SAMPLES if cancels else stereo.mean(axis=1), atol=0.5)


def test_a_variable_rate_mp3_with_no_length_is_read_to_its_end(tmp_path):
    # A dense start makes the usual estimate from the first frame far too short.
    samples = np.concatenate([np.random.default_rng(0).uniform(-0.5, 0.5, 8000), voice(1, 5, level=0.01)])
    options = {"flags": "+qscale", "global_quality": "236"}
    encode(tmp_path / "odd", samples, 16000, "libmp3lame", "mp3", {"write_xing": "0"}, options)
    assert soundfile.info(tmp_path / "odd").duration < 5
    assert len(samples_of(tmp_path)) == len(decode(tmp_path / "odd")[0]) >= len(samples)


@pytest.mark.parametrize("kind", ["mp3", "ogg", "mp3 with a tag"])
def test_files_joined_end_to_end_are_read_whole(tmp_path, kind):
    write = WRITERS.get(kind) or (lambda path: encode(path, voice(9, 3), 16000, "libmp3lame", "mp3"))
    write(tmp_path / "odd")
    write(tmp_path / "second")
    edit(tmp_path / "odd", lambda data: data + (tmp_path / "second").read_bytes())
    assert len(samples_of(tmp_path)) == pytest.approx(96000, abs=3200)


def test_a_row_of_many_hours_is_refused_but_its_segments_are_read(tmp_path):
    with soundfile.SoundFile(tmp_path / "odd", "w", 100, 1, format="FLAC") as silence:
        silence.write(np.zeros(100 * 7 * 3600, np.int16))
    kept, dropped, _ = run_with(tmp_path, {}, {"offset": 25000, "duration": 2})
    assert (dropped["odd"]["reason"], kept["odd1"]["duration"]) == ("too_large", 2)


@pytest.mark.parametrize("kind", ["webm", "live"])
def test_damage_inside_a_webm(tmp_path, kind):
    WRITERS[kind](tmp_path / "odd")
    edit(tmp_path / "odd", lambda data: data[:5000] + bytes(3000) + data[8000:])
    assert reason_for(tmp_path) == "corrupt"


def test_silence_left_out_of_a_webm_shifts_nothing(tmp_path):
    WRITERS["webm"](tmp_path / "odd")
    whole = samples_of(tmp_path)
    with av.open(tmp_path / "odd") as source, av.open(tmp_path / "muted", "w", format="webm") as muted:
        track = muted.add_stream_from_template(source.streams[0])
        for number, packet in enumerate(source.demux()):
            if packet.size and not 25 <= number < 75:
                packet.stream = track
                muted.mux(packet)
    samples = samples_of(tmp_path, audio="muted")
    assert len(samples) == pytest.approx(len(whole), abs=16)
    assert not samples[9000:23000].any()
    # Timestamps are in milliseconds, which are 16 samples.
    errors = [np.std(samples[32000 + lag : 40000 + lag] - whole[32000:40000]) for lag in range(-16, 17)]
    assert min(errors) < 0.1 * np.std(whole[32000:40000])


def test_a_segment_shorter_than_a_sample(tmp_path):
    WRITERS["wav"](tmp_path / "odd")
    assert reason_for(tmp_path, offset=1.0, duration=1e-6) == "no_samples"
