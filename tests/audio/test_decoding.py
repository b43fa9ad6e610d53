"""Good files come back as independent decoders give them."""

import csv
import json

import av
import librosa
import numpy as np
import pytest
import soundfile
from corpora import build, rejected, voice
from encoders import decode, encode

import prep
from prep.io.files import MediaFile
from prep.media.audio.decode import probe_seconds

STEP = 1 / 32768


def load_rows(folder, rows, **options):
    result = build(folder, [{"text": "a", **row} for row in rows], [{"load_audio": options}], max_unreadable=1)
    assert rejected(result) == {}
    return list(prep.load(result, details=True)["train"])


def load_one(path, **options):
    return load_rows(path.parent / "run", [{"audio": path}], **options)[0]


def assert_like_librosa(samples, path, **span):
    expected = librosa.load(path, sr=16000, **span)[0].clip(-1, 1)
    # librosa's length is a product of floats, rounded up.
    assert 0 <= len(expected) - len(samples) <= 1
    np.testing.assert_allclose(samples, expected[: len(samples)], rtol=0, atol=1.01 * STEP)


@pytest.mark.parametrize("kind", ["WAV", "FLAC", "NIST", "AIFF", "RF64", "W64", "AU", "CAF"])
@pytest.mark.parametrize("dtype", ["int16", "float32", "flac"])
def test_16_bit_at_the_target_rate_is_lossless(tmp_path, kind, dtype):
    samples = np.random.default_rng(0).integers(-32768, 32768, 9001).astype(np.int16)
    samples[:2] = -32768, 32767
    soundfile.write(tmp_path / "clip", samples, 16000, "PCM_16", format=kind)
    row = load_one(tmp_path / "clip", dtype=dtype)
    assert row["audio"].dtype == np.float32
    np.testing.assert_array_equal(row["audio"] * 32768, samples)
    assert row["duration"] == 9001 / 16000 == probe_seconds(MediaFile(str(tmp_path / "clip")))


@pytest.mark.parametrize(
    ("kind", "subtype", "rate", "channels"),
    [
        ("WAV", "PCM_U8", 8000, 1),
        ("WAV", "ULAW", 8000, 2),
        ("WAV", "IMA_ADPCM", 8000, 1),
        ("WAV", "PCM_24", 96000, 6),
        ("WAV", "PCM_32", 22050, 1),
        ("WAV", "DOUBLE", 11025, 2),
        ("FLAC", "PCM_24", 48000, 2),
        ("FLAC", "PCM_S8", 44100, 1),
        ("NIST", "ULAW", 8000, 2),
        ("MP3", "MPEG_LAYER_III", 44100, 2),
        ("OGG", "VORBIS", 32000, 2),
        ("OGG", "OPUS", 48000, 1),
        ("OGG", "OPUS", 24000, 2),
    ],
)
def test_any_rate_depth_and_channel_count_matches_librosa(tmp_path, kind, subtype, rate, channels):
    samples = np.stack([voice(seed, 1.3, rate) for seed in range(channels)], axis=1)
    soundfile.write(tmp_path / "clip", samples, rate, subtype, format=kind)
    assert_like_librosa(load_one(tmp_path / "clip")["audio"], tmp_path / "clip")


@pytest.mark.parametrize(("name", "codec"), [("a.m4a", "aac"), ("a.m4a", "alac"), ("a.webm", "libopus")])
def test_containers_match_ffmpeg(tmp_path, name, codec):
    path = encode(tmp_path / name, np.stack([voice(1, 1, 48000), voice(2, 1, 48000)], axis=1), 48000, codec)
    samples, rate = decode(path)
    expected = librosa.resample(samples.mean(axis=1), orig_sr=rate, target_sr=16000)
    audio = load_one(path)["audio"]
    assert 16000 <= len(audio) <= len(expected)
    np.testing.assert_allclose(audio[:15900], expected[:15900], atol=STEP)


def test_resampling_does_not_alias(tmp_path):
    too_high = 0.9 * np.sin(2 * np.pi * 10000 * np.arange(48000) / 48000)
    soundfile.write(tmp_path / "a.wav", too_high, 48000, "FLOAT")
    assert np.abs(load_one(tmp_path / "a.wav", dtype="float32")["audio"][500:-500]).max() < 1e-5


