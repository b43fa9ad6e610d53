"""Unknown and lost tokens: every line that `tokenize` advises runs, and mends them."""

import json
import re

import pyarrow as pa
import pytest
import sentencepiece
import tokenizers
import transformers
from ruamel.yaml import YAML

from prep.core.errors import PrepError
from prep.stages.clean_text import CleanText
from prep.stages.numbers_to_words import NumbersToWords
from prep.stages.tokenize import Tokenize
from prep.text.tokenizers import load_tokenizer


@pytest.fixture
def frozen(tmp_path, table, save):
    """A tokenizer of each kind that knows `a` and `b`."""
    paths = {kind: save(Tokenize(type=kind).run(table(["a b ab"]))) for kind in ("char", "word", "sentencepiece")}
    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "a", "b", "##a", "##b"]
    vocab = {token: index for index, token in enumerate(tokens)}
    transformers.BertTokenizer(vocab, do_lower_case=True).save_pretrained(tmp_path / "uncased")
    tokenizers.Tokenizer(tokenizers.models.BPE({"a": 0, "b": 1, " ": 2}, [])).save(str(tmp_path / "no_unknown.json"))
    return paths | {"uncased": tmp_path / "uncased", "no_unknown": tmp_path / "no_unknown.json"}


def advice_of(options, rows):
    try:
        said = " ".join(Tokenize(**options).run(rows).notes)
    except PrepError as error:
        said = str(error)
    return [YAML(typ="safe").load(line) for line in re.findall(r"`([^`]+: [^`]+)`", said)]


@pytest.mark.parametrize("split", ["train", "test", "test only"])
@pytest.mark.parametrize("text", ["a é b", "a ¿ b", "a|b a|b", "AB A", "".join(map(chr, range(0x905, 0x935)))])
@pytest.mark.parametrize("kind", ["char", "word", "sentencepiece", "uncased", "no_unknown"])
def test_every_advised_line_runs_and_helps(table, frozen, kind, text, split):
    texts = {"train": [[text], []], "test": [["a b"], [text]], "test only": [[], [text]]}[split]
    options, rows = {"vocab": frozen[kind]}, table(*texts)
    lines = advice_of(options, rows)
    assert lines or (kind, text) == ("uncased", "AB A")
    for line in lines:
        changed = rows
        if "clean_text" in line:
            changed = rows.set_column(1, "text", CleanText(**line["clean_text"]).run(rows).columns["text"])
        mended = line.get("tokenize") or (options if "clean_text" in line else options | line)
        outcome = Tokenize(**mended).run(changed)
        assert "max_unknown" in line or not outcome.columns["row.unknown_tokens"].any(), line


@pytest.mark.parametrize("algorithm", ["unigram", "bpe"])
def test_byte_fallback_spells_what_training_lacks(table, save, prose, algorithm):
    unseen = ["ba 開 é😀 ba", "ŋ"]
    options, rows = {"type": "sentencepiece", "size": 60, "algorithm": algorithm}, table(prose, unseen)
    assert advice_of(options, rows) == [{"byte_fallback": True}]
    outcome = Tokenize(**options, byte_fallback=True).run(rows)
    labels, folder, texts = outcome.columns["labels"].to_pylist(), save(outcome), [*prose, *unseen]
    assert not outcome.notes
    assert sentencepiece.SentencePieceProcessor(str(folder / "tokenizer.model")).encode(texts) == labels
    assert transformers.AutoTokenizer.from_pretrained(folder)(texts).input_ids == labels
    saved = load_tokenizer(folder)
    assert (len(saved.tokens), saved.tokens[:2]) == (60 + 256, ["<pad>", "<unk>"])
    assert saved.count(rows["text"]).tolist() == list(map(len, labels))
    assert [saved.decode(ids) for ids in labels[-2:]] == unseen


@pytest.mark.parametrize("kind", ["uncased", "no_unknown"])
def test_characters_that_a_tokenizer_drops_count_as_unknown(table, frozen, kind):
    rows = table(["a b", "á b á"])
    with pytest.raises(PrepError, match=r"lost by the tokenizer, in 1 of 2 rows \(commonest: 'á'\)"):
        Tokenize(vocab=frozen[kind]).run(rows)
    assert Tokenize(vocab=frozen[kind], max_unknown=1).run(rows).columns["row.unknown_tokens"].tolist() == [0, 2]


def test_a_bar_in_the_text_is_a_token_of_its_own(table, save):
    texts = ["राम | श्याम|", "a b"]
    outcome = Tokenize().run(table(texts))
    labels, folder = outcome.columns["labels"].to_pylist(), save(outcome)
    assert [load_tokenizer(folder).decode(ids) for ids in labels] == texts
    assert transformers.AutoTokenizer.from_pretrained(folder)(texts).input_ids == labels
    assert Tokenize(vocab=folder).run(table(test=texts)).columns["labels"].to_pylist() == labels


def test_the_hint_on_case_follows_the_language(table, tmp_path):
    (tmp_path / "vocab.json").write_text(json.dumps({"<pad>": 0, "<unk>": 1, "|": 2, "ı": 3, "k": 4}))
    with pytest.raises(PrepError, match="case: lower"):
        Tokenize(vocab=tmp_path / "vocab.json").run(table(["IKI"], lang=["tr"]))


@pytest.mark.parametrize(
    ("text", "lang", "line"),
    [
        ("It was -5, and $2.50 is 20%", None, {"numbers_to_words": {"language": "en"}}),
        ("c’hoar", "br", {"apostrophe": "'"}),
    ],
)
def test_text_is_respelt_for_a_vocabulary_of_letters(table, tmp_path, text, lang, line):
    (tmp_path / "letters.txt").write_text("\n".join(["<pad>", "<unk>", "|", *"'ABCDEFGHIJKLMNOPQRSTUVWXYZ"]))
    options, rows = {"vocab": tmp_path / "letters.txt"}, table([text], lang=pa.array([lang], pa.string()))

    def after(*stages):
        changed = rows
        for stage in stages:
            changed = changed.set_column(1, "text", stage.run(changed).columns["text"])
        return changed

    assert advice_of(options, after(CleanText(case="upper")))[0] == line
    spelling = [NumbersToWords(**line["numbers_to_words"])] if "numbers_to_words" in line else []
    mended = after(*spelling, CleanText(case="upper", **({} if spelling else line)))
    assert not Tokenize(**options).run(mended).notes
