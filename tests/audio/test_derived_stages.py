"""Trimming, loudness and features, against their definitions, PyTorch, Transformers and FFmpeg."""

import subprocess
import sys
from fractions import Fraction

import av
import numpy as np
import pytest
import scipy.fft
import soundfile
import torch
from corpora import ROOT, build, voice, write_pipeline
from transformers.audio_utils import mel_filter_bank

import prep
from prep.media.audio.loudness import integrated_loudness
from prep.stages import stage_class
from prep.store.versions import Version


def speech_like(seed, rate=16000, seconds=2.0, level=0.3):
    """Two bursts in faint noise, with a pause before, between and after."""
    rng = np.random.default_rng(seed)
    parts = [np.zeros(int(rng.uniform(0.2, 0.6) * rate)) for _ in range(3)]
    parts[1:1], parts[3:3] = [voice(seed, seconds, rate, level)], [voice(seed + 1, seconds / 2, rate, level / 2)]
    samples = np.concatenate(parts)
    return (samples + rng.normal(0, level / 2000, len(samples))).astype(np.float32)


def write(folder, clips, rate=16000):
    for number, samples in enumerate(clips):
        soundfile.write(folder / f"{number}.wav", samples, rate, "FLOAT")
    return [{"id": f"clip{number}", "audio": f"{number}.wav"} for number in range(len(clips))]


def rows_after(folder, clips, stage, rate=16000, dtype="float32"):
    stages = [{"load_audio": {"sample_rate": rate, "dtype": dtype}}, stage]
    result = build(folder, write(folder, clips, rate), stages)
    return list(prep.load(result, details=True)["train"]), result


@pytest.mark.parametrize("top_db", [20, 40])
def test_trimming_keeps_all_frames_within_top_db_of_the_loudest(tmp_path, top_db):
    clips = [*(speech_like(seed) for seed in range(4)), voice(9), np.zeros(700, np.float32), voice(1)[:3]]
    rows, result = rows_after(tmp_path, clips, {"trim_silence": {"top_db": top_db, "keep_seconds": 0}})
    for row, clip in zip(rows, clips, strict=True):
        energy = np.convolve(clip.astype(float) ** 2, np.ones(512))[255 : 256 + len(clip) : 128]
        loud = np.flatnonzero(energy >= energy.max() / 10 ** (top_db / 10)) * 128
        start, wanted = loud[0], clip[loud[0] : loud[-1] + 128]
        np.testing.assert_array_equal(row["audio"], wanted)
        assert (row["audio.samples"], row["duration"]) == (len(wanted), len(wanted) / 16000)
        assert row["audio.trimmed_before"] == start / 16000
    assert result.splits["train"]["seconds"] == pytest.approx(sum(row["duration"] for row in rows), abs=1e-3)


@pytest.mark.parametrize("loud", ["bang", "speaker"])
def test_trimming_keeps_speech_that_is_far_quieter_than_the_loudest(tmp_path, loud):
    random = np.random.default_rng(0)
    quiet = voice(1, 1, level=0.003) * (np.arange(16000) % 5000 < 3500)
    middle = random.uniform(-0.9, 0.9, 800) if loud == "bang" else voice(2, 1, level=0.9)
    clip = np.pad(np.concatenate([quiet, middle, quiet[::-1]]), 16000)
    clip = (clip + random.normal(0, 3e-5, len(clip))).astype(np.float32)
    (row,), _ = rows_after(tmp_path, [clip], "trim_silence")
    assert [row["audio.trimmed_before"], row["audio.trimmed_after"]] == pytest.approx([0.9, 0.9], abs=0.06)
    (row,), _ = rows_after(tmp_path, [clip], {"trim_silence": {"keep_speech": False}})
    assert row["audio.trimmed_before"] > 1.8


@pytest.mark.parametrize("decibels", [-45, -60])
def test_speech_under_the_standards_gate_is_brought_up_like_any_other(tmp_path, decibels):
    clip = speech_like(0)
    (loud, quiet), _ = rows_after(tmp_path, [clip, clip * 10 ** (decibels / 20)], "normalize_loudness")
    np.testing.assert_allclose(quiet["audio"], loud["audio"], atol=1e-3)
    assert quiet["audio.source_lufs"] == pytest.approx(loud["audio.source_lufs"] + decibels, abs=0.05)


