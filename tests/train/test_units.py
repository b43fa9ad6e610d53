import json

import kaldi_native_fbank as kaldi
import librosa
import numpy as np
import pytest
import torch
import transformers
from corpora import build, voice, write_clips
from tiny_models import TINY

import prep
from prep.core.errors import PrepError
from prep.models.kaldi_mfcc import kaldi_mfcc
from prep.stages.kmeans_units import KmeansUnits
from prep.train import Rows

STAGES = ("load_audio", {"kmeans_units": {"clusters": 5}})


def nearest(frames, centroids):
    return np.linalg.norm(frames[:, None] - centroids, axis=-1).argmin(axis=1)


@pytest.mark.parametrize("rate", [8000, 16000])
def test_mfccs_are_kaldis(rate):
    samples = voice(1, 0.7, rate) + np.random.default_rng(0).normal(0.02, 0.01, int(0.7 * rate)).astype(np.float32)
    options = kaldi.MfccOptions()
    options.use_energy, options.frame_opts.dither, options.frame_opts.samp_freq = False, 0, rate
    options.mel_opts.num_bins = 23
    reference = kaldi.OnlineMfcc(options)
    reference.accept_waveform(rate, samples.tolist())
    expected = [np.stack([reference.get_frame(frame) for frame in range(reference.num_frames_ready)])]
    for _ in range(2):
        expected.append(librosa.feature.delta(expected[-1], width=5, axis=0, mode="nearest"))
    np.testing.assert_allclose(kaldi_mfcc(samples, rate), np.hstack(expected), atol=2e-3)


def test_units_are_the_nearest_centroids(tmp_path):
    rows = write_clips(tmp_path, 4) + write_clips(tmp_path, 1, seconds=0.01, first=7)
    version = build(tmp_path, rows, STAGES)
    centroids = np.load(version.path / "units/units.npy")
    assert json.loads((version.path / "units/units.json").read_text()) == {"rate": 100, "clusters": 5}
    *long, short = prep.load(version)["train"]
    for row in long:
        assert len(row["units"]) == 1 + (len(row["audio"]) - 400) // 160
        assert row["units"] == nearest(kaldi_mfcc(row["audio"], 16000), centroids).tolist()
    assert {unit for row in long for unit in row["units"]} == set(range(5))
    assert short["units"] == []


def test_golden_units(tmp_path):
    """If these change, so must the `version` of the stage and of its sample."""
    rows = write_clips(tmp_path, 1)
    np.save(tmp_path / "frozen.npy", kaldi_mfcc(voice(0, 0.5), 16000)[::10].round())
    version = build(tmp_path, rows, ["load_audio", {"kmeans_units": {"centroids": "frozen.npy"}}])
    units = "".join(map(str, Rows(version, "train")[0]["units"]))
    assert (KmeansUnits.version, units) == (2, "000011111111111111122222001333334444444444444444")


def test_only_the_training_rows_content_decides_the_fit(tmp_path):
    def centroids(name, train, test, workers=1):
        rows = write_clips(tmp_path / name, 8)
        splits = {"train": [rows[n] for n in train], "test": [rows[n] for n in test]}
        return (build(tmp_path / name, splits, STAGES, workers).path / "units/units.npy").read_bytes()

    first = centroids("a", [0, 1, 2], [3])
    assert centroids("b", [2, 0, 1], [4, 5], workers=2) == first
    assert centroids("c", [0, 1, 3], [2]) != first


def test_a_rerun_redoes_nothing(tmp_path, monkeypatch):
    rows = write_clips(tmp_path, 6)
    first = build(tmp_path, {"train": rows[:4], "test": rows[4:5]}, STAGES)
    monkeypatch.setattr(KmeansUnits, "fit", lambda *arguments: pytest.fail("fitted again"))
    again = build(tmp_path, {"train": rows[:4], "test": rows[4:5]}, STAGES)
    assert (again.version, again.computed["kmeans_units"]) == (first.version, 0)
    assert build(tmp_path, {"train": rows[:4], "test": rows[4:]}, STAGES).computed["kmeans_units"] == 1

    with pytest.raises(PrepError, match="frozen `centroids`"):
        build(tmp_path, {"test": rows}, STAGES)
    frozen = build(
        tmp_path, {"test": rows}, ["load_audio", {"kmeans_units": {"centroids": first.path / "units/units.npy"}}]
    )
    np.testing.assert_array_equal(Rows(frozen, "test")[4]["units"], Rows(first, "test")[0]["units"])


def test_units_of_a_models_layer_follow_the_model(tmp_path):
    rows, extractor = write_clips(tmp_path, 3), transformers.Wav2Vec2FeatureExtractor()
    stages = ["load_audio", {"kmeans_units": {"clusters": 4, "model": "./model", "layer": 1, "column": "second"}}]
    for _saved_over in range(2):
        model = transformers.HubertModel(transformers.HubertConfig(**TINY)).eval()
        model.save_pretrained(tmp_path / "model")
        extractor.save_pretrained(tmp_path / "model")
        version = build(tmp_path, rows, stages)
        row = Rows(version, "train")[1]
        with torch.no_grad():
            values = extractor(row["audio"], sampling_rate=16000, return_tensors="pt").input_values
            layer = model(values, output_hidden_states=True).hidden_states[1][0].numpy()
        np.testing.assert_array_equal(row["second"], nearest(layer, np.load(version.path / "units/second.npy")))
    assert json.loads((version.path / "units/second.json").read_text())["rate"] == 50
    stages[1]["kmeans_units"]["layer"] = 3
    with pytest.raises(PrepError, match="has 2 layers"):
        build(tmp_path, rows, stages)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"clusters": 500}, "cannot fit 500 clusters"),
        ({"layer": 3}, "needs a `model`"),
        ({"model": "./none"}, "no model folder"),
        ({"centroids": "none.npy"}, "No such file"),
        ({"centroids": "0.wav"}, "not an array of numbers"),
        ({"centroids": "narrow.npy"}, "have 13 features, and these frames 39"),
        ({"column": "labels"}, "cannot hold units"),
    ],
)
def test_mistakes(tmp_path, options, message):
    np.save(tmp_path / "narrow.npy", np.zeros((4, 13)))
    with pytest.raises(PrepError, match=message):
        build(tmp_path, write_clips(tmp_path, 2), ["load_audio", {"kmeans_units": options}])
