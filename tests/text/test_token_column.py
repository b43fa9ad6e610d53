"""`tokenize: {column: NAME}`, through to filters, buckets, scores and exports."""

import json
import shlex

import pyarrow as pa
import pytest
from corpora import build, rejected, write_clips
from manual import typed
from tiny_models import TINY

import prep
from prep.store.versions import Version
from prep.text.token_column import as_text
from prep.text.tokenizers import load_tokenizer
from prep.train.data.rows import Rows
from prep.train.scoring.scores import labelled_positions, score

PHONEMES = [["h", "@", "l", "oU"], ["tS", "i:", "z", " ", "S", "O", "p"], ["s", "i:"]]


def with_phonemes(folder, values, *later, text=True, **options):
    clips = write_clips(folder, len(values))
    rows = [clip | {"phonemes": own} for clip, own in zip(clips, values, strict=True)]
    rows = rows if text else [{name: row[name] for name in row if name != "text"} for row in rows]
    return build(folder, rows, ["load_audio", {"tokenize": {"column": "phonemes", **options}}, *later])


def spelt(result):
    tokens = load_tokenizer(result.path / "tokenizer").tokens
    return [[tokens[at] for at in labels] for labels in Version.open(result.path).rows("train")["labels"].to_pylist()]


@pytest.mark.parametrize("text", [True, False])
def test_a_lists_items_are_tokens_that_filters_and_buckets_count(tmp_path, text):
    later = {"filter_length": {"min_tokens": 3}}, {"estimate_buckets": {"buckets": 1, "sub_buckets": 1}}
    result = with_phonemes(tmp_path, [*PHONEMES, [], None], *later, text=text)
    assert spelt(result) == [PHONEMES[0], ["tS", "i:", "z", "▁", "S", "O", "p"]]
    assert result.splits["train"]["reasons"] == {"empty_text": 2, "too_few_tokens": 1}
    assert json.loads((result.path / "buckets.json").read_text())["bins"][0][1] == 7
    assert list(rejected(result)) == ["clip2", "clip3", "clip4"]


def test_strings_follow_the_type_and_lists_a_frozen_vocabulary(tmp_path):
    assert spelt(with_phonemes(tmp_path, ["HH AY1"], type="word")) == [["HH", "AY1"]]
    assert spelt(with_phonemes(tmp_path, ["haɪ"])) == [["h", "a", "ɪ"]]
    (tmp_path / "dict.phn.txt").write_text("AY1 5\nHH 4\n")
    result = with_phonemes(tmp_path, [["HH", "AY1"]], vocab="dict.phn.txt")
    assert Version.open(result.path).rows("train")["labels"].to_pylist() == [[5, 4]]


def test_a_model_is_scored_against_the_column_with_its_case_and_signs(tmp_path):
    rows = Rows(with_phonemes(tmp_path, PHONEMES).path, "train", [])
    assert labelled_positions(rows).tolist() == [0, 1, 2]
    summary = score(rows, {0: "h @ l oU", 2: "S i:"}).summary
    assert (summary["column"], summary["wer"]) == ("phonemes", 1 / 6)
    assert score(rows, {0: rows.table["text"][0].as_py().upper()}, column="text").summary["wer"] == 0


def test_nemo_gets_no_tokenizer_that_cannot_spell_its_text(tmp_path):
    rows = [clip | {"phonemes": own} for clip, own in zip(write_clips(tmp_path, 3), PHONEMES, strict=True)]
    stages, exports = ["load_audio", {"tokenize": {"column": "phonemes"}}], [{"format": "nemo", "path": "out"}]
    (export,) = build(tmp_path, rows, stages, exports=exports).exports
    assert any("tokenizer is for 'phonemes'" in note for note in export.notes)
    assert (tmp_path / "out/tokenizer/vocab.json").exists()
    assert not (tmp_path / "out/tokenizer/tokenizer.model").exists()


def test_what_cannot_be_tokenized_is_named(tmp_path):
    with pytest.raises(prep.PrepError, match="Did you mean 'phonemes'"):
        with_phonemes(tmp_path, PHONEMES, column="phoneme")
    for values, cause in (([[0.5]], "holds list"), ([["a", None]], "empty item")):
        with pytest.raises(prep.PrepError, match=cause):
            as_text(pa.table({"units": values}), "units")
    assert as_text(pa.table({"units": [[1], [7, 30], None]}).slice(1), "units").to_pylist() == ["7 30", None]


def test_a_model_trains_on_the_column(tmp_path):
    result = with_phonemes(tmp_path, PHONEMES, text=False)
    (pipeline,) = tmp_path.glob("*.yaml")
    settings = {"steps": 1, "batch_seconds": 4, "objective": "ctc", "model": "null", "config": json.dumps(TINY)}
    options = (f"--set=train.{name}={value}" for name, value in settings.items())
    typed(shlex.join(["train", str(pipeline), "--workers=0", *options]))
    model, tokens = tmp_path / "build/models/corpus", load_tokenizer(result.path / "tokenizer").tokens
    assert load_tokenizer(model / "tokenizer").tokens == tokens
    # In Transformers' copy, each token carries the space that parts it from its neighbour.
    ids = {token.strip(): at for token, at in json.loads((model / "vocab.json").read_bytes()).items()}
    assert ids["tS"] == tokens.index("tS")