def test_a_recording_of_many_blocks_has_no_seams(tmp_path):
    for name in ("long.mp3", "long.flac"):
        soundfile.write(tmp_path / name, voice(3, 26, 44100), 44100)
        assert_like_librosa(load_one(tmp_path / name)["audio"], tmp_path / name)


def test_a_chosen_channel(tmp_path):
    samples = (np.stack([voice(1), voice(2)], axis=1) * 32767).astype(np.int16)
    soundfile.write(tmp_path / "a.wav", samples, 16000)
    np.testing.assert_array_equal(load_one(tmp_path / "a.wav", channel=1)["audio"] * 32768, samples[:, 1])
    with pytest.raises(prep.PrepError, match="no_channel"):
        load_one(tmp_path / "a.wav", channel=2)


@pytest.mark.parametrize("suffix", ["wav", "flac", "mp3", "ogg"])
def test_a_segment_is_the_same_alone_or_among_others(tmp_path, suffix):
    path = tmp_path / f"talk.{suffix}"
    soundfile.write(path, voice(5, 40), 16000)
    whole = load_one(path)["audio"]
    spans = [(30.5, 4.0), (0.0, 20.0), (1.25, 0.5), (19.0, 15.0), (38.0, 2.09), (39.0, None)]
    rows = [{"audio": path, "offset": offset, "duration": duration} for offset, duration in spans]
    together = load_rows(tmp_path / "together", rows)
    for number, (offset, duration) in enumerate(spans):
        expected = whole[round(offset * 16000) : round((offset + (duration or 9)) * 16000)]
        np.testing.assert_array_equal(together[number]["audio"], expected)
        np.testing.assert_array_equal(load_rows(tmp_path / str(number), [rows[number]])[0]["audio"], expected)


def test_a_resampled_segment_matches_librosa(tmp_path):
    soundfile.write(tmp_path / "a.flac", voice(5, 6, 44100), 44100)
    (row,) = load_rows(tmp_path, [{"audio": "a.flac", "offset": 2.0, "duration": 1.5}])
    assert_like_librosa(row["audio"], tmp_path / "a.flac", offset=2.0, duration=1.5)


def test_overshoot_from_resampling_is_clipped_and_never_wraps(tmp_path):
    square = np.where(np.arange(44100) % 441 < 220, 32767, -32768).astype(np.int16)
    soundfile.write(tmp_path / "a.wav", square, 44100)
    assert librosa.load(tmp_path / "a.wav", sr=16000)[0].max() > 1.1
    row = load_one(tmp_path / "a.wav")
    assert_like_librosa(row["audio"], tmp_path / "a.wav")
    assert row["audio.gain"] == 1


@pytest.mark.parametrize("peak", [1.2, 3.0, 30000.0])
@pytest.mark.parametrize("dtype", ["int16", "float32"])
def test_a_loud_float_file_is_scaled_as_a_whole(tmp_path, peak, dtype):
    soundfile.write(tmp_path / "a.wav", voice(1, level=peak), 16000, "FLOAT")
    row = load_one(tmp_path / "a.wav", dtype=dtype)
    np.testing.assert_allclose(row["audio"], voice(1, level=1), atol=1.01 * STEP)
    assert row["audio.gain"] == pytest.approx(1 / peak)


def test_lossy_overshoot_is_clipped_but_a_loud_lossy_file_is_scaled(tmp_path):
    spiky = voice(1, 2, 48000)
    spiky[50000:50100] = 1.4 * np.sin(np.linspace(0, np.pi, 100))
    soundfile.write(tmp_path / "spiky.ogg", spiky, 48000)  # FFmpeg's encoders limit their input
    soundfile.write(tmp_path / "loud.ogg", voice(1, 2, 48000, level=2), 48000)
    assert decode(tmp_path / "spiky.ogg")[0].max() > 1.05
    assert load_one(tmp_path / "spiky.ogg")["audio.gain"] == 1
    assert load_one(tmp_path / "loud.ogg")["audio.gain"] == pytest.approx(0.5, abs=0.05)


