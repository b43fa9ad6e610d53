import json

import pytest
import torch
import torchvision
from corpora import build, write_pipeline
from tiny_models import TINY, VIDEO, run, sample_rows

from prep.core.errors import PrepError
from prep.train import AudioVisualCtc, Rows, evaluate
from prep.train.networks.audio_visual import Design
from prep.train.scoring.ctc import CtcRecognizer

STAGES = ["clean_text", "load_audio", {"load_video": {"size": 24}}, "tokenize"]
LIP_READER = {**VIDEO, "modality": "video", "width": 8, "hidden": 64, "kernel": 15, "crop": 24, "flip": 0}
OVERFIT = {"objective": "audio_visual", "video": LIP_READER, "learning_rate": 6e-3, "eval_split": "train"}


@pytest.fixture(scope="module")
def fused(tmp_path_factory):
    video = {**VIDEO, "modality_dropout": 0.5}
    settings = {"objective": "audio_visual", "config": TINY, "video": video, "steps": 3, "learning_rate": 3e-3}
    rows = sample_rows(6)
    pipeline = write_pipeline(tmp_path_factory.mktemp("fused"), {"train": rows, "test": rows}, STAGES, train=settings)
    return pipeline, run(pipeline)


def lip_reader(channels=1, **video):
    design = {
        "prep_version": "",
        "frame_shape": (channels, 8, 8),
        "fps": 25,
        "frame_rate": 50,
        "vocab_size": 5,
        "blank": 0,
    }
    return AudioVisualCtc(Design(video=video, **design), None).eval()


def test_the_default_encoder_is_resnet_18():
    expected = {name: values.shape for name, values in torchvision.models.resnet18().state_dict().items()}
    found = {name: values.shape for name, values in lip_reader(channels=3).resnet.state_dict().items()}
    assert found == {name: shape for name, shape in expected.items() if not name.startswith("fc.")}


def test_each_frame_is_shown_twice_in_a_row():
    model, video = lip_reader(**VIDEO, kernel=1), torch.randint(256, (1, 3, 1, 8, 8), dtype=torch.uint8)
    alone = [model(video=video[:, [frame]], video_lengths=torch.tensor([1]))["logits"][0, 0] for frame in range(3)]
    together = model(video=video, video_lengths=torch.tensor([3]))["logits"][0]
    assert not torch.allclose(alone[0], alone[1])
    torch.testing.assert_close(together, torch.stack(alone)[[0, 0, 1, 1, 2, 2]])


def test_logits_are_the_sum_of_both_streams_in_any_batch(fused):
    recognizer = CtcRecognizer.load(fused[1].path)
    rows = Rows(fused[0], "test", recognizer.columns)
    recognizer_texts = evaluate(*fused, batch_seconds=100).rows
    assert recognizer_texts == evaluate(*fused, batch_seconds=0.1).rows
    assert recognizer_texts == list(map(json.loads, (fused[1].path / "eval-test.jsonl").read_text().splitlines()))

    def logits(modality, positions):
        using = recognizer.using(modality)
        output = using.model(**using.collator()([rows[position] for position in positions]))
        return output["logits"][0, : output["lengths"][0]]

    short, long = rows.seconds.argmin(), rows.seconds.argmax()
    torch.testing.assert_close(logits("video", [short, long]), logits("video", [short]))
    both, heard, seen = (logits(modality, [short]) for modality in ("both", "audio", "video"))
    assert seen.abs().max() > 1e-3
    # The picture goes on for one frame more than the sound, which the last frame's convolution would see.
    torch.testing.assert_close(both[:-1], heard[:-1] + seen[: len(both) - 1])


def test_noise_reaches_only_the_audio(fused):
    assert evaluate(*fused, snr=-10).rows != evaluate(*fused).rows
    with pytest.raises(PrepError, match="video alone"):
        evaluate(*fused, snr=0, modality="video")


def test_other_frames_are_refused(tmp_path, fused):
    version = build(tmp_path, {"test": sample_rows(1)}, ["load_audio", {"load_video": {"size": 32}}])
    with pytest.raises(PrepError, match=r"takes frames of \(1, 24, 24\)"):
        evaluate(version, fused[1])
    assert evaluate(version, fused[1], modality="audio").summary["rows"] == 1


def test_audio_alone_needs_no_video(tmp_path):
    settings = {"objective": "audio_visual", "config": TINY, "video": {"modality": "audio"}, "steps": 1}
    pipeline = write_pipeline(tmp_path, sample_rows(2), ["load_audio", "tokenize"], train=settings)
    assert evaluate(pipeline, run(pipeline)).summary["rows"] == 2


def test_video_alone_learns(tmp_path):
    pipeline = write_pipeline(tmp_path, sample_rows(2), [STAGES[0], *STAGES[2:]], train={**OVERFIT, "steps": 70})
    assert run(pipeline).eval["cer"] < 0.2


def test_video_alone_overfits_real_lips(tmp_path, real_data):
    rows = list(map(json.loads, (real_data / "grid/manifest.jsonl").read_text().splitlines()))[:2]
    rows = [row | {"video_filepath": real_data / "grid" / row["video_filepath"]} for row in rows]
    stages = [{"load_video": {"size": 24, "mouth": "auto"}}, "tokenize"]
    assert run(write_pipeline(tmp_path, rows, stages, train={**OVERFIT, "steps": 160})).eval["cer"] < 0.2
