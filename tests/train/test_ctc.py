import json

import pytest
import torch
import transformers
from corpora import write_clips, write_pipeline
from safetensors.torch import load_file, save_file
from tiny_models import ENCODER, LEARNER, TEXT, TINY, batches, clips_pipeline, run, sample_rows

import prep
from prep.core.errors import PrepError
from prep.text.error_rates import normalize
from prep.text.tokenizers import load_tokenizer
from prep.train import Rows, evaluate
from prep.train.networks.configs import make_config
from prep.train.networks.ctc import start_ctc_model

FAMILIES = {
    "data2vec-audio": {**TINY, "num_conv_pos_embeddings": 2, "conv_pos_kernel_size": 5},
    "sew": TINY,
    "wav2vec2-conformer": {**TINY, "conv_depthwise_kernel_size": 5},
    "wav2vec2-bert": {**ENCODER, "output_hidden_size": 16},
    "parakeet_ctc": {"encoder_config": {**ENCODER, "num_key_value_heads": 2, "subsampling_conv_channels": 4}},
}


def by_transformers(model, rows):
    recognise = transformers.pipeline("automatic-speech-recognition", str(model), device="cpu")
    return normalize([recognise(row["audio"])["text"] for row in (rows[n] for n in range(len(rows)))])


def hypotheses(version, model, split="test", **options):
    return [row["hypothesis"] for row in evaluate(version, model, split, **options).rows]


def overfit(folder, rows, steps, stages=TEXT):
    settings = {"config": {**LEARNER, "mask_time_prob": 0.0}, "learning_rate": 5e-3, "eval_split": "train"}
    pipeline = write_pipeline(folder, rows, stages, train={**settings, "steps": steps})
    return pipeline, run(pipeline)


@pytest.mark.parametrize("tokenizer", [{"type": "char"}, {"type": "word"}, {"type": "sentencepiece", "size": 30}])
def test_it_learns_and_the_asr_pipeline_reads_the_folder(tmp_path, tokenizer):
    rows = sample_rows(3)
    pipeline, trained = overfit(tmp_path, rows, 90, [*TEXT[:2], {"tokenize": tokenizer}])
    assert trained.eval["cer"] == 0
    assert by_transformers(trained.path, Rows(pipeline, "train")) == normalize([row["text"] for row in rows])
    assert evaluate(pipeline, trained).summary["wer"] == 0
    assert json.loads((trained.path / "config.json").read_text())["prep_version"] == f"corpus@{trained.version}"


def test_it_overfits_real_speech(tmp_path, real_data):
    stages = [*TEXT, {"filter_length": {"max_seconds": 3}}]
    settings = {
        "config": {**LEARNER, "mask_time_prob": 0.0},
        "learning_rate": 5e-3,
        "eval_split": "train",
        "steps": 120,
    }
    pipeline = tmp_path / "pipeline.yaml"
    pipeline.write_text(
        json.dumps({"splits": {"train": str(real_data / "LibriSpeech")}, "stages": stages, "train": settings})
    )
    assert run(pipeline).eval["cer"] < 0.05


@pytest.mark.parametrize("family", FAMILIES)
def test_other_families_train_and_are_scored_as_transformers_would(tmp_path, family):
    rows = [row | {"text": "ab"} for row in write_clips(tmp_path, 4)]
    settings = {"config": {"model_type": family, **FAMILIES[family]}, "steps": 1}
    pipeline = write_pipeline(tmp_path, {"train": rows, "test": rows}, TEXT, train=settings)
    first = run(pipeline)
    ours = [text.replace("\ufffd", "").replace(" ", "") for text in hypotheses(pipeline, first)]
    assert ours == [text.replace(" ", "") for text in by_transformers(first.path, Rows(pipeline, "test"))]

    rows = [row | {"text": "abc"} for row in rows]
    notes, settings = [], {"model": first.path, "steps": 1, "output": "second"}
    assert run(write_pipeline(tmp_path, rows, TEXT, train=settings), notes=notes).finished
    assert "Note: The output layer has 6 rows, of which 5 keep their pretrained weights." in notes