def test_trimming_leaves_a_margin(tmp_path):
    clip = np.pad(np.full(8000, 0.5, np.float32), (800, 16000))
    (row,), _ = rows_after(tmp_path, [clip], "trim_silence")
    assert row["audio.trimmed_before"] == 0
    assert row["audio.trimmed_after"] == pytest.approx(0.9, abs=0.032)


@pytest.mark.parametrize("stages", [["trim_silence", "load_video"], ["load_video", "trim_silence"]])
def test_trimming_refuses_video_before_any_work(tmp_path, stages):
    source = ROOT / "manifests/sample/test.csv"
    (tmp_path / "av.yaml").write_text(f"splits: {{train: {source}}}\nstages: {['load_audio', *stages]}")
    with pytest.raises(prep.PrepError, match=r"av.yaml:2: trim_silence would put the audio out of step"):
        prep.run(tmp_path / "av.yaml")
    assert not (tmp_path / "build").exists()


def test_trimming_the_audio_alone_of_an_audio_visual_corpus(tmp_path):
    source = f"{{path: {ROOT / 'manifests/sample/test.csv'}, columns: {{audio: audio_path, video: null}}}}"
    (tmp_path / "av.yaml").write_text(f"splits: {{train: {source}}}\nstages: [load_audio, trim_silence]")
    assert prep.run(tmp_path / "av.yaml", workers=1).computed["trim_silence"] == 6


@pytest.mark.parametrize("stage", ["trim_silence", "normalize_loudness"])
def test_the_storage_choice_is_kept(tmp_path, stage):
    audio = {}
    for dtype, encoding in {"int16": "pcm16", "flac": "flac", "float32": "float32"}.items():
        (row,), result = rows_after(tmp_path, [speech_like(0)], stage, dtype=dtype)
        assert Version.open(result.path).rows("train")["audio"][0]["encoding"].as_py() == encoding
        audio[dtype] = row["audio"]
    np.testing.assert_array_equal(audio["int16"], audio["flac"])
    np.testing.assert_allclose(audio["int16"], audio["float32"], atol=1e-4)


def test_the_standards_own_tone_and_gates():
    tone = np.sin(2 * np.pi * 997 * np.arange(48000 * 20) / 48000).astype(np.float32)
    assert integrated_loudness(tone, 48000) == pytest.approx(-3.01, abs=0.005)
    assert integrated_loudness(tone[:9000], 48000) == pytest.approx(-3.01, abs=0.02)
    with_pauses = np.concatenate([tone * 0, tone / 10, tone / 100])
    assert integrated_loudness(with_pauses, 48000) == pytest.approx(-23.01, abs=0.1)
    assert integrated_loudness(tone / 10_000, 48000) is None


