import pickle
import re
import threading

import numpy as np
import pytest
import torch
import transformers
from corpora import ROOT, voice
from tiny_models import TINY

import prep
from prep.core.errors import PrepError
from prep.train import (
    AudioVisualCollator,
    BucketBatchSampler,
    CtcCollator,
    HubertCollator,
    Loader,
    Padding,
    Rows,
    evaluate,
    ignore_padding,
)
from prep.train.data.loader import RANDOM

EXTRACTOR = transformers.Wav2Vec2FeatureExtractor(return_attention_mask=True)
ROWS = [{"audio": voice(n, seconds) + 0.05, "labels": [2, 3, 3][: n + 1]} for n, seconds in enumerate([0.3, 5, 0.5])]


def test_rows_are_those_of_prep_load(trained):
    ours, theirs = Rows(trained[0], "train"), prep.load(trained[0])["train"]
    assert len(ours) == len(theirs)
    for position in (0, 7):
        np.testing.assert_equal(ours[position], theirs[position])
    stored = pickle.loads(pickle.dumps(Rows(trained[0], ["train", "test"], ["id", "audio"], stored=True)))
    assert stored[len(ours)]["id"] == "clip12"
    np.testing.assert_array_equal(stored[3]["audio"] / 32768, theirs[3]["audio"])
    with pytest.raises(PrepError, match="Did you mean 'labels'"):
        Rows(trained[0], "train", ["lables"])


@pytest.mark.parametrize("normalize", [True, False])
@pytest.mark.parametrize("as_int16", [True, False])
def test_batches_are_the_feature_extractors(normalize, as_int16):
    extractor = transformers.Wav2Vec2FeatureExtractor(do_normalize=normalize, return_attention_mask=True)
    stored = [(row["audio"] * 32768).astype(np.int16) for row in ROWS] + [np.zeros(800, np.int16)]
    floats = [(samples / 32768).astype(np.float32) for samples in stored]
    expected = extractor(floats, sampling_rate=16000, padding=True, return_tensors="pt")
    batch = CtcCollator(extractor)([{"audio": samples} for samples in (stored if as_int16 else floats)])
    torch.testing.assert_close(batch["input_values"], expected.input_values, atol=2e-5, rtol=0)
    assert torch.equal(batch["attention_mask"], expected.attention_mask.bool())


def test_features_are_those_of_each_row_alone():
    extractor = transformers.SeamlessM4TFeatureExtractor()
    batch = CtcCollator(extractor, Padding(seconds=6))(ROWS)
    alone = extractor(ROWS[0]["audio"], sampling_rate=16000, return_tensors="pt").input_features[0]
    assert batch["input_features"].shape == (3, 299, 160)
    assert torch.equal(batch["input_features"][0][batch["attention_mask"][0]], alone)


def test_padding():
    assert CtcCollator(EXTRACTOR)(ROWS)["labels"].tolist() == [[2, -100, -100], [2, 3, -100], [2, 3, 3]]
    for padding, shape in [
        (Padding(multiple=30000, label_multiple=2), (90000, 4)),
        (Padding(seconds=5, labels=3), (80000, 3)),
        (Padding(seconds=15.6, labels=1000), (249600, 1000)),
    ]:
        batch = CtcCollator(EXTRACTOR, padding)(ROWS)
        assert (batch["input_values"].shape[1], batch["labels"].shape[1]) == shape
        assert batch["attention_mask"].sum(-1).tolist() == [4800, 80000, 8000]
    for padding, message in [(Padding(seconds=4), "80,000 samples"), (Padding(labels=2), "3 labels")]:
        with pytest.raises(PrepError, match=message):
            CtcCollator(EXTRACTOR, padding)(ROWS)


def test_static_buckets_give_one_width_each(trained):
    rows = Rows(trained[0], "train", stored=True)
    sampler = BucketBatchSampler(
        rows.seconds, rows.lengths("labels"), budget=2, bins=[[0.55, 8], [0.7, 9]], static=True
    )
    loader = Loader(rows, sampler, CtcCollator(EXTRACTOR, Padding(buckets=sampler)))
    assert {(batch["input_values"].shape[1], batch["labels"].shape[1]) for batch in loader} == {(8800, 8), (11200, 9)}


@pytest.mark.parametrize("kind", ["Wav2Vec2", "Hubert", "WavLM", "UniSpeech", "UniSpeechSat"])
def test_padding_leaves_a_group_norm_models_loss_and_gradients(kind):
    torch.manual_seed(0)
    config = getattr(transformers, f"{kind}Config")(**TINY, vocab_size=4, ctc_loss_reduction="sum")
    model, collate = getattr(transformers, f"{kind}ForCTC")(config).eval(), CtcCollator(EXTRACTOR)
    first = model.base_model.feature_extractor.conv_layers[0].conv.weight
    rows = [ROWS[0], ROWS[2]]
    alone = sum(model(collate([row])["input_values"], labels=torch.tensor([row["labels"]])).loss for row in rows)
    assert abs(model(**collate(rows)).loss - alone) > 0.01, "otherwise there is nothing to mend"
    assert ignore_padding(model)
    together = model(**collate(rows)).loss
    torch.testing.assert_close(together, alone, atol=1e-3, rtol=0)
    torch.testing.assert_close(*(torch.autograd.grad(loss, first) for loss in (together, alone)), atol=1e-2, rtol=1e-3)