def retokenized(folder, text, tokenize):
    rows = [row | {"text": text} for row in write_clips(folder, 2)]
    pipeline = write_pipeline(folder, rows, ["load_audio", {"tokenize": tokenize}])
    return load_tokenizer(prep.run(pipeline, workers=1).path / "tokenizer")


def logits(model):
    with torch.no_grad():
        return model.eval()(torch.linspace(0, 900, 4000).sin()[None]).logits[0]


def test_an_extended_vocabulary_keeps_the_old_logits(tmp_path, trained):
    folder = trained[1].path
    tokenizer = retokenized(tmp_path, "clip नमस्ते", {"vocab": folder, "extend": "U+0900-U+097F"})
    before = logits(transformers.AutoModelForCTC.from_pretrained(folder))
    after = logits(start_ctc_model(folder, make_config(folder, {}, "ctc"), tokenizer)[0])
    assert after.shape[1] == before.shape[1] + 128
    torch.testing.assert_close(after[:, : before.shape[1]], before, atol=1e-6, rtol=0)
    assert torch.equal(after.argmax(-1), before.argmax(-1))


def test_a_new_vocabulary_takes_rows_by_token_and_not_by_id(tmp_path, trained):
    folder = trained[1].path
    old, new = load_tokenizer(folder), retokenized(tmp_path, "A P l", {})
    before = logits(transformers.AutoModelForCTC.from_pretrained(folder))
    after = logits(start_ctc_model(folder, make_config(folder, {}, "ctc"), new)[0])
    for token in ("<pad>", "|", "P", "l"):
        torch.testing.assert_close(after[:, new.tokens.index(token)], before[:, old.tokens.index(token.lower())])


def test_an_old_checkpoint_fine_tunes_and_resumes(tmp_path, trained):
    """As wav2vec2-base-960h has it: weight norm under its old names, and no mask vector."""
    old = tmp_path / "old"
    old.mkdir()
    for path in trained[1].path.glob("*.json"):
        (old / path.name).write_bytes(path.read_bytes())
    weights = {
        name.replace("parametrizations.weight.original0", "weight_g").replace(
            "parametrizations.weight.original1", "weight_v"
        ): values
        for name, values in load_file(trained[1].path / "model.safetensors").items()
        if "masked_spec_embed" not in name
    }
    save_file(weights, old / "model.safetensors")
    pipeline = clips_pipeline(tmp_path, model=old, config={}, steps=4, learning_rate=0.01, log_batches=True)
    whole = run(pipeline, output="whole")
    run(pipeline, stop_at=2)
    assert batches(run(pipeline)) == batches(whole)
    frozen = "wav2vec2.feature_extractor.conv_layers.0.conv.weight"
    assert torch.equal(load_file(whole.path / "model.safetensors")[frozen], weights[frozen])

    with pytest.raises(PrepError, match="no weights of the right shape"):
        run(pipeline, config={"intermediate_size": 48}, output="other")


def test_labels_that_cannot_fit_stop_the_run_before_it_starts(tmp_path):
    rows = write_clips(tmp_path, 2, first=7)
    rows[0]["text"] = "ab" * 11 + "c"  # 8,000 samples give this model 23 frames
    assert run(write_pipeline(tmp_path, rows, TEXT, train={"config": TINY, "steps": 1})).finished
    rows[0]["text"] = "ab" * 11 + "b"
    with pytest.raises(PrepError, match=r"1 of 2 rows .* 'clip7'.*ctc_frame_rate: 50, ctc_window: 0.045"):
        run(write_pipeline(tmp_path, rows, TEXT, train={"config": TINY}), restart=True)
    stages = [*TEXT, {"filter_length": {"ctc_frame_rate": 50, "ctc_window": 0.045}}]
    assert run(write_pipeline(tmp_path, rows, stages, train={"config": TINY, "steps": 1}), restart=True).finished


def test_a_batch_shorter_than_a_masked_span_trains(tmp_path):
    rows = [row | {"text": "a"} for row in write_clips(tmp_path, 1, seconds=0.1)]
    assert run(write_pipeline(tmp_path, rows, TEXT, train={"config": TINY, "steps": 1})).finished