@pytest.mark.parametrize("name", ["a.mp2", "a.mp4", "a.mka", "a.ts", "a.mpg"])
def test_loud_mp2_is_scaled_and_not_clipped(tmp_path, name):
    # The encoder drops a square wave's highest harmonics, and what is left rings past full scale.
    square = 0.999 * np.sign(np.sin(np.arange(16000) * 0.37))
    row = load_one(encode(tmp_path / name, square, 16000, "mp2", codec_options={"b": "32k"}))
    clipped = decode(tmp_path / name)[0][:, 0].clip(-1, 1)
    assert row["audio.gain"] < 0.95
    np.testing.assert_allclose(np.clip(row["audio"] / row["audio.gain"], -1, 1), clipped, atol=1e-3)


def test_golden_output_of_this_extractor_version(tmp_path):
    """If this must change, raise LoadAudio.version too, or caches will serve the old result."""
    from prep.stages.load_audio import LoadAudio

    ramp = np.arange(4410) * 37 % 20000 - 10000
    soundfile.write(tmp_path / "a.wav", np.stack([ramp, ramp // 2], axis=1).astype(np.int16), 44100)
    samples = load_one(tmp_path / "a.wav")["audio"] * 32768
    assert (LoadAudio.version, len(samples)) == (5, 1600)
    np.testing.assert_allclose(samples[::200], [-4857, -6948, -7041, -6717, -6376, -6045, -5677, -5385], atol=1)


def test_librispeech_comes_back_sample_for_sample(tmp_path, real_data):
    paths = sorted(real_data.glob("LibriSpeech/**/*.flac"))
    rows = load_rows(tmp_path, [{"audio": path} for path in paths])
    assert len(rows) == 98
    for path, row in zip(paths, rows, strict=True):
        np.testing.assert_array_equal(row["audio"] * 32768, soundfile.read(path, dtype="int16")[0])


@pytest.mark.parametrize("language", ["en", "hi", "zh-HK"])
def test_common_voice_matches_librosa(tmp_path, real_data, language):
    folder = real_data / "commonvoice" / language
    with open(folder / "validated.tsv", encoding="utf-8", newline="") as file:
        paths = [folder / "clips" / row["path"] for row in csv.DictReader(file, delimiter="\t")]
    for path, row in zip(paths, load_rows(tmp_path, [{"audio": path} for path in paths]), strict=True):
        assert row["audio.gain"] == 1
        assert_like_librosa(row["audio"], path)


def test_every_real_format_matches_a_reference(tmp_path, real_data):
    paths = [path for path in sorted((real_data / "audio-formats").iterdir()) if "empty" not in path.name]
    for path, row in zip(paths, load_rows(tmp_path, [{"audio": path} for path in paths]), strict=True):
        try:
            samples, rate = soundfile.read(path, dtype="float32", always_2d=True)
        except (soundfile.LibsndfileError, ValueError):
            samples, rate = decode(path)
        mono = samples[:, 0] if row["audio.channels_cancel"] else samples.mean(axis=1)
        expected = (row["audio.gain"] * librosa.resample(mono, orig_sr=rate, target_sr=16000)).clip(-1, 1)
        assert abs(len(expected) - len(row["audio"])) <= 1, path.name
        np.testing.assert_allclose(row["audio"], expected[: len(row["audio"])], atol=1.01 * STEP, err_msg=path.name)
        assert probe_seconds(MediaFile(str(path))) == pytest.approx(row["duration"], abs=0.06), path.name


def test_the_sound_of_grid_videos(tmp_path, real_data):
    lines = (real_data / "grid/manifest.jsonl").read_text().splitlines()
    paths = [real_data / "grid" / json.loads(line)["video_filepath"] for line in lines]
    for path, row in zip(paths, load_rows(tmp_path, [{"video": path} for path in paths]), strict=True):
        # PyAV's own choice of decoder clips before resampling.
        with av.open(str(path)) as file:
            decoder = av.CodecContext.create("mp2float", "r")
            planes = [frame.to_ndarray() for packet in file.demux(audio=0) for frame in decoder.decode(packet)]
        expected = librosa.resample(np.hstack(planes).mean(axis=0), orig_sr=decoder.sample_rate, target_sr=16000)
        np.testing.assert_allclose(row["audio"], expected.clip(-1, 1), atol=1.01 * STEP)
