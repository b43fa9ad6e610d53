import io
import json

import numpy as np
import pyarrow as pa
import pytest
from sentencepiece import SentencePieceProcessor, SentencePieceTrainer
from sentencepiece.sentencepiece_model_pb2 import ModelProto

from prep.core.errors import PrepError
from prep.stages.tokenize import Tokenize
from prep.text.tokenizers import load_tokenizer, piece_counting, piece_training
from prep.text.tokenizers.piece_counting import word_counter
from prep.text.tokenizers.sentence_piece import SentencePiece


def own_counts(model, texts):
    return [len(ids) for ids in SentencePieceProcessor(model_proto=model).encode(texts)]


@pytest.mark.parametrize(
    ("options", "by_word"),
    [
        ({}, True),
        ({"model_type": "bpe"}, True),
        ({"normalization_rule_name": "identity", "user_defined_symbols": ["<noise>"]}, True),
        ({"byte_fallback": True, "vocab_size": 400}, True),
        ({"split_by_whitespace": False, "model_type": "bpe"}, False),
        ({"add_dummy_prefix": False}, False),
        ({"remove_extra_whitespaces": False}, False),
        ({"treat_whitespace_as_suffix": True}, False),
        ({"model_type": "word"}, False),
    ],
    ids=str,
)
def test_counts_are_sentencepieces_own(prose, options, by_word):
    file = io.BytesIO()
    options = {"vocab_size": 120, "hard_vocab_limit": False, "minloglevel": 2, **options}
    SentencePieceTrainer.train(sentence_iterator=iter(prose), model_writer=file, **options)
    model, random = file.getvalue(), np.random.default_rng(0)
    parts = [*"   \t\n\xa0▁\u200b\x01\u0301¨ﬁﷺ好Z", "ba", "koo", "lan", "<noise>", "<unk>"]
    texts = prose + ["".join(random.choice(parts, size)) for size in random.integers(0, 12, 3000)] + ["ba " * 2000]
    assert SentencePiece(model).count(pa.array(texts)).tolist() == own_counts(model, texts)
    counter = word_counter(model)
    assert (counter is not None and (counter.count(pa.array(prose)) >= 0).mean() > 0.9) == by_word


def test_words_are_remembered_across_batches_and_calls(table, prose, monkeypatch):
    for name, size in {"_GROUP_BYTES": 5000, "_BATCH_BYTES": 900, "_MAX_REMEMBERED_BYTES": 2500}.items():
        monkeypatch.setattr(piece_counting, name, size)
    model = Tokenize(type="sentencepiece", size=80).run(table(prose)).files["tokenizer/tokenizer.model"]
    tokenizer = SentencePiece(model)
    for texts in (prose[:50], [], [None, ""], ["", *prose, None]):
        assert tokenizer.count(pa.array(texts, pa.string())).tolist() == own_counts(model, [t or "" for t in texts])


def test_a_near_tie_that_rounding_decides():
    model = ModelProto(normalizer_spec={"name": "identity"})
    model.pieces.add(piece="<unk>", type=ModelProto.SentencePiece.UNKNOWN)
    for piece, score in {"▁": -9, "a": -9, "x": -9, "▁x": -7.7, "▁a": -3.3, "b": -4.4, "▁ab": -7.700001}.items():
        model.pieces.add(piece=piece, score=score)
    texts = ["x " * length + "ab" for length in range(100)]
    expected = own_counts(model.SerializeToString(), texts)
    assert {count - length for length, count in enumerate(expected)} == {1, 2}
    assert SentencePiece(model.SerializeToString()).count(pa.array(texts)).tolist() == expected


def test_librispeech(real_data):
    path = real_data / "sentencepiece/librispeech_unigram5000.model"
    manifests = (real_data / "manifests/librispeech-speechbrain").iterdir()
    texts = [row["word"] for manifest in manifests for row in json.loads(manifest.read_text()).values()]
    texts += [text.title() for text in texts[:500]]
    assert load_tokenizer(path).count(pa.array(texts)).tolist() == own_counts(path.read_bytes(), texts)


@pytest.mark.parametrize("algorithm", ["unigram", "bpe"])
def test_training_is_repeatable_and_done_once(table, prose, tmp_path, monkeypatch, algorithm):
    stage, rows = Tokenize(type="sentencepiece", size=100, algorithm=algorithm), table(prose)
    files = stage.run(rows).files
    (cached,) = (tmp_path / "cache/sentencepiece").iterdir()
    cached.write_bytes(cached.read_bytes()[:-9])
    assert stage.run(rows).files == files
    assert stage.run(table(prose[:200])).files != files
    monkeypatch.delattr(piece_training, "_train")
    assert stage.run(table(prose, ["ba"])).files == files


def test_a_sampled_corpus_keeps_its_rare_characters(table, prose, monkeypatch):
    monkeypatch.setattr(piece_training, "_SAMPLE_BYTES", 5000)
    outcome = Tokenize(type="sentencepiece", size=80).run(table([prose[0], "ß", *prose]))
    assert 1 not in outcome.columns["labels"][1].as_py()


def test_a_size_below_the_alphabet_says_what_is_needed(table, prose):
    with pytest.raises(PrepError, match=r"alone take 19\. Raise it"):
        Tokenize(type="sentencepiece", size=10).run(table(prose))
