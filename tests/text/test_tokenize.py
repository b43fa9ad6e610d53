import json
import subprocess
import sys

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import ValidationError

from prep.core.errors import PrepError
from prep.stages.tokenize import Tokenize
from prep.text.tokenizers import load_tokenizer


def labels(outcome):
    return outcome.columns["labels"].to_pylist()


def auto_tokenizer(folder):
    from transformers import AutoTokenizer

    return AutoTokenizer.from_pretrained(folder)


@pytest.fixture
def upper_case(tmp_path):
    tokens = ["|", *"ETAOHL", "[UNK]", "[PAD]"]
    (tmp_path / "vocab.json").write_text(json.dumps({token: index for index, token in enumerate(tokens)}))
    return tmp_path / "vocab.json"


def test_characters_are_fitted_on_training_rows_only(table, save):
    outcome = Tokenize().run(table(["ba a", ""], ["a z", None]))
    assert labels(outcome) == [[4, 3, 2, 3], [], [3, 2, 1], None]
    assert load_tokenizer(save(outcome)).tokens == ("<pad>", "<unk>", "|", "a", "b")
    assert outcome.notes == ["33.33% of the tokens in test are unknown, in 1 of 2 rows (commonest: 'z')."]


def test_the_files_do_not_depend_on_row_order(table, prose):
    for kind in ("char", "word"):
        stage = Tokenize(type=kind, size=200, max_unknown=1)
        assert stage.run(table(prose)).files == stage.run(table(prose[::-1])).files


@pytest.mark.parametrize(
    "options",
    [
        {"tokens": ["<noise>"]},
        {"type": "word"},
        {"type": "mixed"},
        {"type": "sentencepiece", "size": 60, "tokens": ["<noise>"]},
        {"type": "sentencepiece", "size": 60, "algorithm": "bpe"},
    ],
    ids=str,
)
def test_saved_tokenizers_give_the_same_ids_here_and_in_transformers(table, save, prose, options):
    texts = [*prose[:60], "開GPS去 é😀", "ba <noise> ba"]
    outcome = Tokenize(**options).run(table(texts))
    folder = save(outcome)
    ours, theirs = load_tokenizer(folder), auto_tokenizer(folder)
    assert theirs(texts).input_ids == labels(outcome)
    assert (len(theirs), theirs.pad_token_id) == (len(ours.tokens), ours.pad_id)
    assert [ours.decode(ids) for ids in labels(outcome)[:60]] == texts[:60]
    assert ours.decode(labels(outcome)[-1]) == texts[-1]
    assert Tokenize(vocab=folder).run(table(test=texts)).files == outcome.files

    @settings(deadline=None)
    @given(st.lists(st.sampled_from([*"ba開去é😀Z<>|  \t", "<noise>", "<unk>", "ko"]), max_size=10).map("".join))
    def agree(text):
        batch = pa.array(["<noise> ", text, None, " a"])
        assert ours.encode(batch)[1].as_py() == theirs(text).input_ids
        assert ours.count(batch)[1:3].tolist() == [len(theirs(text).input_ids), 0]

    agree()


def test_the_ctc_blank_is_never_a_label(table):
    assert labels(Tokenize(max_unknown=1).run(table(["a<pad>"]))) == [[3, 1]]


def test_trailing_delimiter(table, save):
    outcome = Tokenize(trailing_delimiter=True).run(table(["a a", ""]))
    assert labels(outcome) == [[3, 2, 3, 2], []]
    assert load_tokenizer(save(outcome)).encode(pa.array(["a"])).to_pylist() == [[3, 2]]


@pytest.mark.parametrize(
    ("kind", "text", "tokens"),
    [
        ("mixed", "開GPS去 don't 𠮷", ["開", "GPS", "去", "don't", "𠮷"]),
        ("jieba", "我来到北京清华大学 ok", ["我", "来到", "北京", "清华大学", "ok"]),
    ],
)
def test_chinese(table, save, kind, text, tokens):
    outcome = Tokenize(type=kind).run(table([text]))
    folder = save(outcome)
    tokenizer = load_tokenizer(folder)
    assert [tokenizer.tokens[index] for index in labels(outcome)[0]] == tokens
    assert tokenizer.encode(pa.array([text])).to_pylist() == labels(outcome)
    assert auto_tokenizer(folder)(" ".join(tokens)).input_ids == labels(outcome)[0]


def test_a_listed_token_stays_whole_or_is_refused(table, save):
    outcome = Tokenize(type="jieba", tokens="<noise>").run(table(["北京<noise>大学"]))
    tokenizer = load_tokenizer(save(outcome))
    assert [tokenizer.tokens[index] for index in labels(outcome)[0]] == ["北京", "<noise>", "大学"]
    assert tokenizer.encode(pa.array(["北京<noise>大学"])).to_pylist() == labels(outcome)
    with pytest.raises(PrepError, match="cuts the token"):
        Tokenize(type="word", tokens="[background speech]").check(table(["a"]))