def reference_loudness(samples, rate):
    graph = av.filter.Graph()
    source = graph.add_abuffer(sample_rate=rate, format="flt", layout="mono", time_base=Fraction(1, rate))
    graph.link_nodes(source, graph.add("ebur128", "metadata=1"), graph.add("abuffersink")).configure()
    frame = av.AudioFrame.from_ndarray(np.array([samples], np.float32), "flt", "mono")
    frame.sample_rate, frame.pts = rate, 0
    graph.push(frame)
    frames = [graph.pull() for _ in range(len(samples) * 10 // rate)]
    return float(frames[-1].metadata["lavfi.r128.I"])


@pytest.mark.parametrize("rate", [8000, 16000, 22050, 48000])
def test_loudness_agrees_with_ffmpeg(tmp_path, rate):
    noise = np.random.default_rng(0).normal(0, 0.02, 3 * rate).astype(np.float32)
    clips = [speech_like(0, rate, level=0.02), speech_like(1, rate, 12, level=0.9), noise]
    rows, _ = rows_after(tmp_path, clips, {"normalize_loudness": {"lufs": -20}}, rate)
    for row, clip in zip(rows, clips, strict=True):
        assert row["audio.source_lufs"] == pytest.approx(reference_loudness(clip, rate), abs=0.01)
        assert reference_loudness(row["audio"], rate) == pytest.approx(-20, abs=0.01)


def test_loudness_never_clips_and_leaves_silence(tmp_path):
    clicking = voice(0, 2, level=0.01)
    clicking[5000] = -0.5
    (row, silent), result = rows_after(tmp_path, [clicking, np.zeros(900, np.float32)], "normalize_loudness")
    np.testing.assert_allclose(row["audio"], clicking * 10 ** (-1 / 20) / 0.5, rtol=1e-5)
    assert not silent["audio"].any()
    assert any("stay quieter" in note and "clip0" in note for note in result.notes)
    assert any("too quiet to measure" in note and "clip1" in note for note in result.notes)


OPTIONS = [
    (16000, {}),
    (22050, {"n_fft": 2048, "hop_length": 512, "n_mels": 128}),
    (16000, {"n_fft": 512, "win_length": 401, "fmin": 20, "fmax": 7600, "htk": True}),
    (22050, {"n_mels": 64}),
]


def mel_by_torch(clip, rate, n_fft, hop_length, n_mels, win_length=None, fmin=0, fmax=None, htk=False, vocoder=False):
    """Mel power on centred frames, or HiFi-GAN's mel magnitudes."""
    samples, window = torch.tensor(clip).double()[None], torch.hann_window(win_length or n_fft, dtype=torch.double)
    if vocoder:
        samples = torch.nn.functional.pad(samples, [(n_fft - hop_length) // 2] * 2, "reflect")
    spectrum = torch.stft(
        samples[0], n_fft, hop_length, win_length, window, not vocoder, "constant", return_complex=True
    )
    power = spectrum.abs().numpy().T ** 2
    # Transformers needs a bin at half the rate, which an odd n_fft lacks: take every other one of twice as many.
    filters = mel_filter_bank(n_fft + 1, n_mels, fmin, fmax or rate / 2, rate, "slaney", "htk" if htk else "slaney")[
        ::2
    ]
    return (np.sqrt(power + 1e-9) if vocoder else power) @ filters


def in_decibels(power, top_db=80):
    decibels = 10 * np.log10(np.maximum(power, 1e-10))
    return np.maximum(decibels, decibels.max() - top_db)


@pytest.mark.parametrize(("rate", "options"), OPTIONS)
def test_features_equal_pytorchs(tmp_path, rate, options):
    clips = [speech_like(0, rate, 30), voice(1, 0.01, rate), np.zeros(rate // 10, np.float32)]
    common = {"rate": rate, "n_fft": rate // 40, "hop_length": rate // 100}
    for row, clip in zip(rows_after(tmp_path, clips, {"log_mel": options}, rate)[0], clips, strict=True):
        wanted = in_decibels(mel_by_torch(clip, **common | {"n_mels": 80} | options))
        assert row["log_mel"].dtype == np.float32
        np.testing.assert_allclose(row["log_mel"], wanted, atol=1e-4, rtol=0)
    for row, clip in zip(rows_after(tmp_path, clips, {"mfcc": options}, rate)[0], clips, strict=True):
        wanted = scipy.fft.dct(in_decibels(mel_by_torch(clip, **common | {"n_mels": 40} | options)), norm="ortho")
        assert row["mfcc"].dtype == np.float32
        np.testing.assert_allclose(row["mfcc"], wanted[:, :13], atol=2e-3, rtol=0)


def test_the_vocoders_mel_equals_pytorchs(tmp_path):
    options = {"n_fft": 1024, "hop_length": 256, "n_mels": 80, "fmax": 8000}
    clips = [speech_like(0, 22050), np.zeros(1024, np.float32), voice(1)[:255]]
    (*rows, short), _ = rows_after(tmp_path, clips, {"log_mel": {"style": "hifigan", **options}}, 22050)
    for row, clip in zip(rows, clips[:2], strict=True):
        wanted = np.log(np.maximum(mel_by_torch(clip, 22050, **options, vocoder=True), 1e-5))
        assert (row["log_mel"].dtype, row["log_mel"].shape) == (np.float32, (len(clip) // 256, 80))
        np.testing.assert_allclose(row["log_mel"], wanted, atol=1e-4, rtol=0)
    assert short["log_mel"].shape == (0, 80)


def test_real_speech(real_data, tmp_path):
    clips = [soundfile.read(path, dtype="float32")[0] for path in sorted(real_data.glob("LibriSpeech/**/*.flac"))[:5]]
    rows, _ = rows_after(tmp_path, clips, {"log_mel": {"top_db": None}})
    assert len(rows) == 5
    for row, clip in zip(rows, clips, strict=True):
        wanted = in_decibels(mel_by_torch(clip, 16000, 400, 160, 80), np.inf)
        np.testing.assert_allclose(row["log_mel"], wanted, atol=1e-4, rtol=0)
        assert integrated_loudness(clip, 16000) == pytest.approx(reference_loudness(clip, 16000), abs=0.01)


def test_a_run_that_computes_none_of_these_imports_no_library_for_them(tmp_path):
    stages = ["load_audio", "trim_silence", "normalize_loudness", "log_mel", "mfcc"]
    pipeline = write_pipeline(tmp_path, write(tmp_path, [speech_like(0)]), stages)
    prep.run(pipeline, workers=0)
    code = "import prep, sys; prep.run(sys.argv[1], workers=0); print(*sys.modules)"
    imported = subprocess.check_output([sys.executable, "-c", code, pipeline], text=True).split()
    assert "prep.stages.mfcc" in imported
    assert not {"librosa", "numba", "pyloudnorm", "scipy"}.intersection(imported)


def test_only_what_a_change_reaches_is_computed_again(tmp_path):
    rows = write(tmp_path, [speech_like(0), speech_like(1)])

    def computed(lufs, column):
        stages = ["load_audio", "trim_silence", {"normalize_loudness": {"lufs": lufs}}, {"mfcc": {"column": column}}]
        return list(build(tmp_path, rows, stages).computed.values())

    assert computed(-23, "a") == [2, 2, 2, 2]
    assert computed(-23, "b") == [0, 0, 0, 0]
    assert computed(-20, "b") == [0, 0, 2, 2]


@pytest.mark.parametrize(
    ("stages", "cause"),
    [
        (["log_mel", "trim_silence"], "Put trim_silence before log_mel"),
        (["mfcc", "normalize_loudness"], "Put normalize_loudness before mfcc"),
        (["mfcc", "load_video"], "Put load_video before mfcc"),
        ([{"log_mel": {"column": "audio"}}], "cannot hold features"),
        ([{"mfcc": {"n_mfcc": 41}}], "cannot be more than n_mels"),
        ([{"log_mel": {"fmax": 9000}}], "half the sample rate"),
        ([{"log_mel": {"n_mels": 300}}], "bands are empty"),
        ([{"log_mel": {"n_fft": 256, "win_length": 400}}], "cannot be more than n_fft"),
        ([{"log_mel": {"style": "hifigan", "hop_length": 500}}], "cannot be more than n_fft"),
        ([{"log_mel": {"style": "hifigan", "top_db": 60}}], "top_db does not apply"),
    ],
)
def test_mistakes(tmp_path, stages, cause):
    with pytest.raises(prep.PrepError, match=cause):
        prep.run(write_pipeline(tmp_path, write(tmp_path, [voice(0)]), ["load_audio", *stages]), workers=1)


@pytest.mark.parametrize(
    ("stage", "version", "shape", "total"),
    [
        ("trim_silence", 3, (56704,), 3175.476),
        ("normalize_loudness", 4, (63664,), 2834.145),
        ("log_mel", 2, (398, 80), 1819670.130),
        ("mfcc", 2, (398, 13), 246631.000),
    ],
)
def test_golden_output(stage, version, shape, total):
    values = {"audio": speech_like(0), "audio.rate": 16000, "audio.encoding": "float32"}
    payload = stage_class(stage)().extract(values).payload
    assert (stage_class(stage).version, payload.shape) == (version, shape)
    assert np.abs(payload).sum(dtype=float) == pytest.approx(total, rel=1e-5)
