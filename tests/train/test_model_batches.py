"""The model stages give each row in a batch what Transformers gives it alone."""

import json
import re
import sys

import numpy as np
import pytest
import torch
import transformers
from corpora import ROOT, build, voice, write_clips
from tiny_models import ENCODER, TINY
from tiny_whisper import mms_model, whisper_model

import prep
from prep.models.asr import Transcriber
from prep.models.asr_transformers import TransformersEngine
from prep.models.layer_features import LayerEncoder
from prep.store.versions import Version

WAVEFORMS = [voice(seed, seconds) for seed, seconds in enumerate([1.0, 0.31, 0.001, 0.6])]
MODELS = {
    "group norm": ("Wav2Vec2", {"feat_extract_norm": "group"}),
    "layer norm": ("Wav2Vec2", {"feat_extract_norm": "layer", "do_stable_layer_norm": True}),
    "wavlm": ("WavLM", {"feat_extract_norm": "group"}),
    "padding reaches it": ("Data2VecAudio", {}),
}


def ctc_model(folder, kind):
    name, options = MODELS[kind]
    tokens = ["<pad>", "|", *"ABCDEFGH"]
    (folder / "vocab.json").write_text(json.dumps({token: at for at, token in enumerate(tokens)}))
    tokenizer = transformers.Wav2Vec2CTCTokenizer(folder / "vocab.json")
    processor = transformers.Wav2Vec2Processor(transformers.Wav2Vec2FeatureExtractor(), tokenizer)
    processor.save_pretrained(folder)
    torch.manual_seed(0)
    config = getattr(transformers, f"{name}Config")(**TINY | options | {"initializer_range": 1.0}, vocab_size=10)
    model = getattr(transformers, f"{name}ForCTC")(config).eval()
    model.save_pretrained(folder)
    return model, processor


@pytest.mark.parametrize("kind", MODELS)
def test_padding_changes_no_rows_text_or_features(tmp_path, kind):
    model, processor = ctc_model(tmp_path, kind)
    found = Transcriber(TransformersEngine(tmp_path, "cpu"), 8).transcribe(WAVEFORMS, 16000, None, None)
    texts = [each.text for each in found]
    features = LayerEncoder(tmp_path, 1, "cpu").encode(WAVEFORMS, 16000)
    assert (texts[2], len(features[2])) == ("", 0)
    for row in (0, 1, 3):
        with torch.no_grad():
            values = processor(WAVEFORMS[row], sampling_rate=16000, return_tensors="pt").input_values
            alone = model(values, output_hidden_states=True)
        assert texts[row].split() == processor.tokenizer.decode(alone.logits[0].argmax(-1)).split() != []
        expected = alone.hidden_states[1][0].numpy()
        np.testing.assert_allclose(features[row], expected, atol=1e-3 * np.abs(expected).max())


@pytest.mark.parametrize(
    ("make", "languages"),
    [(whisper_model, ["hi", "tr", "hi", None, None]), (mms_model, ["hi", "tr", "hi", "en", "tr"])],
)
def test_rows_of_several_languages_share_a_batch(tmp_path, make, languages):
    (tmp_path / "model").mkdir()
    model, built = make(tmp_path / "model"), []
    for batch_size in (1, 8):
        folder = tmp_path / str(batch_size)
        rows = [write_clips(folder, 1, seconds=0.2 + 0.1 * at, first=at)[0] for at in range(len(languages))]
        rows = [{"audio": row["audio"], "lang": lang} for row, lang in zip(rows, languages, strict=True)]
        built.append(build(folder, rows, ["load_audio", {"transcribe": {"model": model, "batch_size": batch_size}}]))
    alone, together = (list(prep.load(result)["train"]["hypothesis"]) for result in built)
    assert together == alone
    assert len(set(alone)) > 1
    assert Version.open(built[1].path).info["varies_with"] == {"transcribe": ["batch", "device"]}


def test_units_say_when_they_were_batched_and_never_stand_in_for_exact_ones(tmp_path):
    (tmp_path / "model").mkdir()
    ctc_model(tmp_path / "model", "group norm")
    rows = [write_clips(tmp_path, 1, seconds=0.2 + 0.1 * at, first=at)[0] for at in range(3)]
    np.save(tmp_path / "frozen.npy", LayerEncoder(tmp_path / "model", 1, "cpu").encode(WAVEFORMS[:1], 16000)[0][::9])
    options = {"model": "./model", "layer": 1, "centroids": "frozen.npy"}
    together = build(tmp_path, rows, ["load_audio", {"kmeans_units": options | {"batch_size": 4}}])
    assert Version.open(together.path).info["varies_with"] == {"kmeans_units": ["batch"]}
    alone = build(tmp_path, rows, ["load_audio", {"kmeans_units": options}])
    assert alone.computed["kmeans_units"] == 3
    assert list(prep.load(alone)["train"]["units"]) == list(prep.load(together)["train"]["units"])


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine with no GPU")
def test_cuda_with_no_gpu_is_an_error(tmp_path):
    ctc_model(tmp_path, "group norm")
    with pytest.raises(prep.PrepError, match="finds no CUDA device"):
        build(tmp_path, write_clips(tmp_path, 1), ["load_audio", {"transcribe": {"model": tmp_path, "device": "cuda"}}])


def test_the_documented_extractor_gives_each_row_its_own_embedding(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    examples = re.findall(r"```python\n(.*?)```", (ROOT / "docs/custom-stages.md").read_text(), re.DOTALL)
    (code,) = (example for example in examples if "class Embed" in example)
    (tmp_path / "embedding_stages.py").write_text(code)
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "a", "b"]
    tokenizer = transformers.BertTokenizer({word: at for at, word in enumerate(words)})
    model = transformers.BertModel(transformers.BertConfig(vocab_size=len(words), **ENCODER)).eval()
    for part in (tokenizer, model):
        part.save_pretrained(tmp_path / "bert")
    rows = [row | {"text": text} for row, text in zip(write_clips(tmp_path, 2), ["a", "b a b"], strict=True)]
    result = build(tmp_path, rows, [{"embedding_stages:Embed": {"folder": "bert"}}])
    for row in prep.load(result)["train"]:
        alone = model(**tokenizer(row["text"], return_tensors="pt")).last_hidden_state[0, 0]
        np.testing.assert_allclose(row["embedding"], alone.detach(), atol=1e-5)


@pytest.mark.parametrize(("stage", "options"), [("transcribe", {}), ("kmeans_units", {"layer": 1, "clusters": 2})])
def test_a_model_that_is_saved_over_during_the_run_gives_no_result(tmp_path, monkeypatch, stage, options):
    (folder := tmp_path / "model").mkdir()
    model, _ = ctc_model(folder, "layer norm")
    copy = prep.RowExtractor.worker_copy

    def train_first(extractor):
        torch.nn.init.zeros_(model.lm_head.weight)
        model.save_pretrained(folder)
        return copy(extractor)

    monkeypatch.setattr(prep.RowExtractor, "worker_copy", train_first)
    with pytest.raises(prep.PrepError, match="not the one that the run began with"):
        build(tmp_path, write_clips(tmp_path, 1), ["load_audio", {stage: {"model": str(folder), **options}}])