@pytest.mark.parametrize("limit", [{"size": 4}, {"min_count": 2}])
def test_rare_tokens_can_be_left_out(table, limit):
    rows = table(["c c c b b a"])
    assert labels(Tokenize(type="word", max_unknown=0.2, **limit).run(rows)) == [[3, 3, 3, 2, 2, 1]]
    with pytest.raises(PrepError, match="Raise `size` or lower `min_count`"):
        Tokenize(type="word", **limit).run(rows)


def test_extending_keeps_the_old_ids(table, save, upper_case):
    rows = table(["HÉ का"], ["Ü"])
    outcome = Tokenize(vocab=upper_case, extend=["U+0915-U+0917", "corpus"]).run(rows)
    theirs = auto_tokenizer(save(outcome))
    assert theirs.convert_ids_to_tokens(range(len(theirs))) == ["|", *"ETAOHL", "[UNK]", "[PAD]", *"कखगÉा"]
    assert labels(outcome) == theirs(rows["text"].to_pylist()).input_ids == [[5, 12, 0, 9, 13], [7]]
    assert theirs.pad_token_id == 8
    assert "grew from 9 to 14" in outcome.notes[0]


def test_a_vocabulary_that_misses_the_text_names_the_fix(table, upper_case):
    with pytest.raises(PrepError, match=r"100.00% of the tokens in test .*case: upper"):
        Tokenize(vocab=upper_case).run(table(["HELLO"] * 100, ["hello"]))
    with pytest.raises(PrepError, match=r"'क'.*extend: corpus"):
        Tokenize(vocab=upper_case).run(table(["HELLO कक"]))
    with pytest.raises(PrepError, match="case: lower"):
        Tokenize().run(table(["hello"], ["HELLO"]))


def test_check_asks_for_what_is_missing(table, upper_case, monkeypatch):
    rows = table(test=["HELLO"])
    Tokenize(vocab=upper_case).check(rows)
    for stage in (Tokenize(), Tokenize(type="sentencepiece"), Tokenize(vocab=upper_case, extend=True)):
        with pytest.raises(PrepError, match="frozen one"):
            stage.check(rows)
    with pytest.raises(PrepError, match="does not exist"):
        Tokenize(vocab="missing/vocab.json").check(rows)
    with pytest.raises(PrepError, match="applies to type huggingface, and this is char"):
        Tokenize(vocab=upper_case, special_tokens=True).check(rows)
    monkeypatch.setitem(sys.modules, "transformers", None)
    with pytest.raises(PrepError, match="pip install 'transformers"):
        Tokenize(vocab=upper_case.parent, type="huggingface").check(rows)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"algorithm": "bpe"}, "applies to type sentencepiece"),
        ({"type": "sentencepiece", "vocab": "a.model", "size": 9}, "frozen"),
        ({"type": "huggingface"}, "needs `vocab`"),
        ({"extend": "U+097F-U+0900"}, "range of characters"),
        ({"languages": {"en": None}, "type": "word"}, "under each language"),
        ({"languages": {"../en": None}}, "must be letters"),
    ],
)
def test_mistakes(options, message):
    with pytest.raises(ValidationError, match=message):
        Tokenize(**options)


def test_vocab_is_a_path_from_the_pipeline_or_a_hub_name(tmp_path):
    (tmp_path / "models").mkdir()
    names = ["vocab.json", "models/mistyped", "../x", "facebook/wav2vec2-base-960h"]
    found = [Tokenize.model_validate({"vocab": name}, context={"folder": tmp_path}).vocab for name in names]
    assert found == [str(tmp_path / names[0]), str(tmp_path / names[1]), str(tmp_path.parent / "x"), names[3]]


def test_each_language_has_its_own_range_of_ids(table, save, upper_case):
    stage = Tokenize(languages={"en": {"vocab": upper_case}, "zh": {"type": "mixed"}, "hi": None})
    rows = table(["你好", "HE", "का"], [None, "好"], lang=["zh", "en", "hi", None, "zh"])
    outcome = stage.run(rows)
    assert labels(outcome) == [[9 + 2, 9 + 3], [5, 1], [13 + 3, 13 + 4], None, [9 + 3]]
    tokenizer = load_tokenizer(save(outcome))
    assert tokenizer.encode(rows["text"], rows["lang"]).to_pylist() == labels(outcome)
    assert tokenizer.count(rows["text"], rows["lang"]).tolist() == [2, 2, 2, 0, 1]
    assert tokenizer.decode([5, 1, 11, 12, 16]) == "HE 你好 क"
    assert (len(tokenizer.tokens), tokenizer.unknown_ids, tokenizer.pad_id) == (18, [7, 10, 14], 8)
    with pytest.raises(PrepError, match="language 'zh-HK'"):
        stage.run(table(["好"], lang=["zh-HK"]))
    with pytest.raises(PrepError, match="no training transcripts in hi"):
        stage.run(table(["好"], lang=["zh"]))


def test_characters_need_no_heavy_library():
    script = "import sys, prep.stages.tokenize; print({'transformers', 'sentencepiece', 'jieba'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "set()"
