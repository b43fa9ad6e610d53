import json

import jiwer
import numpy as np
import pytest
import soundfile
import torch
import transformers
from corpora import build, voice, write_clips
from typer.testing import CliRunner

from prep.cli import app
from prep.core.errors import PrepError
from prep.train import Rows, evaluate
from prep.train.data.noise import Noise
from prep.train.scoring.scores import score


def plain_loop(model, clips):
    processor = transformers.AutoProcessor.from_pretrained(model)
    model = transformers.AutoModelForCTC.from_pretrained(model)
    with torch.no_grad():
        inputs = (processor(clip, sampling_rate=16000, return_tensors="pt") for clip in clips)
        return [processor.decode(model(**values).logits[0].argmax(-1)) for values in inputs]


def test_batching_changes_no_hypothesis(tmp_path, trained):
    rows = write_clips(tmp_path, 4) + write_clips(tmp_path, 4, seconds=2, first=4)
    version = build(tmp_path, {"test": rows})
    clips = [soundfile.read(tmp_path / row["audio"], dtype="float32")[0] for row in rows]
    expected = [" ".join(text.replace("<unk>", "\ufffd").split()) for text in plain_loop(trained[1].path, clips)]
    assert len(set(expected)) == len(rows)
    for batch_seconds in (0.1, 100):
        scores = evaluate(version, trained[1], batch_seconds=batch_seconds, exact=True)
        assert [row["hypothesis"] for row in scores.rows] == expected
    assert scores.summary["wer"] == pytest.approx(jiwer.wer([row["text"] for row in rows], expected))


def test_a_real_model_scores_as_in_a_plain_loop(tmp_path, real_data):
    model, rows = "facebook/wav2vec2-base-960h", []
    for transcripts in sorted((real_data / "LibriSpeech").rglob("*.trans.txt")):
        for name, text in (line.split(" ", 1) for line in transcripts.read_text().splitlines()):
            rows.append({"audio": transcripts.with_name(f"{name}.flac"), "text": text})
    rows = sorted(rows, key=lambda row: row["audio"].stat().st_size)[:3]
    heard = plain_loop(model, [soundfile.read(row["audio"], dtype="float32")[0] for row in rows])
    scores = evaluate(build(tmp_path, {"test": rows}, ["clean_text", "load_audio"]), model)
    assert [row["hypothesis"] for row in scores.rows] == [text.lower() for text in heard]
    assert scores.summary["wer"] == pytest.approx(jiwer.wer([row["text"] for row in rows], heard))


def test_the_command_accounts_for_every_row(tmp_path, trained):
    rows = write_clips(tmp_path, 3) + write_clips(tmp_path, 1, seconds=0.01, first=7)
    rows[1]["text"], rows[2]["text"] = None, ""
    version = build(tmp_path, {"test": [*rows, {"id": "gone", "audio": "gone.wav", "text": "a"}]}, max_unreadable=0.5)
    out = tmp_path / "rows.jsonl"
    command = ["eval", str(version.path), "--model", str(trained[1].path), "--out", str(out)]
    summary = json.loads(CliRunner().invoke(app, [*command, "--json"], catch_exceptions=False).stdout)
    lines = {row["id"]: row for row in map(json.loads, out.read_text().splitlines())}
    assert summary["rows"] + summary["unlabelled"] + summary["rejected"] == 5
    assert summary["rejected"] == 1
    assert (lines["clip7"]["hypothesis"], lines["clip7"]["wer"]) == ("", 1)
    assert summary["cer"] == sum(row["cer_edits"] for row in lines.values()) / sum(
        row["cer_tokens"] for row in lines.values()
    )
    assert "1 rejected by the pipeline" in CliRunner().invoke(app, command, catch_exceptions=False).stdout

    manifest = (tmp_path / "test.jsonl").read_bytes()
    with pytest.raises(PrepError, match="did not write it"):
        CliRunner().invoke(app, [*command[:-1], str(tmp_path / "test.jsonl")], catch_exceptions=False)
    assert (tmp_path / "test.jsonl").read_bytes() == manifest


def test_both_sides_are_normalised_alike(tmp_path):
    rows = write_clips(tmp_path, 2)
    rows[0]["text"], rows[1]["text"] = "Ёлка, it’s green!", "開GPS去機場"
    stages = [{"clean_text": {"case": "keep", "strip": "none", "replace": {"[Ёё]": "е"}}}, "load_audio"]
    rows = Rows(build(tmp_path, {"test": rows}, stages), "test")
    heard = {0: "ЁЛКА IT'S GREEN", 1: "開 gbs 去機場。"}
    assert [(row["wer_edits"], row["cer_edits"], row["mer_edits"]) for row in score(rows, heard).rows] == [
        (0, 0, 0),
        (3, 1, 1),
    ]
    assert score(rows, heard, exact=True).rows[0]["wer"] == 1


@pytest.mark.parametrize("kind", ["white", "babble", "hum.wav"])
def test_noise_has_the_set_snr(tmp_path, monkeypatch, trained, kind):
    monkeypatch.chdir(tmp_path)
    soundfile.write("hum.wav", voice(99, 0.2, 8000), 8000)
    rows = Rows(trained[0], "test")
    clean = rows[1]["audio"]
    for snr in (-5, 20):
        noisy = Noise(kind, snr, rows).add(clean, 1)
        assert 10 * np.log10(np.mean(clean**2) / np.mean((noisy - clean) ** 2)) == pytest.approx(snr, abs=0.01)
    assert abs(np.corrcoef(clean, noisy - clean)[0, 1]) < 0.2
    noisy = [evaluate(*trained, snr=0, noise=kind, batch_seconds=seconds).rows for seconds in (0.1, 100)]
    assert noisy[0] == noisy[1] != evaluate(*trained).rows


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"split": "tset"}, "Did you mean 'test'"),
        ({"noise": "babble"}, "--snr"),
        ({"noise": "pink", "snr": 0}, "not white, babble or a file"),
        ({"noise": __file__, "snr": 0}, "Cannot read the noise"),
        ({"snr": float("nan")}, "The SNR must be"),
        ({"modality": "video"}, "trained on audio alone"),
    ],
)
def test_mistakes(trained, options, message):
    with pytest.raises(PrepError, match=message):
        evaluate(*trained, **options)


def test_rows_that_do_not_suit_the_model(tmp_path, trained):
    rows = write_clips(tmp_path, 1)
    with pytest.raises(PrepError, match="takes audio at 16000 Hz, and the rows are at 8000"):
        evaluate(build(tmp_path, {"test": rows}, [{"load_audio": {"sample_rate": 8000}}]), trained[1])
    with pytest.raises(PrepError, match="no transcripts"):
        evaluate(build(tmp_path, {"test": [{"audio": "0.wav"}]}), trained[1])
    with pytest.raises(PrepError, match="holds no model"):
        evaluate(trained[0], tmp_path)


@pytest.mark.parametrize("split", ["train", "test"])
def test_scoring_the_training_rows_by_default_is_noted(tmp_path, monkeypatch, trained, split):
    notes = []
    monkeypatch.setattr("prep.train.evaluation._log.warning", notes.append)
    assert evaluate(build(tmp_path, {split: write_clips(tmp_path, 2)}), trained[1]).summary["split"] == split
    assert ["Nothing is held out" in note for note in notes] == [True] * (split == "train")