def test_a_clip_has_one_crop_and_one_flip():
    frames = np.broadcast_to(np.arange(36, dtype=np.uint8).reshape(6, 6), (3, 1, 6, 6))
    centre = AudioVisualCollator(None, crop=(4, 4))([{"video": frames}, {"video": frames[:1]}])
    assert centre["video_lengths"].tolist() == [3, 1]
    assert centre["video"][0, 0, 0, 0].tolist() == [7, 8, 9, 10]
    assert not centre["video"][1, 1:].any()
    rows = [{"video": frames, RANDOM: seed} for seed in range(300)]
    clips = AudioVisualCollator(None, crop=(4, 4), augment=True)(rows)["video"]
    assert (clips == clips[:, :1]).all()
    corners = [top * 6 + left for top in range(3) for left in range(3)]
    lines = [tuple(range(corner, corner + 4)) for corner in corners]
    assert {tuple(clip[0, 0, 0].tolist()) for clip in clips} == {*lines, *(line[::-1] for line in lines)}


def ramp(samples, seed=0):
    """Each sample and each label holds its own position."""
    labels = {name: np.arange(int(samples / 16000 * rate)) for name, rate in (("fast", 100), ("slow", 25))}
    return {"audio": np.arange(samples, dtype=np.float32), RANDOM: seed, **labels}


@pytest.mark.parametrize(("pad", "lengths"), [(False, [9000, 9000, 9000]), (True, [16000, 9000, 16000])])
def test_hubert_labels_stay_with_their_audio(pad, lengths):
    collate = HubertCollator({"fast": 100, "slow": 25}, max_seconds=1, pad=pad)
    starts = set()
    for seed in range(20):
        batch = collate([ramp(40000, seed), ramp(9000, seed), ramp(20001, seed)])
        assert batch["attention_mask"].sum(-1).tolist() == lengths
        for audio, labels, mask, length in zip(
            batch["input_values"], batch["labels"], batch["mask_time_indices"], lengths, strict=True
        ):
            frames = (length - 400) // 320 + 1
            first_samples = audio[::320][:frames].long()
            assert torch.equal(labels[:frames], torch.stack([first_samples // 160, first_samples // 640], dim=1))
            assert (labels[frames:] == -100).all()
            assert mask[:frames].any()
            assert not mask[frames:].any()
        starts.add(batch["input_values"][0, 0].item())
    assert len(starts) > 10
    assert HubertCollator({"fast": 100}, max_seconds=1, random_crop=False)([ramp(40000)])["input_values"][0, 0] == 0


def test_hubert_masks_as_much_as_transformers_does():
    from transformers.models.hubert.modeling_hubert import _compute_mask_indices

    masks = HubertCollator({"fast": 100})([ramp(160080, seed) for seed in range(40)])["mask_time_indices"]
    assert masks.float().mean() == pytest.approx(_compute_mask_indices((40, 500), 0.8, 10).mean(), abs=0.03)


@pytest.mark.parametrize("processes", [False, True])
def test_workers_and_resuming_change_no_batch(processes):
    rows = [ramp(8000 + 640 * number) for number in range(9)]

    def loader(workers):
        sampler = BucketBatchSampler([len(row["audio"]) / 16000 for row in rows], budget=2, bins=2)
        return Loader(rows, sampler, HubertCollator({"fast": 100}, max_seconds=0.4), workers, processes=processes)

    def epochs(loader, first):
        for epoch in range(first, 3):
            loader.set_epoch(epoch)
            yield from ({name: values.tolist() for name, values in batch.items()} for batch in loader)

    whole, resumed = list(epochs(loader(0), 0)), loader(2)
    done = resumed.steps_per_epoch + 1
    assert list(epochs(resumed, resumed.resume(done))) == whole[done:]
    assert len({str(batch) for batch in whole}) == len(whole)


def test_an_error_in_a_loading_thread_reaches_the_loop_and_ends_the_threads():
    before = threading.active_count()
    loader = Loader(ROWS, BucketBatchSampler([0.3, 5, 0.5], budget=5), CtcCollator(EXTRACTOR, Padding(seconds=4)), 2)
    with pytest.raises(PrepError, match="80,000 samples"):
        list(loader)
    assert threading.active_count() <= before


def run_example(heading, pipeline, model):
    page = (ROOT / "docs/training.md").read_text().partition(f"# {heading}")[2]
    code = re.search(r"```python\n(.*?)```", page, re.DOTALL)[1].replace("pipelines/train_ctc.yaml", str(pipeline))
    exec(re.sub("build/models/train_ctc|facebook/wav2vec2-base", str(model), code), names := {})
    return names


def test_a_version_trains_in_the_plain_trainer(trained, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    start = transformers.Wav2Vec2Model(transformers.Wav2Vec2Config(**TINY))
    for part in (start, transformers.Wav2Vec2FeatureExtractor()):
        part.save_pretrained("start")
    names = run_example("In Transformers' Trainer", trained[0], "start")
    assert type(names["trainer"]) is transformers.Trainer

    saved = transformers.AutoModelForCTC.from_pretrained("build/models/my_run")
    assert not torch.equal(*(m.feature_projection.projection.weight for m in (saved.wav2vec2, start)))
    losses = []
    for row in names["data"]["test"]:
        inputs = names["extractor"](row["audio"], sampling_rate=16000, return_tensors="pt")
        losses.append(saved(**inputs, labels=torch.tensor([row["labels"]])).loss.item())
    assert names["loss"] == pytest.approx(np.mean(losses), rel=1e-4)
    assert evaluate(trained[0], "build/models/my_run").summary["rows"] == 4


def test_the_documented_loop_trains(trained):
    after = run_example("In your own loop", trained[0], trained[1].path)["model"].lm_head.weight
    assert after.isfinite().all()
    assert not torch.equal(after, transformers.AutoModelForCTC.from_pretrained(trained[1].path).lm_head.weight)


def test_dropped_columns_are_explained():
    with pytest.raises(PrepError, match="remove_unused_columns=False"):
        CtcCollator(EXTRACTOR)([{"labels": [1]}])
