"""The stage `transcribe`, with a tiny untrained model. benchmarks/report_transcripts.py uses a real one."""

import json
import shutil

import jiwer
import pytest
import soundfile
import torch
import transformers
from corpora import build, rejected, write_clips
from report.spoilt import findings
from tiny_models import TINY

import prep
from prep.store.versions import Version


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    tokens = ["<pad>", "|", *"ABCDEFGH"]
    (folder / "vocab.json").write_text(json.dumps({token: at for at, token in enumerate(tokens)}))
    tokenizer = transformers.Wav2Vec2CTCTokenizer(folder / "vocab.json")
    transformers.Wav2Vec2Processor(transformers.Wav2Vec2FeatureExtractor(), tokenizer).save_pretrained(folder)
    torch.manual_seed(0)
    config = transformers.Wav2Vec2Config(**TINY | {"initializer_range": 1.0}, vocab_size=len(tokens))
    transformers.Wav2Vec2ForCTC(config).save_pretrained(folder)
    return folder


@pytest.fixture
def rows(model, tmp_path):
    """Clips whose transcripts are what Transformers' own pipeline hears in them."""
    listen = transformers.pipeline("automatic-speech-recognition", str(model), device="cpu")
    rows = write_clips(tmp_path, 4, seconds=1)
    heard = (listen(soundfile.read(tmp_path / row["audio"], dtype="float32")[0])["text"] for row in rows)
    return [row | {"text": " ".join(text.lower().split())} for row, text in zip(rows, heard, strict=True)]


def heard_by(model, folder, rows, *more, **options):
    return build(folder, rows, ["load_audio", {"transcribe": {"model": model, **options}}, *more])


def test_edits_and_limits_are_scored_without_the_model(model, rows, tmp_path, cli):
    first = heard_by(model, tmp_path, rows)
    assert Version.open(first.path).rows("train")["cer"].to_pylist() == [0] * 4
    assert (first.computed["transcribe"], first.findings["transcript_mismatch"]) == (4, 0)

    heard = rows[1]["text"]
    rows[1]["text"] = written = "something quite unlike what was truly spoken"
    edited = heard_by(model, tmp_path, rows)
    scored = Version.open(edited.path).rows("train").to_pylist()[1]
    assert scored["wer"] == scored["mer"] == pytest.approx(jiwer.wer(written, heard))
    assert scored["cer"] == pytest.approx(jiwer.cer(written.replace(" ", ""), heard.replace(" ", "")))
    assert (edited.computed["transcribe"], findings(edited)["transcript_mismatch"]) == (0, ["clip1"])
    assert f"<del>{written}</del> <ins>{heard}</ins>" in edited.report.read_text()
    assert f"[-{written}-] {{+{heard}+}}" in cli("report", edited.path).stdout

    lenient = heard_by(model, tmp_path, rows, max_cer=5)
    assert (lenient.computed["transcribe"], lenient.findings["transcript_mismatch"]) == (0, 0)
    dropped = heard_by(model, tmp_path, rows, {"drop_flagged": {"checks": "transcript_mismatch"}})
    assert (dropped.computed["transcribe"], list(rejected(dropped))) == (0, ["clip1"])


def test_rows_with_no_transcripts_are_heard_and_again_when_the_vocabulary_is_edited(model, rows, tmp_path):
    copy, unlabelled = shutil.copytree(model, tmp_path / "model"), [{"audio": row["audio"]} for row in rows]

    def hypotheses():
        return Version.open(heard_by(copy, tmp_path, unlabelled).path).rows("train")["hypothesis"].to_pylist()

    before = hypotheses()
    assert before == [row["text"].upper() for row in rows]
    (copy / "vocab.json").write_text((model / "vocab.json").read_text().replace('"H"', '"Z"'))
    assert hypotheses() == [text.replace("H", "Z") for text in before] != before


def test_a_wrong_rate_or_option_is_named(model, tmp_path):
    rows = write_clips(tmp_path, 1)
    with pytest.raises(prep.PrepError, match="sample_rate: 16000"):
        build(tmp_path, rows, [{"load_audio": {"sample_rate": 8000}}, {"transcribe": {"model": model}}])
    with pytest.raises(prep.PrepError, match="is a CTC model"):
        heard_by(model, tmp_path, rows, language="hi")
