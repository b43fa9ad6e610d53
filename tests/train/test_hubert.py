import json

import numpy as np
import pytest
import soundfile
import torch
import transformers
from corpora import write_clips, write_pipeline
from safetensors.torch import load_file
from tiny_models import LEARNER, TINY, clips_pipeline, run

from prep.core.errors import PrepError
from prep.train import HubertCollator, HubertForMaskedPrediction, evaluate

UNITS = ["load_audio", {"kmeans_units": {"clusters": 6}}]


@pytest.mark.parametrize("unmasked_weight", [0, 0.5])
def test_the_loss_is_fairseqs(unmasked_weight):
    """Worked out as fairseq does: the right unit first, and then every other, on the stock HubertModel."""
    options = {"final_dim": 8, "temperature": 0.1, "feature_penalty": 10, "feature_grad_scale": 0.1}
    options |= {"labels": [{"clusters": 3}, {"clusters": 7}], "unmasked_weight": unmasked_weight}
    model = HubertForMaskedPrediction(transformers.HubertConfig(**TINY, masked_prediction=options)).eval()
    random = np.random.default_rng(0)
    rows = [
        {"audio": random.normal(size=16000), "a": random.integers(3, size=50), "b": random.integers(7, size=100)}
        for _ in "12"
    ]
    batch = HubertCollator({"a": 50, "b": 100}, window=720)(rows)
    output, masked = model(**batch), batch["mask_time_indices"]

    hidden = model.hubert(batch["input_values"], mask_time_indices=masked).last_hidden_state
    total, size = 0, masked.sum() + (~masked).sum() * bool(unmasked_weight)
    for number, head in enumerate(model.unit_heads):
        for chosen, weight in ((~masked, unmasked_weight), (masked, 1)):
            right, units = head.units(batch["labels"][chosen][:, number]), head.units.weight
            candidates = torch.cat([right[None], units[:, None].expand(-1, len(right), -1)])
            logits = torch.cosine_similarity(head.projection(hidden[chosen]), candidates, dim=-1) / 0.1
            logits[1:][(candidates[1:] == right).all(-1)] = -torch.inf
            total += weight * -logits.log_softmax(0)[0].sum()
        assert output["correct"][number] == (logits.argmax(0) == 0).sum()
    expected = total / size + 10 * model.hubert.feature_extractor(batch["input_values"]).square().mean()
    torch.testing.assert_close(output["loss"], expected)
    first = model.hubert.feature_extractor.conv_layers[0].conv.weight
    ours, unscaled = (torch.autograd.grad(loss, first)[0] for loss in (output["loss"], expected))
    torch.testing.assert_close(ours, 0.1 * unscaled, atol=1e-5, rtol=1e-3)


def test_it_beats_the_commonest_unit_on_held_out_rows(tmp_path):
    hubert = {"final_dim": 16, "mask_length": 2, "mask_prob": 0.4}
    settings = {"objective": "hubert", "hubert": hubert, "config": LEARNER, "steps": 120, "learning_rate": 5e-3}
    scores = run(clips_pipeline(tmp_path, UNITS, count=24, **settings)).eval
    assert scores["accuracy"] > scores["commonest"] + 0.1


def test_two_label_sets_then_a_second_round_then_ctc(tmp_path):
    stages = ["clean_text", *UNITS, {"kmeans_units": {"clusters": 3, "column": "coarse"}}, "tokenize"]
    hubert = {"labels": ["units", "coarse"], "pad": True, "normalize": True}
    pipeline = clips_pipeline(tmp_path, stages, objective="hubert", hubert=hubert, output="first")
    first = run(pipeline)
    assert {"accuracy_units", "commonest_coarse"} <= set(first.eval)
    with pytest.raises(PrepError, match="no CTC output layer"):
        evaluate(pipeline, first)

    notes, stages = [], ["load_audio", {"kmeans_units": {"clusters": 6, "model": first.path, "layer": 1}}]
    run(clips_pipeline(tmp_path, stages, objective="hubert", model=first.path, config={}), notes=notes)
    assert any("heads start afresh" in note for note in notes)

    tuned = run(clips_pipeline(tmp_path, model=first.path, config={}, output="tuned", learning_rate=1e-9))
    assert type(transformers.AutoModelForCTC.from_pretrained(tuned.path)) is transformers.HubertForCTC
    assert transformers.AutoFeatureExtractor.from_pretrained(tuned.path).do_normalize
    before, after = (load_file(done.path / "model.safetensors") for done in (first, tuned))
    for name in set(after) - {"lm_head.weight", "lm_head.bias"}:
        torch.testing.assert_close(after[name], before[name])


def fairseq_pipeline(folder, counts, hubert=None):
    rows = write_clips(folder, len(counts), seconds=1)
    lines = [f"{row['audio']}\t{soundfile.info(folder / row['audio']).frames}" for row in rows]
    (folder / "train.tsv").write_text("\n".join([str(folder), *lines]) + "\n")
    (folder / "train.km").write_text("".join(" ".join(str(n % 9) for n in range(count)) + "\n" for count in counts))
    settings = {"objective": "hubert", "config": TINY, "steps": 1, "hubert": hubert or {}}
    (folder / "km.yaml").write_text(
        json.dumps({"splits": {"train": "train.tsv"}, "stages": ["load_audio"], "train": settings})
    )
    return folder / "km.yaml"


def test_km_files_give_their_own_rate(tmp_path):
    notes = []
    assert run(fairseq_pipeline(tmp_path, [49, 50, 51]), notes=notes).finished
    assert "Note: 'units' is read as 9 clusters at 50 labels a second." in notes


@pytest.mark.parametrize(
    ("counts", "hubert", "message"),
    [
        ([49, 50, 70], {}, "1 of 3 rows .* longer or shorter"),
        ([49, 50, 51], {"labels": [{"column": "units", "rate": 100}]}, "3 of 3 rows"),
        ([49, 50, 51], {"labels": [{"column": "units", "clusters": 8}]}, "from 0 to 7, and holds 0 to 8"),
        ([49, 50, 51], {"labels": "unit"}, "Did you mean 'units'"),
        ([49, 50, 51], {"labels": "duration"}, "lists of whole numbers"),
    ],
)
def test_labels_that_do_not_match_are_refused(tmp_path, counts, hubert, message):
    with pytest.raises(PrepError, match=message):
        run(fairseq_pipeline(tmp_path, counts, hubert))


def test_real_units_fit_their_recording(tmp_path, real_data):
    folder = real_data / "fairseq/hubert"
    units = list(map(int, (folder / "sample.base.L9.km500.km").read_text().split()))
    notes, rows = [], [{"audio": folder / "6313-76958-0021.flac", "units": units}]
    run(write_pipeline(tmp_path, rows, train={"objective": "hubert", "config": TINY, "steps": 1}), notes=notes)
    assert any("at 50 labels a second" in note for note in notes)
